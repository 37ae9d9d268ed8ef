"""Windows programs, built on this host by real compilers, and run under a real Wine."""

import pytest

from harness.toolchains.deps import wine
from harness.toolchains.host import PlanningHost
from support import FIXTURES, planned, run, script, wrapper

pytestmark = pytest.mark.slow
YEARS = {14: 2014, 17: 2017, 20: 2020, 23: 2023}
RULES = "".join(
    f"[[override]]\nwhen = {{ std = {std} }}\nflags = '-DYEAR={year}'\n"
    for std, year in YEARS.items()
)


@pytest.fixture(autouse=True)
def _wine():
    if not wine.find_wine(PlanningHost(offline=True)):
        pytest.skip("Wine is not installed")


@pytest.mark.parametrize("compiler", ["mingw", "mingw14"])
def test_every_case_gets_its_verdict_though_there_is_no_stream(tmp_path, compiler):
    source = ("--source", FIXTURES / "portable")
    result = run(tmp_path, *source, "--compiler", compiler, "--timeout", 5)
    assert result.cell["toolchain"]["compiler"] == "mingw"
    assert result.verdicts == {
        ("discovered", "Runtime.HasThreadsAndExceptions"): "passed",
        ("discovered", "DISABLED_Runtime.Leaves"): "disabled",
        ("leaves", None): "crashed",
        ("by_path", None): "passed",
        ("must_fail", None): "crashed",
        ("rough", "Rough.Passes"): "passed",
        ("rough", "Rough.Fails"): "failed",
        ("rough", "Rough.Crashes"): "crashed",
        ("rough", "Rough.Skips"): "skipped",
        ("rough", "Rough.Exits"): "crashed",
        ("rough", "Rough.Hangs"): "timed-out",
        ("rough", "Rough.PassesAfterwards"): "passed",
    }, result.output
    assert result.tests["rough", "Rough.Fails"]["output"].startswith("said before failing\n")
    assert result.tests["must_fail", None]["message"] == "access violation (0xC0000005)"


def test_without_wine_a_cell_is_built_and_its_cases_are_not_run(tmp_path):
    absent = script(tmp_path / "wine", "exit 1")
    source = ("--source", FIXTURES / "portable")
    result = run(tmp_path, *source, "--compiler", "mingw", WINELOADER=absent)
    assert (result.code, result.cell["status"]) == (0, "built"), result.output
    assert {(t["verdict"], t["cause"]) for t in result.tests.values()} == {("not-run", "no-device")}
    assert "each needs Wine" in result.cell["reason"]


def test_clang_cl_builds_header_free_code_in_every_standard(tmp_path, matrix_file):
    options = "{ lto = true, fast_math = true, warnings_as_errors = true, vector_isa = 'avx' }"
    axes = f"[axes]\ncompiler = 'clang-cl19'\nstd = {[11, *YEARS]}\n"
    matrix = matrix_file(f"{axes}{RULES}[[override]]\noptions = {options}", FIXTURES / "bare")
    result = run(tmp_path, matrix)
    statuses = [cell["status"] for cell in result.cells.values()]
    assert statuses == ["excluded", *["passed"] * 4], result.output
    commands = (tmp_path / "work/clang-cl19-cxx20-cpu/build/build.ninja").read_text()
    for flag in ("/EHsc", "/permissive-", "/Zc:__cplusplus", "/fp:fast", "/arch:AVX", "-WX"):
        assert flag in commands

    result = run(tmp_path, matrix, "--std", 20, "-D", "CMAKE_CXX_FLAGS=-DWITH_HEADER")
    assert result.cell["status"] == "unavailable"
    assert "no Windows SDK" in result.cell["reason"]


def test_cmake_and_the_audit_agree_on_msvcs_flags(tmp_path, matrix_file):
    """cl is a stand-in: clang-cl without its own name, which CMake then takes for MSVC."""
    real = run(
        tmp_path, matrix_file(RULES, FIXTURES / "bare"), "--compiler", "clang-cl19", "--std", 20
    )
    clang_cl = real.cell["toolchain"]["cxx"]
    cache = (tmp_path / "work" / real.cell["id"] / "build/CMakeCache.txt").read_text().splitlines()
    kept = ("CMAKE_LINKER:", "CMAKE_AR:", "CMAKE_CXX_STANDARD_LIBRARIES:", "CMAKE_TRY_COMPILE_TAR")
    defines = [
        f"-D{line.split(':')[0]}={line.split('=')[1]}" for line in cache if line.startswith(kept)
    ]
    defines += ["-DCMAKE_EXE_LINKER_FLAGS=/nodefaultlib /manifest:no"]
    flags = ("-U__clang__", "-fms-compatibility-version=19.44.35207", "/GS-", "-Wno-everything")
    cl = wrapper(tmp_path / "bin/cl", clang_cl, *flags)
    assert planned("--source", FIXTURES / "bare", "--compiler", cl).keys() == {
        "msvc-cxxdefault-cpu"
    }

    options = "[[override]]\noptions = { lto = true, warnings_as_errors = true }"
    matrix = matrix_file(RULES + options, FIXTURES / "bare")
    result = run(tmp_path, matrix, "--compiler", cl, "--std", 14, "--std", 20, *defines)
    assert [cell["status"] for cell in result.cells.values()] == ["passed"] * 2, result.output
    assert "identification is MSVC 19.44" in result.log("configure", "msvc-cxx20-cpu")

    result = run(
        tmp_path, matrix, "--compiler", cl, "--std", 20, "-DCMAKE_CXX_STANDARD=23", *defines
    )
    assert result.cell["status"] == "mismatch"
    assert "compiled with C++23, not C++20" in result.cell["reason"]
