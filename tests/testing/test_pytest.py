"""A project's own pytest suite."""

import sys
from xml.etree import ElementTree

import pytest

from support import harness, project, run, write

LIBRARY = """
    add_library(native MODULE native.cpp)
    set_target_properties(native PROPERTIES LIBRARY_OUTPUT_DIRECTORY out
      PREFIX lib SUFFIX .so WINDOWS_EXPORT_ALL_SYMBOLS ON)
    file(WRITE ${CMAKE_BINARY_DIR}/out/built.py
      "import ctypes\\nnative = ctypes.CDLL('${CMAKE_BINARY_DIR}/out/libnative.so')\\n")
"""
NATIVE = 'extern "C" int standard() { return __cplusplus / 100 % 100; }'
RULE = "[[pytest]]\npath = 'python'"
RUN_ARGUMENTS = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"


@pytest.fixture(autouse=True)
def _no_autoload(monkeypatch):
    """Keep the suites' many processes from loading every plugin that is installed here."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def suite(tmp_path, matrix_file, **modules):
    source = project(tmp_path / "source", "", languages="NONE")
    write(source / "pytest.ini", "[pytest]\naddopts = -p xdist")
    for name, text in modules.items():
        write(source / "python" / f"{name}.py", text)
    return matrix_file(RULE, source)


def test_it_runs_under_xdist_against_each_cells_build(tmp_path, matrix_file):
    module = """
        import os
        from built import native

        def test_is_new():
            assert native.standard() == 20

        def test_has_a_worker():
            assert os.environ["PYTEST_XDIST_WORKER"]
    """
    matrix = suite(tmp_path, matrix_file, test_a=module)
    project(tmp_path / "source", LIBRARY, native=NATIVE)
    before = sorted((tmp_path / "source").rglob("*"))
    flags = "--std", 17, "--std", 20, "--confirm-budget", 0
    result = run(tmp_path, matrix, *flags, PYTHONDONTWRITEBYTECODE="")
    assert [[test["verdict"] for test in cell["tests"]] for cell in result.cells.values()] == [
        ["failed", "passed"],
        ["passed", "passed"],
    ]
    junit = ElementTree.parse(result.directory / "junit.xml")
    assert "17 == 20" in junit.find(".//*[@name='python/test_a.py::test_is_new']/failure").text
    assert sorted((tmp_path / "source").rglob("*")) == before


def test_no_case_is_lost(tmp_path, matrix_file):
    module = """
        import os, time, pytest

        def test_quits(): os._exit(0)
        def test_hangs(): time.sleep(600)
        def test_skips(): pytest.skip("not today")
        @pytest.mark.xfail
        def test_known(): assert False
        @pytest.mark.parametrize("n", [1, 2])
        def test_one(n): assert n == 1
    """
    matrix = suite(tmp_path, matrix_file, test_a=module, test_b="import no_such_module")
    result = run(tmp_path, matrix, "-j", 2, "--timeout", 8, "--confirm-budget", 0)
    assert {case.rpartition("/")[2]: v for (_, case), v in result.verdicts.items()} == {
        "test_b.py": "failed",
        "test_a.py::test_quits": "crashed",
        "test_a.py::test_hangs": "timed-out",
        "test_a.py::test_skips": "skipped",
        "test_a.py::test_known": "skipped",
        "test_a.py::test_one[1]": "passed",
        "test_a.py::test_one[2]": "failed",
    }

    result = run(tmp_path, matrix, "--filter", "python/test_a.py::test_one[1]")
    assert list(result.verdicts.values()) == ["passed"]


def test_a_suite_that_cannot_start_is_red(tmp_path, matrix_file):
    result = run(tmp_path, suite(tmp_path, matrix_file, conftest="import no_such_module"))
    assert result.verdicts == {("pytest", None): "failed"}
    assert "no_such_module" in result.output


def test_a_suite_that_quits_as_it_is_collected_is_red(tmp_path, matrix_file):
    result = run(tmp_path, suite(tmp_path, matrix_file, test_a="import os\nos._exit(0)"))
    assert result.verdicts == {("pytest", None): "crashed"}


def test_ids_that_differ_in_each_process_do_not_turn_it_red(tmp_path, matrix_file):
    module = "import os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test_a(n): pass"
    result = run(tmp_path, suite(tmp_path, matrix_file, test_a=module), "-j", 1)
    assert result.code == 0, result.output


def test_a_shell_runs_one_case_of_the_suite(tmp_path, matrix_file):
    module = "def test_a(): assert False\ndef test_b(): print('only this one')"
    result = run(tmp_path, suite(tmp_path, matrix_file, test_m=module), "--build-only")
    case = ["--case", "python/test_m.py::test_b", "--", sys.executable, "-c", RUN_ARGUMENTS]
    done = harness("shell", result.cell["id"], "--report", result.directory, *case)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr
