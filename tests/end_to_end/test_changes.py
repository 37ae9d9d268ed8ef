import json
import shutil

from runs import Nights
from support import harness, project, run, write

BODY = """
    add_compile_options(-Wall)
    foreach(name a b)
      add_executable(${name} ${name}.cpp)
      add_test(NAME ${name} COMMAND ${name})
    endforeach()
"""
WARNS_AND_FAILS = "int main() { int old; return 1; }\n"


def test_nights_of_a_real_project_in_checkouts_that_move(tmp_path, gcc):
    def night(name, **sources):
        source = project(tmp_path / name / "my source", BODY, **sources)
        flags = "--compiler", "gcc", "--history", tmp_path / "history", "--fail-on-new"
        return run(tmp_path / name, "--source", source, *flags)

    first = night("first", a=WARNS_AND_FAILS, b="int main() {}")
    assert (first.code, "every failure is new" in first.output) == (1, True)
    second = night("second", a=f"\n\n{WARNS_AND_FAILS}", b="int main() { int added; }")
    assert second.code == 0, second.output
    assert "--fail-on-new excused 1 red cell" in second.output
    assert "new warnings: 1, in 1 cell" in second.output
    (warning,) = second.json["changes"]["new_warnings"]
    assert warning["message"].startswith(f"{tmp_path}/second/my source/b.cpp:1: unused variable")
    diff = harness("diff", first.directory, second.directory, "--json")
    assert json.loads(diff.stdout) == {"format": 1, **second.json["changes"]}


def test_a_run_without_report_has_a_history_and_fail_fast_is_not_excused(tmp_path):
    source = project(
        tmp_path / "source", "add_test(NAME t COMMAND ${CMAKE_COMMAND} -E false)", languages="NONE"
    )

    def night(*flags):
        arguments = "run", "--source", source, "--offline", "--fail-on-new", *flags
        return harness(*arguments, cwd=tmp_path, HARNESS_CACHE=tmp_path / "cache")

    assert [night().returncode, night().returncode] == [1, 0]
    fast = night("--fail-fast")
    assert (fast.returncode, "excused" in fast.stdout) == (1, False)
    shutil.rmtree(tmp_path / "cache/history")
    refused = night("--report", "run")
    assert (refused.returncode, "Add --history FILE" in refused.stderr) == (2, True)
    assert not (tmp_path / "run").exists()


def test_diff_groups_cells_and_shows_names_as_text(tmp_path):
    night, name = Nights(tmp_path), "[red]\x1b]0;x\x07"
    night(dict.fromkeys(("one", "two", "left"), f"{name}=passed"))
    night(dict.fromkeys(("one", "two"), f"{name}=failed"), narrowed=True)
    done = harness("diff", tmp_path / "run1", tmp_path / "run2")
    assert done.returncode == 0
    assert done.stdout.splitlines()[1].endswith("; only some cases")
    assert done.stdout.splitlines()[2:] == [
        "cells that only the old run has: left",
        "",
        "new failures: 1, in 2 cells",
        r"  | t [red]\x1b]0;x\x07: passed -> failed",
        "      in one, two",
    ]
    assert harness("diff", tmp_path / "run1", tmp_path / "run1").stdout.endswith("\nno change\n")
    same = harness("diff", tmp_path / "run2", tmp_path / "run2")
    assert "still failing: 1, in 2 cells" in same.stdout
    night({"one": f"{name}=passed"}, narrowed=True)
    partial = harness("diff", tmp_path / "run1", tmp_path / "run3")
    assert partial.stdout.endswith("\nno change in what was run\n")
    wrong = harness("diff", tmp_path / "run1", write(tmp_path / "file", ""))
    assert (wrong.returncode, "is not a run directory" in wrong.stderr) == (2, True)
