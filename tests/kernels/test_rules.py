"""The rules by which names, strings and line numbers are no change, without a compiler."""

import pytest

from harness.compare.kernels.diff import unified_diff
from harness.compare.kernels.line_numbers import LineEvidence
from harness.compare.kernels.source_texts import SourceTexts
from harness.kernels.names import portable_symbol
from harness.kernels.sass.strings import without_paths
from harness.model.kernels import kernel_identity


@pytest.mark.parametrize(
    ("symbol", "portable"),
    [
        ("_ZN33_GLOBAL__N__d56d7ffa_4_a_cu_table4anonEPf", "_ZN12_GLOBAL__N_14anonEPf"),
        ("_ZN2v233_GLOBAL__N__d56d7ffa_4_a_cu_table4anonEPf", "_ZN2v212_GLOBAL__N_14anonEPf"),
        ("_ZN31_INTERNAL_c7d8d014_4_b_cu_table7callee2Ef", "_ZN9_INTERNAL7callee2Ef"),
        ("__nv_static_22__c7d8d014_4_b_cu_table__Z4statPf", "_Z4statPf"),
        ("_ZL4statPf__static__0123abcd", "_ZL4statPf"),
        ("copy2_INTERNAL_fast", "copy2_INTERNAL_fast"),
    ],
)
def test_a_symbol_loses_what_names_its_file(symbol, portable):
    assert portable_symbol(symbol) == portable


def test_a_kernel_is_the_same_whatever_counts_its_lambda_or_versions_its_library():
    old = "lib::LIB_200802_SM_900::run<f()::{lambda()#1}, std::__3::plus, 4>()"
    assert kernel_identity(old) == "lib::run<f()::{lambda()}, std::plus, 4>()"


def test_a_string_loses_its_paths_and_nothing_else():
    text = "/w/my code/a.cu:12: see ../b.cuh, not 3.cups %d.\n"
    assert without_paths(text, ["/w"]) == "<file>: see <file>, not 3.cups %d.\n"


def test_a_word_is_a_path_only_if_the_compiler_wrote_it():
    code = b'#include "in.h"\n#include "k.cuh"\nf("in.h = %d, /etc/x.h");'
    sources = SourceTexts({"src/in.h": b"", "src/k.cuh": b"", "a.cu": code})
    text = "in.h = %d, /etc/x.h, out.h, src/k.cuh:3, k.cuh, /usr/y.h"
    kept = "in.h = %d, /etc/x.h, out.h, <file>, <file>, <file>"
    assert without_paths(text, [], sources.is_compilers_path) == kept


MACROS = "#define AT __LINE__\n#define LOG(x) print(x, \\\n AT)\n"
KERNEL = "void k(P* p) { LOG(a); }"


def only_lines(old, new=None, instruction="MOV R0, {:#x}", numbers=(4, 5), name="k(P*)"):
    """Say whether the constants are lines. By default, the new source is one line further down."""
    texts = (SourceTexts({"k.cu": (MACROS + each).encode()}) for each in (old, new or f"\n{old}"))
    return LineEvidence(*texts).explains(*map(instruction.format, numbers), name, name)


def test_a_number_is_a_line_only_if_a_use_of_it_has_moved():
    assert only_lines(KERNEL)
    assert only_lines(KERNEL, name="_Z1kP1P")
    assert only_lines(KERNEL, numbers=(-4, -5))
    assert only_lines(KERNEL, numbers=(2**32 - 4, 2**32 - 5))
    assert only_lines(KERNEL, f"/* A\n*/ {KERNEL}", 'MOV R0, c[0x4][&"at line {}"]')
    assert only_lines(KERNEL, f"void other() {{}}\n{KERNEL}")
    assert not only_lines(KERNEL, KERNEL)
    assert not only_lines(KERNEL, "\nvoid k(P* p) { LOG(b); }")
    assert not only_lines("void k(P* p) { f(a); }")
    assert not only_lines("void k(P* p) { /* LOG(a); */ }")
    assert not only_lines(KERNEL, numbers=(4, 6))
    assert not only_lines(KERNEL, numbers=(4, -5))
    assert not only_lines(KERNEL, None, "LDG R0, [R2+{:#x}]")
    assert not only_lines(f"{KERNEL}\nint x = 1, a = 4;", f"\n{KERNEL}\nint x = 1, a = 5;")


def test_a_line_has_to_be_of_the_kernels_own_code_which_is_unchanged():
    assert not only_lines("void k(P* p) {} void host(P* p) { k<<<1, 1>>>(p); LOG(a); }")
    assert not only_lines("namespace n { void k(P* p) {} void host() { LOG(a); } }")
    assert not only_lines(
        f"struct P {{ int x; }}; {KERNEL}", f"struct P {{ int x;\nchar y; }}; {KERNEL}"
    )


@pytest.mark.parametrize(
    "source",
    [
        "namespace n { template <class T = int> T f(T) { LOG('}'); } } void k() { n::f(a); }",
        'extern "C" { void __launch_bounds__(64) k() { LOG("{"); } }',
        "struct __align__(16) P final : B { void f() { LOG(a); } }; void k(P* p) { p->f(); }",
        "P::P() : a{1}, b{2} { LOG(a); } void k(P* p) {}",
        "P operator+(const P& a, P b) { LOG(a); } void k(P* p) { *p + *p; }",
        "struct S { void f() { LOG(a); } }; using P = S; void k(P* p) {}",
        "auto f = [](int a) { LOG(a); }; void k() { f(1); }",
        "void k() { f(1); }\nvoid f(int a = g(), int n = __builtin_LINE());",
        "void k() { f(); }\nvoid f(Where at = std::source_location::current());",
        "DEFINE(k, int) { LOG(a); }",
    ],
)
def test_a_line_may_come_from_anything_that_the_kernel_reaches(source):
    assert only_lines(source)


def test_the_diff_of_a_huge_kernel_starts_at_its_first_change_and_says_that_it_is_cut():
    old = [f"MOV R{number}" for number in range(100_000)]
    new = [*old[:50_000], "NOP", *old[50_000:-1], "EXIT"]
    lines = unified_diff(old, new, "a.o", "b.o").splitlines()
    assert [line for line in lines if line[0] != " "] == [
        "--- a.o",
        "+++ b.o",
        "@@ -49998,6 +49998,7 @@",
        "+NOP",
        "... the rest of the diff is cut",
    ]
