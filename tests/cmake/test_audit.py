import pytest

from support import project, run, wrapper

THREE = "add_executable(a a.cpp)\nadd_executable(b a.cpp)\nadd_executable(c a.cpp)\n"


def audited(tmp_path, body, *arguments):
    source = project(tmp_path / "source", body, a="int main() {}\n")
    return run(tmp_path, "--source", source, "--build-only", *arguments)


@pytest.mark.parametrize(
    ("body", "arguments", "reason"),
    [
        ("set(CMAKE_CXX_STANDARD 14)", ["--std", 20], "with C++14, not C++20"),
        (
            'set(MY_CPP_STANDARD 14 CACHE STRING "")\nset(CMAKE_CXX_STANDARD ${MY_CPP_STANDARD})',
            ["--std", 20],
            'std_variable = "MY_CPP_STANDARD"',
        ),
        ("unset(CMAKE_CXX_STANDARD CACHE)", ["--std", 23], "not C++23"),
        ('set(CMAKE_CXX_FLAGS "")', ["--axis", "sanitizer=address"], "with no sanitizer"),
    ],
)
def test_a_build_that_is_not_what_the_id_says_is_a_mismatch(tmp_path, body, arguments, reason):
    result = audited(tmp_path, f"{body}\n{THREE}", *arguments)
    assert (result.code, result.cell["status"]) == (1, "mismatch")
    assert reason in result.cell["reason"]


def test_another_compiler_is_a_mismatch(tmp_path, gcc):
    other = wrapper(tmp_path / "other++", gcc["cxx"])
    result = audited(tmp_path, THREE, "-D", f"CMAKE_CXX_COMPILER={other}")
    assert result.cell["status"] == "mismatch"
    assert str(other) in result.cell["reason"]


def test_a_pinned_minority_is_a_note(tmp_path):
    result = audited(
        tmp_path, f"{THREE}set_property(TARGET c PROPERTY CXX_STANDARD 14)", "--std", 20
    )
    assert (result.code, result.cell["status"]) == (0, "built")
    assert "1 of 3 sources are compiled with C++14, not C++20 (in c)" in result.cell["notes"]


def test_a_cuda_cell_without_any_cuda_is_a_mismatch(tmp_path):
    result = audited(tmp_path, THREE, "--compiler", "clang19", "--backend", "cuda-sm90")
    assert result.cell["status"] == "mismatch"
    assert "no CUDA source" in result.cell["reason"]


@pytest.mark.parametrize("heeded", [True, False])
def test_settings_without_effect_are_noted(tmp_path, matrix_file, heeded):
    first = "set(seen ${MY_SWITCH})" if heeded else "set(CMAKE_CXX_FLAGS -Wall)"
    source = project(tmp_path / "source", f"{first}\n{THREE}", a="int main() {}\n")
    rules = "[axes]\nblas = 'mkl'\n[[override]]\nflags = ['-DA=b c']\ndefines = { MY_SWITCH = 1 }\n"
    rules += "when = { blas = 'mkl' }" if heeded else ""
    cell = run(tmp_path, matrix_file(rules, source), "--build-only").cell
    assert cell["status"] == "built"
    notes = " ".join(cell["notes"])
    for note in ["without the matrix's '-DA=b c'", "not read MY_SWITCH", "blas changes nothing"]:
        assert (note in notes) != heeded


def test_an_installed_compiler_says_why_it_may_miss_a_library(tmp_path, clang):
    if "toolchains" not in clang["cxx"]:
        pytest.skip("the host has its own clang 19")
    result = audited(tmp_path, "find_package(Absent REQUIRED)", "--compiler", "clang19")
    assert result.cell["status"] == "configure-failed"
    assert "cannot use the libraries under /usr" in result.output
