"""What a matrix says once, each real compiler does."""

import platform

import pytest

import wine
from harness.matrix.config.normalize import VECTOR_ISAS
from harness.matrix.rules import CellRules
from harness.matrix.selectors import written_facts
from harness.toolchains import cpu_features
from harness.toolchains.compilers.flag_syntax import flag_is_in_effect
from harness.toolchains.host import PlanningHost
from harness.toolchains.tables import TABLES
from support import FIXTURES, harness, planned, project, run, wrapper

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the ISAs are x86's")
ALL = (
    "{ warnings_as_errors = true, lto = true, openmp = true, fast_math = true, vector_isa = 'avx' }"
)
PROJECT = """
add_library(half STATIC half.cpp)
add_executable(check check.cpp)
target_link_libraries(check half)
add_test(NAME check COMMAND check)
"""
CHECK = """
#if !defined(_OPENMP) || !defined(__FAST_MATH__) || !defined(__AVX__) || defined(__AVX2__)
#error an option is missing
#endif
int half(int);
int main() {
  int threads = 0;
#pragma omp parallel num_threads(4) reduction(+ : threads)
  threads += 1;
  return half(threads) - 2;
}
"""


needs_wine = pytest.mark.skipif(not wine.is_here(), reason="needs Wine on x86-64 Linux")


def small(tmp_path, body=PROJECT, half="int half(int n) { return n / 2; }"):
    return project(tmp_path / "project", body, check=CHECK, half=half)


@on_x86
@pytest.mark.parametrize(
    "compiler",
    [
        "gcc",
        "clang19",
        *(pytest.param(c, marks=pytest.mark.slow) for c in ("gcc14", "clang17", "icx")),
        pytest.param("mingw14", marks=[pytest.mark.slow, needs_wine]),
    ],
)
def test_every_option_takes_effect(tmp_path, matrix_file, compiler):
    matrix = matrix_file(f"[[override]]\noptions = {ALL}", small(tmp_path))
    result = run(tmp_path, matrix, "--compiler", compiler)
    assert result.cell["status"] == "passed", result.output
    (half,) = tmp_path.glob("work/*/build/CMakeFiles/half.dir/half.cpp.o*")
    assert half.read_bytes().startswith(b"BC") or b".gnu.lto_" in half.read_bytes()

    small(tmp_path, half="#warning soon\nint half(int n) { return n / 2; }")
    assert run(tmp_path, matrix, "--compiler", compiler).cell["status"] == "build-failed"


@on_x86
def test_a_project_that_drops_an_option_is_a_mismatch(tmp_path, matrix_file):
    source = small(tmp_path, f"set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)\n{PROJECT}")
    result = run(tmp_path, matrix_file(f"[[override]]\noptions = {ALL}", source))
    assert result.cell["status"] == "mismatch"
    assert "compiled with no -flto" in result.cell["reason"]


@pytest.mark.parametrize(
    ("flag", "others", "stands"),
    [
        ("-flto", "-flto=auto", True),
        ("-flto", "-flto=auto -fno-lto", False),
        ("-mavx2", "-mno-avx2 -mavx2", True),
        ("-mavx", "-mavx2", False),
        ("-Werror", "-Werror -Wno-error=unused", True),
        ("-Werror", "-Werror=unused", False),
        ("-Werror", "-Werror -Wno-error", False),
        ("-fp-model=fast=2", "-fp-model=fast=2 -fp-model=precise", False),
        ("/arch:AVX2", "/arch:AVX -arch:AVX2", True),
        ("/GL", "/GL /GL-", False),
    ],
)
def test_the_last_word_on_an_option_counts(flag, others, stands):
    assert flag_is_in_effect(flag, f"c++ {others} -c a.cpp") is stands


def test_a_later_rule_takes_an_option_back(load):
    later = "options = { lto = false, vector_isa = 'none' }"
    matrix = load(f"[[override]]\noptions = {ALL}\n[[override]]\n{later}")
    options = CellRules(matrix).given(written_facts(matrix.cells[0])).settings.options
    assert (options.lto, options.vector_isa, options.openmp) == (False, "", True)


@on_x86
def test_an_isa_that_the_processor_lacks_is_built_and_not_run(tmp_path, matrix_file):
    host = PlanningHost(offline=True)
    lacking = [
        n
        for n in ("amx", "avx512")
        if not cpu_features.host_supports(TABLES["vector_isas"][n], host)
    ]
    if not lacking:
        pytest.skip("this processor has every vector ISA")
    rule = f"[[override]]\noptions.vector_isa = '{lacking[0]}'"
    matrix = matrix_file(rule, FIXTURES / "portable")
    result = run(tmp_path, matrix, "--axis", "config=Debug", "--strict")
    assert (result.code, result.cell["status"]) == (3, "built"), result.output
    assert result.tests["rough", "Rough.Crashes"]["cause"] == "no-device"
    assert "passed" not in result.verdicts.values()
    assert f"each needs {lacking[0]}, which this processor lacks" in result.cell["reason"]


@on_x86
def test_an_isa_of_another_processor_is_unavailable(matrix_file):
    (cell,) = planned(matrix_file("[[override]]\noptions.vector_isa = 'NEON'")).values()
    assert (cell["status"], "is for aarch64" in cell["reason"]) == ("unavailable", True)


def test_a_missing_runtime_shows_in_the_plan(tmp_path, gcc):
    lacking = wrapper(tmp_path / "g++", gcc["cxx"], "-lno_such_runtime")
    source = ("--source", FIXTURES / "calc")
    (cell,) = planned(*source, "--compiler", lacking, "--axis", "sanitizer=asan").values()
    assert cell["status"] == "unavailable"
    assert "with the address sanitizer" in cell["reason"]
    assert "no_such_runtime" in cell["reason"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("{ open_mp = true }", "Did you mean 'openmp'?"),
        ("{ lto = 'thin' }", "expected true or false"),
        ("{ vector_isa = 'avx5l2' }", "Did you mean 'avx512'?"),
    ],
)
def test_a_bad_option_is_refused(matrix_file, options, error):
    done = harness("plan", matrix_file(f"[[override]]\noptions = {options}"))
    assert (done.returncode, error in done.stderr) == (2, True), done.stderr


def test_the_matrix_and_the_table_know_the_same_isas():
    assert tuple(TABLES["vector_isas"]) == VECTOR_ISAS
