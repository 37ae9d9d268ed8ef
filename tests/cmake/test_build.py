import shutil

import pytest

from quick import bare_project, quick_project
from support import project, run, script, write

PASSES, FAILS = "int main() {}\n", "int main() { return 1; }\n"
TWO_TESTS = """
    add_library(lib STATIC lib.cpp)
    add_executable(a a.cpp)
    target_link_libraries(a lib)
    add_executable(b b.cpp)
    add_test(NAME a COMMAND a)
    add_test(NAME b COMMAND b)
"""


def test_after_a_failed_build_fresh_programs_run_and_stale_ones_do_not(tmp_path):
    source = quick_project(tmp_path / "a source", TWO_TESTS, lib="", a=PASSES, b=FAILS)
    assert run(tmp_path, "--source", source).verdicts == {
        ("a", None): "passed",
        ("b", None): "failed",
    }
    write(source / "lib.cpp", "#warning harmless\nint x = nothing;\n")
    write(source / "b.cpp", PASSES)
    result = run(tmp_path, "--source", source)
    assert (result.code, result.cell["status"]) == (1, "build-failed")
    assert f"{source}/lib.cpp:2:9: error:" in result.cell["reason"]
    assert result.cell["reason"] in result.output
    assert "harmless" in (result.directory / result.cell["log"]).read_text()
    assert result.verdicts == {("b", None): "passed"}


def test_a_define_that_is_dropped_does_not_linger_in_the_cache(tmp_path):
    body = (
        "if(BREAK)\nadd_test(NAME t COMMAND false)\nelse()\nadd_test(NAME t COMMAND true)\nendif()"
    )
    source = bare_project(tmp_path / "source", body)
    assert run(tmp_path, "--source", source, "-D", "BREAK=ON").code == 1
    assert run(tmp_path, "--source", source).code == 0


def test_an_unchanged_cell_is_not_built_again(tmp_path):
    source = project(tmp_path / "source", TWO_TESTS, lib="", a=PASSES, b=PASSES)
    run(tmp_path, "--source", source)
    result = run(tmp_path, "--source", source)
    assert result.cell["status"] == "passed"
    assert "no work to do" in (result.directory / "logs/host-cxxdefault-cpu/build.log").read_text()


def test_targets_limit_the_build(tmp_path, matrix_file):
    source = quick_project(tmp_path / "source", TWO_TESTS, lib="", a=PASSES, b="not C++")
    result = run(tmp_path, matrix_file("targets = ['a']", source))
    assert result.verdicts == {("a", None): "passed", ("b", None): "failed"}
    assert "was not built" in result.tests["b", None]["message"]


def test_cells_that_link_into_the_sources_each_test_their_own_program(tmp_path):
    body = """
        set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/bin)
        add_executable(a a.cpp)
        add_test(NAME a COMMAND a ${CMAKE_CXX_STANDARD})
    """
    main = """
        #include <cstdlib>
        int main(int, char** argv) { return std::atoi(argv[1]) != __cplusplus / 100 % 100; }
    """
    source = quick_project(tmp_path / "source", body, a=main)
    for _ in range(2):
        result = run(tmp_path, "--source", source, "--std", 17, "--std", 20)
        assert [cell["status"] for cell in result.cells.values()] == ["passed", "passed"]


def test_a_directory_that_is_not_ours_is_not_emptied(tmp_path):
    theirs = write(tmp_path / "work/host-cxxdefault-cpu/thesis.tex", "precious")
    result = run(tmp_path, "--source", project(tmp_path / "source", ""))
    assert result.code == 4
    assert "did not make" in result.output
    assert theirs.read_text() == "precious"


@pytest.mark.parametrize("jobs", [1, 3])
def test_builds_and_tests_of_all_cells_share_one_j(tmp_path, jobs):
    """Each step counts the steps that are under way, and waits a while for the pool to fill."""
    (tmp_path / "busy").mkdir()
    step = script(
        tmp_path / "step",
        f"""
        cd {tmp_path}; touch busy/$$
        for _ in 1 2 3 4 5; do ls busy | wc -l >> counts; sleep 0.1; done
        rm busy/$$
        """,
    )
    body = f"""
        foreach(n RANGE 3)
          add_custom_target(step${{n}} ALL COMMAND {step})
          add_test(NAME test${{n}} COMMAND {step})
        endforeach()
    """
    source = project(tmp_path / "source", body, languages="NONE")
    assert run(tmp_path, "--source", source, "--std", 17, "--std", 20, "-j", jobs).code == 0
    assert max(map(int, (tmp_path / "counts").read_text().split())) == jobs


@pytest.mark.skipif(not shutil.which("make"), reason="there is no make on this host")
def test_a_nested_make_survives_the_jobserver(tmp_path):
    body = "add_custom_target(nested ALL COMMAND make -f ${CMAKE_SOURCE_DIR}/rules)"
    source = project(tmp_path / "source", body, languages="NONE")
    (source / "rules").write_text("all:\n\ttouch made\n")
    assert run(tmp_path, "--source", source, "--build-only").code == 0
    assert (tmp_path / "work/host-cxxdefault-cpu/build/made").exists()
