"""Versions, commits and objects. Links are counted by the project itself."""

import subprocess

import pytest

from faulty import BOTH, BRIEF_CXX, GCC, ON_CLANG, SOUND, finding, library, lone, red_run, triage
from harness.triage.bisect.search import BisectVerdict, minimal_subset, narrow, spread
from support import commit, contents, git, harness, run, wrapper, write

WRONG = "int f(int x) { return x + 1; }\n"


def counting_links(log):
    note = f'sh -c "pwd >> {log}"'
    return f"add_custom_command(TARGET check POST_BUILD COMMAND {note} VERBATIM)"


def history(source, texts):
    """A commit for each text of src/fault.cpp."""
    first, *rest = (f"{text}int version() {{ return {n}; }}\n" for n, text in enumerate(texts))
    write(source / "src/fault.cpp", first)
    start, branch = commit(source), git(source, "symbolic-ref", "HEAD")
    head = f"commit {branch}\ncommitter test <test@example.invalid> now\ndata 7\nchange\n"
    edits = (f"{head}M 644 inline src/fault.cpp\ndata {len(text)}\n{text}\n" for text in rest)
    stream = f"reset {branch}\nfrom {start}\n{''.join(edits)}".encode()
    command = ["git", "fast-import", "--quiet", "--date-format=now"]
    subprocess.run(command, cwd=source, input=stream, check=True)
    git(source, "reset", "--hard")
    return [start, *git(source, "rev-list", "--reverse", f"{start}..").split()]


def test_a_search_steps_around_what_cannot_be_judged():
    answers = dict(
        enumerate(BisectVerdict(each) for each in ["good"] * 3 + ["other"] * 2 + ["bad"] * 4)
    )
    assert narrow(0, 8, answers.get) == (2, 5)
    assert [sorted(spread(count)) for count in (0, 1, 6)] == [[], [0], [*range(6)]]


def test_objects_that_fail_only_together_are_all_found():
    assert minimal_subset(range(50), lambda some: {7, 31} <= {*some}) == [7, 31]
    assert minimal_subset(range(50), lambda some: len(some) > 20) is None


def test_one_commit_of_200_takes_at_most_10_builds(tmp_path, gcc):
    source = lone(tmp_path / "p", SOUND, cmake=counting_links(log := tmp_path / "links"))
    commits = history(source, [SOUND] * 137 + [WRONG] * 64)
    directory, before = red_run(tmp_path, source, *GCC).directory, contents(source)
    log.unlink()
    found = finding(directory, "--good", commits[0])
    assert (found["kind"], found["first_bad_commit"]) == ("source-change", commits[137])
    assert found["file"] == "src/fault.cpp"
    assert found["title"] == f"commit {commits[137][:10]} breaks check: change"
    assert 8 <= len(log.read_text().splitlines()) <= 10
    assert contents(source) == before


def test_only_the_same_failure_counts_as_bad(tmp_path, gcc):
    crashes = "int f(int) { __builtin_trap(); }\n"
    texts = [SOUND] * 3 + ["#error no\n"] * 3 + [crashes] * 4 + [SOUND] * 2 + [WRONG] * 2
    commits = history(source := lone(tmp_path / "p", SOUND), texts)
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[0])
    assert found["first_bad_commit"] == commits[12]


def test_a_commit_behind_some_that_do_not_build_is_not_guessed(tmp_path, gcc):
    texts = [SOUND, "#error no\n", "#error no\n", WRONG, WRONG]
    commits = history(source := lone(tmp_path / "p", SOUND), texts)
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[0])
    assert (found["kind"], found["first_bad_commit"]) == ("source-change", None)
    assert f"one of 3 commits up to {commits[3][:10]}" in found["evidence"]


@pytest.mark.parametrize("fault", [WRONG, "int f(int) { return y; }\n"], ids=["case", "build"])
def test_a_later_renaming_is_not_blamed(tmp_path, gcc, fault):
    commits = history(source := lone(tmp_path / "p", SOUND), [SOUND, fault, fault])
    (source / "src/fault.cpp").rename(source / "src/renamed.cpp")
    lists = source / "CMakeLists.txt"
    write(lists, lists.read_text().replace("NAME check", "NAME renamed"))
    commit(source)
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[0])
    assert found["first_bad_commit"] == commits[1]


def test_the_last_green_run_is_good_and_a_checkout_may_have_moved_on(tmp_path, gcc):
    source, flags = lone(tmp_path / "p", SOUND), (*GCC, "--history", tmp_path / "history")
    history(source, [SOUND])
    assert run(tmp_path, "--source", source, *flags).code == 0
    commits = history(
        source, [SOUND + "\n", "int f(int) { return y; }\n", "int f(int) { return y; }\n"]
    )
    directory = red_run(tmp_path, source, *flags).directory
    mended = history(source, [SOUND])
    found = finding(directory)
    assert (found["stage"], found["first_bad_commit"]) == ("build", commits[1])
    assert [git(source, "rev-parse", "HEAD")] == mended
    refused = harness("triage", directory, "--good", "HEAD")
    assert refused.returncode == 2 and "newer than the run's commit" in refused.stderr


def test_a_commit_that_needs_an_ignored_file_is_not_called_sound(tmp_path, gcc):
    source = lone(tmp_path / "p", SOUND)
    write(source / ".gitignore", "local.h")
    write(source / "src/local.h", "")
    commits = history(source, [SOUND, f'#include "local.h"\n{WRONG}'])
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[0])
    assert f"{commits[1][:10]} the build does not get that far" in found["evidence"]


def test_a_change_that_is_not_committed_is_named(tmp_path, gcc):
    history(source := lone(tmp_path / "p", SOUND), [SOUND, SOUND])
    write(source / "src/fault.cpp", WRONG)
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", "HEAD~")
    assert (found["kind"], found["first_bad_commit"]) == ("source-change", None)
    assert "not committed" in found["evidence"]
    refused = harness("triage", tmp_path / "run", "--good", "v9")
    assert refused.returncode == 2 and "has no commit 'v9'" in refused.stderr


@pytest.mark.slow
def test_one_object_of_200_takes_at_most_12_links(tmp_path, compilers):
    fault = "int f(int x) {\n" + ON_CLANG.format("x = 2 << 32 * x;") + "return x; }\n"
    others = {f"{'az'[n > 140]}{n}": f"int g{n}() {{ return {n}; }}\n" for n in range(196)}
    counting = counting_links(log := tmp_path / "links")
    source = library(tmp_path / "p", fault, cmake=counting, **others)
    directory = red_run(tmp_path, source, *BOTH).directory
    log.unlink()
    found = finding(directory)
    assert found["file"] == "src/fault.cpp" and "with 200 objects" in found["evidence"]
    # The sanitizers' cells build under mixed-O0.
    assert 8 <= sum("mixed-O0" not in line for line in log.read_text().splitlines()) <= 12


def test_a_list_of_compilers_may_be_good_at_both_ends(tmp_path, gcc):
    builds = [
        wrapper(tmp_path / f"r{n}/g++", gcc["cxx"], f"-DBROKEN={int(n in (5, 6))}")
        for n in range(9)
    ]
    wrapper(builds[4], gcc["cxx"], "-Wl,--links-nothing")
    source = lone(tmp_path / "p", f"static_assert(!BROKEN);\n{SOUND}")
    # Only CMake's trial of a compiler finds that it cannot link.
    lists = source / "CMakeLists.txt"
    write(lists, lists.read_text().replace(BRIEF_CXX, "enable_language(CXX)"))
    directory = red_run(tmp_path, source, "--compiler", builds[5]).directory
    found = finding(directory, *(word for each in builds for word in ("--compiler", each)))
    assert found["bisected"] == {"last_good": str(builds[3]), "first_bad": str(builds[5])}
    assert found["untried"] == [str(builds[4])]
    assert f"gone again in {builds[7]}, after {builds[6]}" in found["evidence"]
    assert (found["last_good"], found["first_bad"]) == (None, None)


@pytest.mark.slow
def test_further_versions_are_installed_unless_offline(tmp_path, clang):
    source = library(
        tmp_path / "p", f"static_assert(__clang_major__ != 18 && __clang_major__ != 19);\n{SOUND}"
    )
    flags = ("--compiler", "clang17", "--compiler", "clang19", "--compiler", "clang20")
    cache = {"HARNESS_CACHE": tmp_path / "cache"}
    directory = red_run(tmp_path, source, *flags, **cache).directory
    found = finding(directory, **cache)
    assert (found["last_good"], found["first_bad"], found["bisected"]) == (
        "clang17",
        "clang19",
        None,
    )
    assert "clang18 is unavailable" in found["evidence"] and found["untried"] == ["clang18"]
    (found,) = triage(directory, **cache)["findings"]
    assert found["bisected"]["last_good"] == "clang17"
    assert found["bisected"]["first_bad"].startswith("clang18")
    assert "The failure is gone again " in "".join(found["evidence"])
