"""Failures that come and go. A file counts the runs, so that the same ones fail every time."""

import random

import pytest

from faulty import BOTH, GCC, ON_CLANG, SOUND, finding, library, lone, red_run
from harness.triage.experiments.repeats import CONFIDENCE, FailureRate
from support import commit, project, write

SOMETIMES = """
#include <cstdio>
inline bool due() {{
  FILE* file = std::fopen("{}", "a");
  std::fputc('.', file);
  long runs = std::ftell(file);
  std::fclose(file);
  return {};
}}
"""
FAILS_WHEN_DUE = "int f(int x) { return x + due(); }\n"


def history(source, fault, sound, faulty):
    """Some sound commits, and then some with the fault."""
    commits = []
    for number, text in enumerate([SOUND] * sound + [fault] * faulty):
        write(source / "src/fault.cpp", f"{text}int version() {{ return {number}; }}\n")
        commits.append(commit(source))
    return commits


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.5, 0.9])
def test_a_failing_build_seldom_passes_as_often_as_is_asked(rate):
    chance, misses = random.Random(1), []
    for _ in range(2000):
        runs, failures, size = 0, 0, 8
        while failures < 10 and runs < 504:
            failures += sum(chance.random() < rate for _ in range(size))
            runs, size = runs + size, 2 * size
        if passes := FailureRate(failures=failures, runs=runs).passes_needed(1000):
            misses.append((1 - rate) ** passes)
    assert len(misses) > 1990 and sum(misses) / len(misses) < 1 - CONFIDENCE


def test_the_passes_that_a_rate_needs():
    seen = [(12, 24), (10, 120), (8, 8), (1, 504)]
    needed = [FailureRate(failures=f, runs=runs).passes_needed(1000) for f, runs in seen]
    assert needed == [14, 115, 10, None]


def test_a_case_that_fails_once_in_five_is_traced_to_its_commit(tmp_path, gcc):
    fault = SOMETIMES.format(tmp_path / "runs", "runs % 5 == 1") + FAILS_WHEN_DUE
    commits = history(source := lone(tmp_path / "p", SOUND), fault, 1, 3)
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[0])
    assert (found["kind"], found["first_bad_commit"]) == ("flaky", commits[1])
    assert (found["repeats"], found["confidence"]) == (45, 0.999)
    assert "failed in 11 of 56 more runs" in found["evidence"]
    assert "only after 45 passes in a row, which gives 99.9% confidence" in found["evidence"]


@pytest.mark.slow
def test_a_case_that_seems_reliable_does_not_mislead_by_one_pass(tmp_path, gcc):
    """It passes only at the first probe of a faulty commit, after the run and ten reruns."""
    fault = SOMETIMES.format(tmp_path / "runs", "runs != 12") + FAILS_WHEN_DUE
    commits = history(source := lone(tmp_path / "p", SOUND), fault, 1, 4)
    found = finding(red_run(tmp_path, source, *GCC).directory, "--good", commits[0])
    assert found["first_bad_commit"] == commits[1]


@pytest.mark.slow
def test_the_object_and_the_compiler_are_found_but_not_blamed(tmp_path, compilers):
    body = ON_CLANG.format("x += due();")
    fault = SOMETIMES.format(tmp_path / "runs", "runs % 4 == 1")
    source = library(tmp_path / "p", f"{fault}int f(int x) {{\n{body}return x; }}\n")
    found = finding(red_run(tmp_path, source, *BOTH).directory)
    assert (found["kind"], found["file"]) == ("flaky", "src/fault.cpp")
    assert found["when"] == {"compiler": ["clang19"]}


@pytest.mark.slow
def test_a_cell_that_was_green_by_luck_is_no_condition(tmp_path, compilers):
    source = lone(
        tmp_path / "p", SOMETIMES.format(tmp_path / "runs", "runs % 7 == 1") + FAILS_WHEN_DUE
    )
    found = finding(red_run(tmp_path, source, *BOTH, "-j", 1).directory)
    assert (found["kind"], found["when"], found["file"]) == ("flaky", {}, None)
    assert "which passed in the run, fails too when it is repeated" in found["evidence"]


@pytest.mark.slow
def test_a_case_that_the_run_itself_found_flaky_is_searched_too(tmp_path, gcc):
    lists = """
    find_package(GTest REQUIRED)
    add_executable(suite suite.cpp src/fault.cpp)
    target_link_libraries(suite GTest::gtest_main)
    add_test(NAME suite COMMAND suite)
    """
    suite = """
    #include <gtest/gtest.h>
    int f(int);
    TEST(A, One) { EXPECT_EQ(f(1), 1); }
    TEST(A, Two) {}
    """
    fault = SOMETIMES.format(tmp_path / "runs", "runs % 5 == 1") + FAILS_WHEN_DUE
    commits = history(source := project(tmp_path / "p", lists, suite=suite), fault, 2, 2)
    result = red_run(tmp_path, source, *GCC, "--filter", "A.One")
    assert result.verdicts["suite", "A.One"] == "flaky"
    found = finding(result.directory, "--good", commits[0])
    assert (found["kind"], found["first_bad_commit"]) == ("flaky", commits[2])
