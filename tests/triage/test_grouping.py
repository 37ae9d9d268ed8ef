"""Which failures are one, and where each shows."""

import pytest

from faulty import (
    BOTH,
    IN_ORDER,
    ON_CLANG,
    OVERFLOWS,
    ROTATES,
    SOUND,
    STANDARDS,
    finding,
    library,
    lone,
    red_run,
    triage,
)
from harness.triage.condition import smallest
from support import harness, project, write

SUITE = """
find_package(GTest REQUIRED)
add_executable(suite suite.cpp one.cpp other.cpp)
target_link_libraries(suite GTest::gtest_main)
add_test(NAME suite COMMAND suite)
"""
CASES = """
#include <gtest/gtest.h>
int one(), other();
TEST(One, First) { EXPECT_EQ(one(), 1); }
TEST(One, Second) { EXPECT_GT(one(), 0); }
TEST(Other, Only) { EXPECT_EQ(other(), 1); }
"""
COUNTS = """
#include <cstdio>
int f(int) {{
  FILE* file = std::fopen("{}", "a");
  std::fputc('.', file);
  long runs = std::ftell(file);
  std::fclose(file);
  return {};
}}
"""


def points(*ids):
    return [dict(zip(("compiler", "std"), id.split(), strict=True)) for id in ids]


def test_the_condition_has_the_fewest_axes_that_separate():
    red = points("clang16 20", "clang19 20")
    assert smallest(red, points("clang16 17", "clang19 17")) == [{"std": ("20",)}]
    both = {"compiler": ("clang16", "clang19"), "std": ("20",)}
    assert smallest(red, points("clang16 17", "gcc12 20")) == [both]
    assert smallest(red, []) == [{}]
    assert smallest(points("gcc12 17", "clang19 20"), points("gcc12 20")) == []


@pytest.mark.slow
def test_cases_are_joined_by_their_file_and_kept_apart_by_it(tmp_path, compilers):
    one = "int one() { return __cplusplus < 202002L; }\n"
    other = "int other() {\n" + ON_CLANG.format("return 0;") + "return 1; }\n"
    source = project(tmp_path / "p", SUITE, suite=CASES, one=one, other=other)
    result = triage(red_run(tmp_path, source, *BOTH, *STANDARDS).directory, "--offline")
    assert {each["file"]: (each["when"], len(each["cells"])) for each in result["findings"]} == {
        "one.cpp": ({"std": [20]}, 2),
        "other.cpp": ({"compiler": ["clang19"]}, 2),
    }


@pytest.mark.slow
def test_a_cell_that_did_not_build_is_not_good_for_a_test(tmp_path, compilers):
    broken = "#if !defined(__clang__) && __cplusplus > 201703L\n#error no\n#endif\n"
    source = library(tmp_path / "p", "int f(int) { return __cplusplus < 202002L; }\n", b=broken)
    build, test = triage(red_run(tmp_path, source, *BOTH, *STANDARDS).directory, "--offline")[
        "findings"
    ]
    assert (build["condition"], build["file"]) == ("gcc and C++20", "src/b.cpp")
    assert (test["cells"], test["when"]) == (["clang19-cxx20-cpu"], {"std": [20]})


@pytest.mark.parametrize(
    ("guard", "when"),
    [("defined(__clang__)", {"compiler": ["clang19"]}), ("__cplusplus > 201703L", {"std": [20]})],
)
def test_a_missing_cell_is_run_to_settle_the_condition(tmp_path, compilers, guard, when):
    lone(tmp_path / "p", f"#if {guard}\n#error no\n#endif\n{SOUND}")
    matrix = """
    [project]
    source = "p"
    [axes]
    compiler = ["gcc"]
    std = [17]
    [[include]]
    cell = { compiler = "clang19", std = 20 }
    """
    done = harness("run", write(tmp_path / "m.toml", matrix), "--work", "work", cwd=tmp_path)
    assert done.returncode == 1 and "find the causes: harness triage" in done.stdout
    found = finding(tmp_path / "reports/latest")
    assert (found["when"], found["cells"]) == (when, ["clang19-cxx20-cpu"])
    assert "which the run did not include" in found["evidence"]


def test_cells_that_no_one_condition_fits_are_given_several(tmp_path, compilers):
    fault = f"#if defined(__clang__) || __cplusplus > 201703L\n#error no\n#endif\n{SOUND}"
    found = finding(red_run(tmp_path, lone(tmp_path / "p", fault), *BOTH, *STANDARDS).directory)
    assert {*found["condition"].split("; or ")} == {"clang19", "C++20"}
    assert "No single condition" in found["evidence"]


@pytest.mark.parametrize("passes", ["runs > 1", "runs == 6", "runs == 12"])
def test_a_flaky_case_is_not_blamed_on_its_compiler(tmp_path, compilers, passes):
    """The last fails in every rerun, and passes only once objects are being exchanged."""
    source = lone(tmp_path / "p", COUNTS.format(tmp_path / "runs", passes))
    found = finding(red_run(tmp_path, source, "--compiler", "gcc").directory)
    assert (found["kind"], found["when"], found["file"]) == ("flaky", {}, None)


@pytest.mark.slow
def test_a_case_that_needs_the_others_of_its_binary_is_not_flaky(tmp_path, compilers):
    cases = """
    #include <gtest/gtest.h>
    int one(), other();
    TEST(State, Spoils) { one(); }
    TEST(State, Reads) { EXPECT_EQ(other(), 0); }
    """
    one, other = "int n; int one() { return ++n; }", "extern int n; int other() { return n; }"
    source = project(tmp_path / "p", SUITE, suite=cases, one=one, other=other)
    found = finding(red_run(tmp_path, source, "--compiler", "gcc", "-j", 1).directory)
    assert found["kind"] == "unknown"
    assert "only when the other cases of its binary run too" in found["evidence"]


def kinds(directory):
    return {(f["kind"], f["file"], *f["cells"]) for f in triage(directory, "--offline")["findings"]}


@pytest.mark.slow
def test_two_faults_in_one_file_and_one_program_are_told_apart(tmp_path, clang):
    declares = """
    #include <cstdio>
    int f(int);
    unsigned char spin(unsigned char, unsigned);
    bool check(bool holds, const char* name) { return holds || !std::printf("FAIL %s\\n", name); }
    """
    holds = 'check(f(0) == 12, "order") & check(spin(0x81, 9) == 1, "spin")'
    source = library(tmp_path / "p", IN_ORDER + ROTATES, holds, declares=declares)
    directory = red_run(tmp_path, source, "--compiler", "gcc11", "--compiler", "clang19").directory
    where = ("src/fault.cpp", "gcc11-cxxdefault-cpu")
    assert kinds(directory) == {("wrong-code", *where), ("behaviour-differs", *where)}


@pytest.mark.slow
def test_one_exit_status_in_two_families_may_be_two_faults(tmp_path, compilers):
    other = OVERFLOWS.replace("int f", "int g")
    holds = "f(0) == 12 && g(2000000000)"
    source = library(tmp_path / "p", IN_ORDER, holds, declares="int f(int), g(int);", other=other)
    assert kinds(red_run(tmp_path, source, *BOTH).directory) == {
        ("undefined-behaviour", "src/other.cpp", "clang19-cxxdefault-cpu"),
        ("unknown", None, "gcc-cxxdefault-cpu"),
    }


def test_each_missing_symbol_has_its_own_cells(tmp_path, gcc):
    fault = """
    int always(), newer();
    int f(int) { return always() + (__cplusplus > 201703L ? newer() : 0); }
    """
    directory = red_run(
        tmp_path, lone(tmp_path / "p", fault), "--compiler", "gcc", *STANDARDS
    ).directory
    always, newer = triage(directory, "--offline")["findings"]
    assert "always" in always["title"] and (always["when"], len(always["cells"])) == ({}, 2)
    assert "newer" in newer["title"] and newer["when"] == {"std": [20]}


def test_the_same_words_are_one_fault_only_if_they_name_something(tmp_path, gcc):
    lost, typo = "int h() { return lost; }\n", "int g() { return 1 }\n"
    source = lone(tmp_path / "p", SOUND, a=lost, b=lost, c=typo, d=typo)
    found = triage(red_run(tmp_path, source, "--compiler", "gcc").directory, "--offline")[
        "findings"
    ]
    assert [each["file"] for each in found] == ["src/a.cpp", "src/c.cpp", "src/d.cpp"]
    assert "src/a.cpp, src/b.cpp" in found[0]["evidence"][0]
