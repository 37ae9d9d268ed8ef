"""Real faults under real compilers, and whom triage blames for each."""

from pathlib import Path

import pytest

from faulty import (
    BOTH,
    CLANG,
    GCC,
    IN_ORDER,
    ON_CLANG,
    OVERFLOWS,
    ROTATES,
    SHIFTS,
    SOUND,
    STANDARDS,
    finding,
    library,
    lone,
    red_run,
    triage,
)
from support import write

pytestmark = pytest.mark.usefixtures("compilers")

ALIASES = """
__attribute__((noinline)) static int stored(int* whole, float* real) {
  *whole = 1;
  *real = 0;
  return *whole;
}
int f(int x) { int* volatile place = &x; return stored(place, reinterpret_cast<float*>(place)); }
"""
DANGLES = """
static const int& larger(const int& a, const int& b) { return a < b ? b : a; }
int f(int x) { const int& most = larger(x + 1, x + 2); return most; }
"""
UNSET = "int f(int x) { int sum; for (int i = 0; i < x; ++i) sum += i; return sum; }\n"
SPINS = {"holds": "spin(0x81, 9) == 1", "declares": "unsigned char spin(unsigned char, unsigned);"}


@pytest.mark.parametrize(
    ("fault", "holds", "evidence", "cause"),
    [
        (OVERFLOWS, "f(2000000000)", "reports signed integer overflow", "signed integer overflow"),
        (DANGLES, "f(4) == 6", "stack-use-after-scope", "stack-use-after-scope"),
        (UNSET, "f(4) == 6", "uninitialized", "uninitialized"),
        (ALIASES, "f(3) == 0", "passes with -fno-strict-aliasing", "through another type"),
    ],
    ids=["UBSan", "ASan", "warning", "flag"],
)
def test_undefined_behaviour_is_not_blamed_on_the_compiler(
    tmp_path, sanitizing_clang, fault, holds, evidence, cause
):
    both = (*GCC, "--compiler", sanitizing_clang["name"])
    found = finding(red_run(tmp_path, library(tmp_path / "p", fault, holds), *both).directory)
    assert (found["kind"], found["file"]) == ("undefined-behaviour", "src/fault.cpp")
    assert evidence in found["evidence"]
    assert cause in found["title"] and "exit status" in found["message"]


@pytest.mark.slow
def test_a_value_that_is_unset_where_no_warning_sees_it(tmp_path):
    """gcc's build has the value that the test expects by the luck of an earlier call."""
    fault = """
    void maybe_set(int*, bool);
    #ifdef __clang__
    const int left = 0;
    #else
    const int left = 1;
    #endif
    [[gnu::noinline]] void leave() { volatile int all[64]; for (auto& each : all) each = left; }
    [[gnu::noinline]] int take() { int some[16]; maybe_set(some, false); return some[8]; }
    int f(int) { leave(); volatile int taken = take(); return taken; }
    """
    setter = "void maybe_set(int* some, bool now) { if (now) some[8] = 1; }\n"
    source = library(tmp_path / "p", fault, setter=setter)
    found = finding(red_run(tmp_path, source, *BOTH).directory)
    assert found["kind"] == "undefined-behaviour"
    assert "fails too with -ftrivial-auto-var-init=pattern" in found["evidence"]


def test_two_definitions_of_an_inline_function_are_undefined_behaviour(tmp_path):
    fault = "inline int limit() { return 1; }\nint f(int) { return limit(); }\n"
    another = "\ninline int limit() { return 2; }\nint (*kept)() = limit;\n"
    source = library(tmp_path / "p", fault, another=another)
    configs = ("--axis", "config=Debug", "--axis", "config=Release")
    found = finding(red_run(tmp_path, source, "--compiler", "gcc", *configs).directory)
    assert (found["kind"], found["when"]) == ("undefined-behaviour", {"config": ["Debug"]})
    assert (
        "limit() is defined at src/fault.cpp:1, and again at src/another.cpp:1" in found["evidence"]
    )


@pytest.mark.slow
def test_the_order_of_arguments_may_differ(tmp_path):
    source = library(tmp_path / "p", IN_ORDER, "f(0) == 12")
    found = finding(red_run(tmp_path, source, *BOTH).directory)
    assert (found["kind"], found["when"]) == ("behaviour-differs", {"compiler": ["gcc"]})
    assert "at -O0 too" in found["evidence"]


@pytest.mark.slow
def test_fused_arithmetic_may_differ(tmp_path):
    if " fma " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs a processor with FMA")
    fault = "double g(double a, double b) { double product = a * b; return product - 1; }\n"
    fused = "target_compile_options(parts PRIVATE -mfma)"
    source = library(tmp_path / "p", fault, "g(0.1, 10) == 0", fused, "double g(double, double);")
    found = finding(red_run(tmp_path, source, *BOTH).directory)
    assert found["kind"] == "behaviour-differs"
    assert "passes with -ffp-contract=off" in found["evidence"]


def test_wrong_code_comes_with_what_was_ruled_out_and_its_flag(tmp_path):
    source = library(tmp_path / "p", ROTATES, **SPINS)
    found = finding(
        red_run(tmp_path, source, "--compiler", "gcc11", "--compiler", "clang19").directory
    )
    assert (found["kind"], found["file"]) == ("wrong-code", "src/fault.cpp")
    assert found["title"] == "gcc miscompiles src/fault.cpp"
    for tried in ("UBSan", "ASan", "warnings", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract"):
        assert tried in found["evidence"].partition("Nothing was found by")[2]
    assert "The failure occurs at -O1, and not at -O0" in found["evidence"]
    assert "-fno-tree-forwprop makes the failure go away" in found["evidence"]


@pytest.mark.slow
def test_a_promise_that_no_tool_can_check_leaves_it_unknown(tmp_path):
    fault = """
    int stored(int* __restrict one, int* __restrict other) { *one = 1; *other = 2; return *one; }
    """
    declares = "int stored(int*, int*); int x;"
    source = library(tmp_path / "p", fault, "stored(&x, &x) == 2", declares=declares)
    found = finding(red_run(tmp_path, source, "--compiler", "clang19").directory)
    assert (found["kind"], found["file"]) == ("unknown", "src/fault.cpp")
    assert "the file uses __restrict" in found["evidence"]
    assert "Nothing was found by" in found["evidence"]
    assert "-opt-bisect-limit" in found["evidence"]


def test_a_warning_is_told_from_a_rule_though_both_have_a_flag(tmp_path):
    idle = "int idle(int x) { int n = 0; for (int i = 0; i < x; ++i) n++; return x; }\n"
    strict = "target_compile_options(parts PRIVATE -Wall -Werror)"
    found = finding(
        red_run(tmp_path, lone(tmp_path / "p", SOUND + idle, cmake=strict), *CLANG).directory
    )
    assert (found["stage"], found["kind"], found["line"]) == ("build", "new-warning", 2)

    rule = "enum E { A, B };\nconstexpr E past = static_cast<E>(7);\nE g() { return past; }\n"
    found = finding(
        red_run(tmp_path, lone(tmp_path / "p", SOUND + rule, cmake=strict), *BOTH).directory
    )
    assert (found["kind"], found["cells"]) == ("rejected-source", ["clang19-cxxdefault-cpu"])
    assert "-Wno-enum-constexpr-conversion" in found["evidence"]


def test_a_crash_is_found_behind_an_unrelated_warning(tmp_path):
    fault = '#warning "unrelated"\n' + ON_CLANG.format("#pragma clang __debug crash") + SOUND
    found = finding(red_run(tmp_path, lone(tmp_path / "p", fault), *CLANG).directory)
    assert (found["kind"], found["file"]) == ("compiler-crash", "src/fault.cpp")
    assert "unrelated" not in found["title"]


def test_a_compiler_that_dies_without_a_word_has_crashed(tmp_path, gcc):
    body = f'case "$*" in *fault.cpp*) kill -SEGV $$;; esac\nexec {gcc["cxx"]} "$@"\n'
    mute = write(tmp_path / "bin/mute++", f"#!/bin/sh\n{body}")
    mute.chmod(0o755)
    found = finding(red_run(tmp_path, lone(tmp_path / "p", SOUND), "--compiler", mute).directory)
    assert (found["kind"], found["file"]) == ("compiler-crash", "src/fault.cpp")


def test_one_error_in_a_header_is_one_finding_across_files_and_families(tmp_path):
    uses = '#include "old.h"\n'
    source = lone(tmp_path / "p", uses + SOUND, second=uses)
    write(source / "src/old.h", "#pragma once\ninline int old(int concept) { return 1; }\n")
    found = finding(red_run(tmp_path, source, *BOTH, *STANDARDS).directory)
    assert (found["file"], found["line"], found["when"]) == ("src/old.h", 2, {"std": [20]})
    assert found["cells"] == ["gcc-cxx20-cpu", "clang19-cxx20-cpu"]


@pytest.mark.slow
def test_ptxas_names_a_temporary_file_and_the_finding_the_source(tmp_path):
    source = library(tmp_path / "p", SOUND, cmake="enable_language(CUDA)\nadd_library(k k.cu)")
    copy = 'asm("cp.async.commit_group;");'
    write(source / "k.cu", f"__global__ void copy() {{ {copy} }}\n")
    backends = ("--backend", "cuda-sm75", "--backend", "cuda-sm80")
    result = red_run(tmp_path, source, "--compiler", "gcc", *backends)
    found = finding(result.directory)
    assert (found["kind"], found["file"]) == ("rejected-source", "k.cu")
    assert found["when"] == {"backend": ["cuda-sm75"]} and found["kernel"] == "copy()"
    assert "The front end writes the PTX for sm_75, and ptxas stops at it." in found["evidence"]


def test_a_failure_of_cmake_is_a_finding_too(tmp_path):
    refuses = 'if(CMAKE_CXX_STANDARD EQUAL 20)\nmessage(FATAL_ERROR "not yet")\nendif()'
    source = lone(tmp_path / "p", SOUND, cmake=refuses)
    found = finding(red_run(tmp_path, source, "--compiler", "gcc", *STANDARDS).directory)
    assert (found["stage"], found["kind"], found["when"]) == ("configure", "unknown", {"std": [20]})
    assert found["file"] == "CMakeLists.txt" and "not yet" in found["title"]


def test_a_hard_error_is_not_hidden_behind_a_warning(tmp_path):
    fault = "// first\nvoid g() { int unused; }\nint f(int) { return undeclared; }\n"
    strict = "target_compile_options(parts PRIVATE -Wall -Werror)"
    directory = red_run(tmp_path, lone(tmp_path / "p", fault, cmake=strict), *BOTH).directory
    found = {
        (f["kind"], f["line"], len(f["cells"])) for f in triage(directory, "--offline")["findings"]
    }
    assert found == {("new-warning", 2, 2), ("rejected-source", 3, 2)}


@pytest.mark.slow
def test_an_allocation_may_be_left_out(tmp_path):
    fault = "int f(int x) { int* p = new int(x); x = *p; delete p; return x; }\n"
    counting = """
    #include <stdlib.h>
    volatile int made;
    void* operator new(size_t size) { made = made + 1; return malloc(size); }
    void operator delete(void* p) noexcept { free(p); }
    void operator delete(void* p, size_t) noexcept { free(p); }
    """
    declares = "int f(int); extern volatile int made;"
    source = library(tmp_path / "p", fault, "f(1) == made", declares=declares, counting=counting)
    assert finding(red_run(tmp_path, source, *BOTH).directory)["kind"] == "behaviour-differs"


@pytest.mark.slow
def test_an_overflow_that_changes_nothing_is_not_the_cause(tmp_path):
    fault = """
    int mixed;
    int f(int x) {
      mixed = x * 2000000000;
      return __cplusplus < 202002L;
    }
    """
    source = library(tmp_path / "p", fault, "f(7)")
    found = finding(red_run(tmp_path, source, "--compiler", "gcc", *STANDARDS).directory)
    assert found["kind"] == "behaviour-differs"
    assert "at src/fault.cpp:3. That is a fault too" in found["evidence"]


def test_a_sanitizer_cell_has_one_finding_at_the_line_of_its_report(tmp_path):
    fault = "int f(int x) {\n  int* volatile p = new int[1];\n  return p[x] | 1;\n}\n"
    source = lone(tmp_path / "p", fault, "f(1)")
    found = finding(red_run(tmp_path, source, *BOTH, "--axis", "sanitizer=address").directory)
    assert (found["kind"], found["file"], found["line"]) == (
        "undefined-behaviour",
        "src/fault.cpp",
        3,
    )


def test_a_case_that_is_only_slow_is_called_that(tmp_path):
    source = lone(tmp_path / "p", "#include <unistd.h>\nint f(int) { return !sleep(2); }\n")
    found = finding(red_run(tmp_path, source, "--compiler", "gcc", "--timeout", 1).directory)
    assert found["kind"] == "unknown" and "The case does not hang" in found["evidence"]


def test_a_generated_source_is_not_taken_for_its_namesake(tmp_path):
    generates = """
    configure_file(text.in later.cpp)
    target_sources(parts PRIVATE ${PROJECT_BINARY_DIR}/later.cpp)
    """
    source = library(tmp_path / "p", "", "f(1) == 256", generates)
    write(source / "text.in", SHIFTS)
    found = finding(red_run(tmp_path, source, *GCC).directory)
    assert (found["kind"], found["file"]) == ("undefined-behaviour", "build/later.cpp")
