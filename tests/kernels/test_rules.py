"""The rules by which names, strings and line numbers are no change, without a compiler."""

import pytest

from harness.compare.kernels.diff import unified_diff
from harness.compare.kernels.line_numbers import SourceTexts, differ_only_in_lines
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


MACROS = "#define AT __LINE__\n#define LOG(x) print(x, \\\n AT)\n"


def only_lines(old, new, instruction="MOV R0, {:#x}", numbers=(4, 5)):
    texts = (SourceTexts([(MACROS + each).encode()]) for each in (old, new))
    return differ_only_in_lines(*map(instruction.format, numbers), *texts)


def test_a_number_is_a_line_only_if_a_use_of_it_has_moved():
    assert only_lines("LOG(a);", "\nLOG(a);")
    assert only_lines("LOG(a);", "/* A\n*/ LOG(a);", 'MOV R0, c[0x4][&"at line {}"]')
    assert not only_lines("LOG(a);", "LOG(a);")
    assert not only_lines("LOG(a);", "\nLOG(b);")
    assert not only_lines("f(a);", "\nf(a);")
    assert not only_lines("// LOG(a);", "\n// LOG(a);")
    assert not only_lines("LOG(a);", "\nLOG(a);", numbers=(4, 6))
    assert not only_lines("LOG(a);", "\nLOG(a);", "LDG R0, [R2+{:#x}]")
    assert not only_lines("LOG(a);\nx = 4;", "\nLOG(a);\nx = 5;")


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
