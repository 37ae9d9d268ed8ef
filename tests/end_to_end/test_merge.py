import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness.cmake.cell_dir import build_tool_path
from support import harness, project, run, show, write

PROJECT = """
add_executable(check check.cpp)
add_test(NAME passes COMMAND check)
add_test(NAME decides COMMAND check ${FAULT})
if(NOT LEAN)
  add_test(NAME extra COMMAND check)
endif()
"""
MATRIX = """
[project]
source = "source"
[axes]
kind = ["plain", "faulty", "barred", "lean"]
[[exclude]]
when = { kind = "barred" }
reason = "not this one"
[[override]]
when = { kind = "faulty" }
defines = { FAULT = "yes" }
[[override]]
when = { kind = "lean" }
defines = { LEAN = true }
"""


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """A whole run and its three shards."""
    place = tmp_path_factory.mktemp("merge")
    project(place / "source", PROJECT, check="int main(int count, char**) { return count - 1; }")
    write(place / "matrix.toml", MATRIX)
    for number in (1, 2, 3):
        part(place, f"shard{number}", "--shard", f"{number}/3")
    assert run(place, place / "matrix.toml").code == 1
    return place


def part(place, name, *flags):
    arguments = [place / "matrix.toml", "--work", place / "work", "--report", name, *flags]
    return harness("run", *arguments, cwd=place)


def essence(directory):
    result = show(directory)
    for cell in result["cells"]:
        for name in ("seconds", "stages", "compiled"):
            del cell[name]
        for test in cell["tests"]:
            del test["seconds"], test["attempts"]
        cell["tests"].sort(key=lambda test: test["binary"])
    return {k: v for k, v in result.items() if k not in ("folder", "started", "seconds", "changes")}


def cases(directory):
    found = ElementTree.parse(directory / "junit.xml").iter("testcase")
    # A failure is tried again only if another test happened to run beside it.
    tags = {case: [each.tag for each in case if each.tag != "rerunFailure"] for case in found}
    return sorted((case.get("classname"), case.get("name"), own) for case, own in tags.items())


def test_three_shards_merged_equal_one_whole_run(place, tmp_path):
    done = harness("merge", "shard3", "shard1", "shard2", "--report", tmp_path, cwd=place)
    assert done.returncode == 1
    assert essence(tmp_path) == essence(place / "run")
    assert "it lacks 1 test that" in done.stdout
    assert cases(tmp_path) == cases(place / "run")
    logs = [sorted(p.relative_to(f) for p in f.glob("logs/*/*")) for f in (tmp_path, place / "run")]
    assert logs[0] == logs[1] != []


def test_a_missing_shard_is_named_and_never_green(place, tmp_path):
    done = harness("merge", "shard1", "shard3", "shard3", "--report", tmp_path, cwd=place)
    assert done.returncode == 4
    assert "error: shard 2/3 is missing" in done.stdout
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "1"
    again = harness("merge", tmp_path, "--report", tmp_path / "again")
    assert again.returncode == 4


def test_shards_with_nothing_to_run_work_and_merge(place, tmp_path):
    flags = ["-k", "*plain", "-k", "*barred", "--strict"]
    for number in (1, 2, 3):
        assert part(place, tmp_path / str(number), *flags, "--shard", f"{number}/3").returncode == 0
    assert [len(show(tmp_path / name)["cells"]) for name in "123"] == [1, 1, 0]
    assert harness("merge", "1", "2", "3", "--report", "all", cwd=tmp_path).returncode == 0
    assert harness("merge", "1", "2", "--report", "all", cwd=tmp_path).returncode == 4
    assert "It is an empty shard" in part(place, "none", "--failed-in", tmp_path / "3").stderr
    done = harness("merge", "1", place / "shard2", "3", "--report", "all", cwd=tmp_path)
    assert (done.returncode, "different matrices or selections" in done.stderr) == (2, True)


def test_an_empty_shard_can_be_planned_and_has_no_failures_to_repeat(place):
    empty = "matrix.toml", "-k", "*plain", "--shard", "2/2"
    planned = harness("plan", *empty, cwd=place)
    assert (planned.returncode, "0 cells: there is nothing to run" in planned.stdout) == (0, True)
    again = harness("run", *empty, "--failed-in", "shard1", cwd=place)
    assert (again.returncode, "nothing was run" in again.stdout) == (0, True)


def test_the_output_may_not_be_an_input(place, tmp_path):
    shutil.copytree(place / "run", tmp_path / "run")
    before = (tmp_path / "run/junit.xml").read_bytes()
    for name in ("run/../run", "run/junit.xml"):
        done = harness("merge", name, "--report", "run", cwd=tmp_path)
        assert (done.returncode, "would overwrite" in done.stderr) == (2, True)
    assert (tmp_path / "run/junit.xml").read_bytes() == before


def test_the_real_files_of_other_tools_join_a_run(place, tmp_path):
    write(
        tmp_path / "test_it.py",
        """
        import pytest
        def test_good(): pass
        def test_bad(): assert 1 == 2
        @pytest.mark.xfail
        def test_known(): assert 0
        """,
    )
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--junitxml=py.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    cmake = build_tool_path("cmake").as_posix()
    write(
        tmp_path / "CTestTestfile.cmake",
        f"""
        add_test(good "{cmake}" -E true)
        add_test(bad "{cmake}" -E false)
        add_test(absent no-such-program)
        add_test(off "{cmake}" -E true)
        set_tests_properties(off PROPERTIES DISABLED TRUE)
        """,
    )
    command = [build_tool_path("ctest"), "--output-junit", "ctest.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    shutil.copy(place / "run/junit.xml", tmp_path / "ours.xml")
    inputs = [place / "run", "py.xml", "ctest.xml", "ours.xml"]
    done = harness("merge", *inputs, "--report", "all", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stdout.count("reproduce:") == 1
    *_, python, ctest, ours = show(tmp_path / "all")["cells"]
    assert (python["id"], python["axes"], python["status"]) == ("junit-py", {}, "failed")
    assert {t["case"]: t["verdict"] for cell in (python, ctest) for t in cell["tests"]} == {
        "test_it.test_good": "passed",
        "test_it.test_bad": "failed",
        "test_it.test_known": "expected-failure",
        "good": "passed",
        "bad": "failed",
        "absent": "failed",
        "off": "disabled",
    }
    assert sorted(test["verdict"] for test in ours["tests"]) == ["failed"] + ["passed"] * 7
    assert "assert 1 == 2" in json.dumps(python)
