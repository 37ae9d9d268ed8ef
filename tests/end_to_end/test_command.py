import shlex
import shutil
import signal
import subprocess
from collections import Counter
from functools import partial

import pytest
from junitparser import JUnitXml

import harness as api
from harness.model.errors import UsageError
from support import (
    FIXTURES,
    HARNESS,
    harness,
    is_gone,
    project,
    run,
    show,
    wait_for,
    write,
)

CALC = FIXTURES / "calc"
FOUR_FATES = """
[axes]
compiler = ["gcc", "clang19", "msvc"]
std = [17, 20]
[[override]]
when = { compiler = "gcc", std = 20 }
defines = { CMAKE_DISABLE_FIND_PACKAGE_GTest = true }
[[override]]
when = { compiler = "clang", std = 17 }
flags = ["-Dtwice=0"]
[[override]]
when = { compiler = "clang", std = 20 }
env = { CALC_COMPLAINT = "it is raining" }
"""


def test_each_cell_meets_its_own_fate_and_every_report_agrees(tmp_path, matrix_file):
    result = run(tmp_path, matrix_file(FOUR_FATES))
    assert result.code == result.json["exit_code"] == 1
    assert {name: cell["status"] for name, cell in result.cells.items()} == {
        "gcc-cxx17-cpu": "passed",
        "gcc-cxx20-cpu": "configure-failed",
        "clang19-cxx17-cpu": "build-failed",
        "clang19-cxx20-cpu": "failed",
        "msvc-cxx17-cpu": "unavailable",
        "msvc-cxx20-cpu": "unavailable",
    }
    for cause in ["CMAKE_DISABLE_FIND_PACKAGE_GTest", "calc_test.cpp:5:16: error", "it is raining"]:
        assert cause in result.output
    assert result.output.endswith(harness("show", result.directory).stdout)

    junit = JUnitXml.fromfile(str(result.directory / "junit.xml"))
    verdicts = Counter(t["verdict"] for cell in result.cells.values() for t in cell["tests"])
    assert verdicts == {"passed": 5, "failed": 1}
    assert (junit.tests, junit.failures, junit.errors, junit.skipped) == (6 + 2, 1, 2, 0)
    assert len({(case.classname, case.name) for suite in junit for case in suite}) == junit.tests

    # The last command shown repeats just that failure.
    command = shlex.split(result.output.rpartition("reproduce: harness ")[2].splitlines()[0])
    assert harness(*command, cwd=tmp_path).returncode == 1
    (cell,) = show(tmp_path / "reports/latest")["cells"]
    assert [(t["case"], t["verdict"]) for t in cell["tests"]] == [("Calc.HasNoComplaint", "failed")]

    shutil.move(result.directory, tmp_path / "moved")
    assert show(tmp_path / "moved")["cells"] == result.json["cells"]


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        (["run"], "--source DIR"),
        (["run", "absent.toml"], "absent.toml: cannot read"),
        (["run", CALC], "Write --source"),
        (["run", "--source", "absent"], "absent does not exist"),
        (["run", "--source", CALC, "--std", "2o"], "--std: unknown C++ standard"),
        (["run", "--source", CALC, "--axis", "confg=Debug"], "Did you mean 'config'?"),
        (["run", "--source", CALC, "--config", "Debug"], "Write --axis config=VALUE"),
        (["run", "--source", CALC, "--axis", "sanitizer=msan"], "MemorySanitizer is not on"),
        (["run", "--source", CALC, "--axis", "cxx_standard=17"], "Did you mean 'std'?"),
        (["run", "--source", CALC, "-D", "X"], "NAME=VALUE"),
        (["run", "--source", CALC, "-k", "host"], "Did you mean '*host*'?"),
        (["run", "--source", CALC, "-j", "0"], "-j is '0'"),
        (["run", "--source", CALC, "--timeout", "0"], "--timeout is 0"),
        (["run", "--source", CALC, "--report", CALC / "twice.c"], "is a file"),
        (["run", "--source", CALC, "--work", CALC / "twice.c"], "is a file"),
        (["run", "--source", CALC / "twice.c"], "is a file"),
        (["show", "."], "not a run directory"),
    ],
)
def test_bad_usage_exits_2_and_leaves_nothing(tmp_path, arguments, fragment):
    done = harness(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert fragment in done.stderr
    assert not any(tmp_path.iterdir())


def test_someone_elses_report_is_not_overwritten(tmp_path):
    theirs = write(tmp_path / "junit.xml", "precious")
    assert harness("run", "--source", CALC, "--report", tmp_path).returncode == 2
    assert theirs.read_text() == "precious"


def test_a_project_without_tests_is_not_green(tmp_path):
    source = project(tmp_path / "source", "", languages="NONE")
    result = run(tmp_path, "--source", source)
    assert (result.code, result.cell["status"]) == (3, "built")
    assert "no cell has a test" in result.output
    assert run(tmp_path, "--source", source, "--build-only").code == 0


def test_secrets_reach_no_file_of_the_run(tmp_path):
    body = 'message(STATUS "$ENV{API_TOKEN}")\nadd_test(NAME t COMMAND sh -c "env; exit 1")'
    source = project(tmp_path / "source", body, languages="NONE")
    url = "MIRROR=https://me:swordfish@example.org"
    result = run(tmp_path, "--source", source, "-D", url, API_TOKEN="swordfish2")
    texts = [file.read_text() for file in result.directory.rglob("*") if file.is_file()]
    assert any("API_TOKEN=***" in text for text in texts)
    assert not any("swordfish" in text for text in [*texts, result.output])
    assert "Fill it in before you run" in result.output


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 143)])
def test_an_interrupted_run_keeps_what_finished_and_ends_its_children(tmp_path, name, code):
    pid = tmp_path / "pid"
    body = f"""
        add_test(NAME quick COMMAND true)
        add_test(NAME slow COMMAND sh -c "echo $$ > {pid}; exec sleep 600")
        set_tests_properties(slow PROPERTIES DEPENDS quick)
    """
    source = project(tmp_path / "source", body, languages="NONE")
    command = [*HARNESS, "run", "--source", source, "--work", tmp_path / "work"]
    number = getattr(signal, name)
    heed = partial(signal.signal, number, signal.SIG_DFL)  # The tests may be run under nohup.
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=heed) as running:
        wait_for(lambda: pid.exists() and pid.read_text())
        running.send_signal(number)
    assert running.returncode == code
    assert is_gone(int(pid.read_text()))
    (cell,) = show(tmp_path / "reports/latest")["cells"]
    assert cell["status"] == "interrupted"
    assert [t["cause"] or t["verdict"] for t in cell["tests"]] == ["passed", "interrupted"]
    assert JUnitXml.fromfile(str(tmp_path / "reports/latest/junit.xml")).errors == 1


def test_a_run_outlives_the_reader_of_its_output(tmp_path):
    body = "add_test(NAME t COMMAND ${CMAKE_COMMAND} -E true)"
    source = project(tmp_path / "source", body, languages="NONE")
    command = [*HARNESS, "run", "--source", source, "--work", tmp_path / "work"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as running:
        running.stdout.close()
    assert running.returncode == 0
    assert show(tmp_path / "reports/latest")["cells"][0]["status"] == "passed"


def test_a_character_that_the_terminal_lacks_is_escaped(matrix_file):
    matrix = matrix_file("[[exclude]]\nwhen = { backend = 'cpu' }\nreason = 'café'")
    assert "caf\\xe9" in harness("plan", matrix, PYTHONIOENCODING="ascii").stdout


def test_the_python_door(tmp_path):
    matrix = api.load_matrix(source=CALC, axes={"std": [17, 20]})
    plan = api.plan(matrix, select=["*cxx20*"])
    result = api.run(plan, report=tmp_path / "run", work=tmp_path / "work", filter=["*.Doubles"])
    assert result.exit_code == 0
    assert [(c.id, t.case, t.verdict) for c in result.cells for t in c.tests] == [
        ("host-cxx20-cpu", "Calc.Doubles", "passed")
    ]
    assert all(getattr(api, name).__name__ == name for name in api.__all__)
    with pytest.raises(UsageError, match="Give 1 or more"):
        api.run(plan, history_days=0)
