"""Questions about a build's graph and CTest's scripts are answered for all targets at once."""

from pathlib import Path

import pytest

from harness.cmake import CellDirectory, CMakeTarget, CTestScriptIndex, files_made_from
from harness.cmake.introspect.build_graph import BuildGraph
from quick import quick_project
from support import run, write

MANIFEST = """
    rule make
      command = never
    build gen$ erated.h | other.h: make script
    build headers: phony || gen$ erated.h
    build a.o: make a.c || headers
    build b.o: make b.c
    build erated.h: make b.c
    build liba.a: make a.o
    build a: make b.o | liba.a
    build b: make b.o erated.h
    build alias: phony b
    build all: phony a alias
"""


@pytest.fixture
def tree(tmp_path):
    write(tmp_path / "build/build.ninja", MANIFEST)
    return CellDirectory(home=tmp_path, source=tmp_path)


@pytest.mark.parametrize(
    ("failed", "blocked"),
    [
        ([], ""),
        (["a"], "a"),
        (["a.o"], "a"),
        (["b.o"], "a b"),
        (["erated.h"], "b"),
        (["liba.a", "b"], "a b"),
    ],
)
def test_a_failed_step_blocks_what_waits_for_it(tree, failed, blocked):
    assert BuildGraph.of(tree, ["all"]).blocked_by(failed) & {"a", "b"} == set(blocked.split())


def test_an_output_with_a_space_is_found_among_several(tree):
    assert "a" in BuildGraph.of(tree, ["all"]).blocked_by(["gen erated.h other.h"])


def test_one_query_serves_many_files(tree):
    assert files_made_from(tree, ["a.o", "script"]) == {"liba.a", "gen erated.h", "other.h"}
    assert files_made_from(tree, ["a.o"] * 100 + ["b.o"]) == {"liba.a", "a", "b"}


def test_an_error_costs_no_process_per_program(tmp_path):
    body = """
        add_library(broken OBJECT broken.cpp)
        add_library(sound OBJECT sound.cpp)
        add_executable(blocked $<TARGET_OBJECTS:broken>)
        foreach(number RANGE 9)
          add_executable(p${number} $<TARGET_OBJECTS:sound>)
          add_test(NAME p${number} COMMAND p${number})
        endforeach()
    """
    source = quick_project(tmp_path / "source", body, broken="error", sound="int main() {}")
    result = run(tmp_path, "--source", source, "--verbose")
    assert (result.cell["status"], [*result.verdicts.values()]) == ("build-failed", ["passed"] * 10)
    assert 0 < result.output.count(" -t ") < 10


@pytest.mark.parametrize(
    ("script", "runs"),
    [
        ('add_test([=[t]=] "/build/bin/my-test")', True),
        ('add_test(t "sh" "-c" "--program=/build/bin/my-test")', True),
        ('add_test(t "/build/bin/my-test2")', False),
        ('add_test(t "/other/bin/my-test")', False),
        ('  add_test(t "./my-test" "x")', True),
        ('add_test(t "my-test")', True),
        ('add_test(t "echo" "my-test")', False),
        ('include("/build/my-test[1]_include.cmake")', True),
        ('include("/build/my-test-b12d07c_include.cmake")', True),
        ('include("/build/my-test_e3b0_include-Release.cmake")', True),
        ('include("/build/my-test_include.cmake")', True),
        ('include("/build/my-tests[1]_include.cmake")', False),
    ],
)
def test_a_program_is_registered_by_path_by_name_or_by_discovery(script, runs):
    path = Path("/build/bin/my-test")
    target = CMakeTarget(name=path.name, type="", artifact=path, dependencies=(), units=())
    assert CTestScriptIndex(f"# first\n{script}\n").runs(path, target) == runs
