"""`--verbose` shows each command, and why a build tree or an object was or was not reused."""

import json

import pytest

from support import harness, project, write

SECRET, OF_A_TEST = "hunter2-in-a-define", "hunter3-in-a-test"
BODY = f"""
add_executable(one one.cpp two.cpp)
add_test(NAME one COMMAND one {OF_A_TEST} "${{API_TOKEN}}" "${{BELL}}")
set_tests_properties(one PROPERTIES ENVIRONMENT DB_PASSWORD={OF_A_TEST})
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The output of each run in a series of edits to one project, by the name of the edit."""
    scratch = tmp_path_factory.mktemp("verbose")
    source = project(scratch / "small", BODY, one='#include "one.h"\nint main() {}', two="int two;")
    # A comment that no other test has keeps these objects out of the compiler cache.
    header = write(source / "one.h", f"// {scratch}\n")
    lists = source / "CMakeLists.txt"

    def run(*flags, **env):
        given = ["--source", source, "--work", scratch / "work", "--report", scratch / "run"]
        defines = ["-D", f"API_TOKEN={SECRET}", "-D", "BELL=ring\a"]
        done = harness("run", *given, *defines, "--compiler", "gcc", "--std", "17", *flags, **env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    found = {"first": run("--verbose"), "quiet": run(), "unchanged": run("--verbose")}
    found["journal"] = (scratch / "run/journal.jsonl").read_text("utf-8")
    header.write_text(f"// {scratch}, edited\n")
    found["header"] = run("--verbose")
    lists.write_text(lists.read_text() + "# edited\n")
    found["lists"] = run("--verbose", A_NEW_VARIABLE="1")
    return found


def line_with(done, text):
    (line,) = [line for line in done.stderr.splitlines() if text in line]
    return line


def test_a_first_run_shows_each_command_with_its_cell_and_directory(runs):
    first = runs["first"]
    for command in (" -G Ninja ", " -k 0 ", "/build/one ***"):
        line = line_with(first, command)
        assert line.startswith("[gcc-cxx17-cpu] in /") and ": $ " in line
    assert "no earlier configure" in line_with(first, "configured afresh")
    assert "compiled, because the cell has kept no" in line_with(first, "one.cpp.o ")
    assert " $ " not in first.stdout


def test_the_flag_is_no_input_and_without_it_nothing_is_printed(runs):
    assert runs["quiet"].stderr == ""
    assert "Nothing that CMake reads has changed" in runs["unchanged"].stderr
    assert "Nothing that the build reads has changed" in runs["unchanged"].stderr
    assert "--verbose" not in json.loads(runs["journal"].splitlines()[0])["command"]


def test_an_edited_header_is_named_for_the_tree_and_for_its_object(runs):
    edited = runs["header"]
    assert "the source file one.h changed" in line_with(edited, "build tree is made again")
    assert line_with(edited, "one.cpp.o ").endswith("was compiled, because one.h changed")
    assert "was kept" in line_with(edited, "two.cpp.o ")


def test_an_edited_cmakelists_configures_afresh_and_keeps_the_objects(runs):
    why = line_with(runs["lists"], "build tree is made again")
    assert "the source file CMakeLists.txt" in why and "variable A_NEW_VARIABLE" in why
    assert runs["lists"].stderr.count("was kept") == 2


def test_secrets_are_masked_and_control_characters_are_escaped(runs):
    printed = runs["first"].stderr
    assert "-DAPI_TOKEN=***" in printed and "ring\\x07" in printed
    assert not any(text in printed for text in (SECRET, OF_A_TEST, "\a"))
