"""Runs of a project that needs no compiler: what they wait for, and the commands that they give."""

import re
import shlex

from support import harness, run, write

HEAD = "cmake_minimum_required(VERSION 3.22)\nproject(small NONE)\nenable_testing()\n"


def test_a_command_from_another_machine_works_at_the_top_of_a_checkout(tmp_path):
    failing = "add_test(NAME t COMMAND ${CMAKE_COMMAND} -E false)"
    write(tmp_path / "there/source/CMakeLists.txt", HEAD + failing)
    first = harness("run", "--source", "source", "--work", "work", cwd=tmp_path / "there")
    _, *command = shlex.split(re.search("reproduce: (.*)", first.stdout)[1])
    again = harness(*command, cwd=(tmp_path / "there").rename(tmp_path / "here"))
    assert (again.returncode, "1 case: 1 failed" in again.stdout) == (1, True)
    assert "paths start in the current directory" in again.stderr
    refused = harness("run", "-C", tmp_path / "here/source/CMakeLists.txt")
    assert (refused.returncode, "Give a directory" in refused.stderr) == (2, True)


def test_cells_that_share_one_core_record_their_waits(tmp_path):
    body = """
        add_custom_target(slow ALL ${CMAKE_COMMAND} -E sleep 0.3)
        add_test(NAME t COMMAND ${CMAKE_COMMAND} -E sleep 0.3)
    """
    source = write(tmp_path / "source/CMakeLists.txt", HEAD + body).parent
    cells = run(tmp_path, "--source", source, "--std", 17, "--std", 20, "-j1").cells
    spans = [span for cell in cells.values() for span in cell["stages"]]
    assert any(span["waits"] for span in spans)
    for span in spans:
        work = span["seconds"] - sum(wait["seconds"] for wait in span["waits"])
        assert work >= (0.29 if span["stage"] in ("build", "test") else 0), span
