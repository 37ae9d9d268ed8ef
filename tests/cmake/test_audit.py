import pytest

from quick import quick_project
from support import project, run, wrapper, write

THREE = "add_executable(a a.cpp)\nadd_executable(b a.cpp)\nadd_executable(c a.cpp)\n"


def audited(tmp_path, body, *arguments):
    source = quick_project(tmp_path / "source", body, a="int main() {}\n")
    return run(tmp_path, "--source", source, "--build-only", *arguments)


@pytest.mark.parametrize(
    ("body", "arguments", "reason"),
    [
        ("set(CMAKE_CXX_STANDARD 14)", ["--std", 20], "with C++14, not C++20"),
        ("add_compile_options(-std=c++14)", ["--std", 20], "Add force_std = true under [project]"),
        ('string(APPEND CMAKE_CXX_COMPILE_OBJECT " -std=c++11")', ["--std", 20], "with C++11"),
        (
            'set(A_CPP_STD 14 CACHE STRING "")\nset(B_CPP_STD 14 CACHE STRING "")\n'
            "set(CMAKE_CXX_STANDARD ${A_CPP_STD})\nadd_compile_options(-std=c++${B_CPP_STD})",
            ["--std", 20],
            'Add std_variable = "B_CPP_STD" under [project]',
        ),
        ("add_compile_options(-ansi)", ["--std", 20], "with C++98, not C++20"),
        ("unset(CMAKE_CXX_STANDARD CACHE)", ["--std", 23], "not C++23"),
        (
            'set(CMAKE_CXX_FLAGS "")',
            ["--compiler", "clang19", "--axis", "stdlib=libc++"],
            "with libstdc++, not libc++",
        ),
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


@pytest.mark.parametrize(
    ("generator", "release", "text", "outcome"),
    [
        ("Ninja", "13", "#include <cuda_runtime_api.h>", "mismatch"),
        ("Makefiles", "default", "#include <cuda_runtime_api.h>", "noted"),
        ("Ninja", "13", "", "built"),
    ],
)
def test_a_cuda_cell_that_reads_the_headers_of_another_release_says_so(
    tmp_path, matrix_file, generator, release, text, outcome
):
    old = write(tmp_path / "old cuda/cuda_runtime_api.h", "#define CUDART_VERSION 11080\n").parent
    lists = f'find_package(CUDAToolkit)\ninclude_directories("{old}")\nadd_library(a OBJECT a.cpp)'
    source = project(tmp_path / "source", lists, a=text)
    axes = "backend = 'cuda-sm90'" + f"\ncuda = '{release}'" * (release != "default")
    rules = f"[axes]\n{axes}\n[[override]]\ngenerator = '{generator}'"
    cell = run(tmp_path, matrix_file(rules, source), "--build-only").cell
    said = " ".join([cell["reason"], *cell["notes"]])
    assert cell["status"] == ("mismatch" if outcome == "mismatch" else "built")
    assert (f"the headers of CUDA 11.8 in {old}," in said) is (outcome != "built")


@pytest.mark.parametrize("heeded", [True, False])
def test_settings_without_effect_are_noted(tmp_path, matrix_file, heeded):
    first = "set(seen ${MY_SWITCH})" if heeded else "set(CMAKE_CXX_FLAGS -Wall)"
    source = quick_project(tmp_path / "source", f"{first}\n{THREE}", a="int main() {}\n")
    rules = "[axes]\nblas = 'mkl'\n[[override]]\nflags = ['-DA=b c']\ndefines = { MY_SWITCH = 1 }\n"
    rules += "when = { blas = 'mkl' }" if heeded else ""
    cell = run(tmp_path, matrix_file(rules, source), "--build-only").cell
    assert cell["status"] == "built"
    notes = " ".join(cell["notes"])
    for note in ["without the matrix's '-DA=b c'", "not read MY_SWITCH", "blas changes nothing"]:
        assert (note in notes) != heeded


def test_one_directory_with_another_compiler_is_a_mismatch(tmp_path, gcc):
    other = wrapper(tmp_path / "other++", gcc["cxx"])
    inner = f"set(CMAKE_CXX_COMPILER {other})\nadd_executable(d ../a.cpp)"
    write(tmp_path / "source/inner/CMakeLists.txt", inner)
    cell = audited(tmp_path, f"{THREE}add_subdirectory(inner)").cell
    assert cell["status"] == "mismatch"
    assert f"a.cpp in d is compiled with {other}" in cell["reason"]


def test_vendored_sources_do_not_count(tmp_path):
    vendored = f"set(CMAKE_CXX_STANDARD 11)\n{THREE}"
    write(tmp_path / "source/libs/old/CMakeLists.txt", f"project(old CXX)\n{vendored}")
    write(tmp_path / "source/libs/old/a.cpp", "int main() {}")
    arguments = "add_executable(d a.cpp)\nadd_subdirectory(libs/old)", "--std", 20
    assert audited(tmp_path, *arguments).cell["status"] == "mismatch"
    write(tmp_path / "source/libs/old/LICENSE", "")
    cell = audited(tmp_path, *arguments).cell
    assert (cell["status"], cell["notes"]) == ("built", [])


def test_c_sources_need_the_sanitizer_too(tmp_path):
    write(tmp_path / "source/c.c", "")
    body = 'enable_language(C)\nset(CMAKE_C_FLAGS "")\nadd_library(a a.cpp c.c)\nadd_library(b c.c)'
    cell = audited(tmp_path, body, "--axis", "sanitizer=address").cell
    assert "2 of 2 sources are compiled with no sanitizer" in cell["reason"]


def test_an_instrumented_test_does_not_vouch_for_its_library(tmp_path):
    flags = write(tmp_path / "flags", "-fno-sanitize=all")
    body = f"{THREE}add_library(faker a.cpp)\ntarget_compile_options(faker PRIVATE @{flags})"
    body += "\nadd_library(test_support a.cpp)\nadd_library(mocks a.cpp)"
    cell = audited(tmp_path, body, "--axis", "sanitizer=address").cell
    assert cell["status"] == "mismatch"
    assert cell["reason"].startswith("1 of 1 sources are compiled with no sanitizer")


def test_c_sources_need_the_cells_compiler_and_options(tmp_path, matrix_file, gcc):
    write(tmp_path / "source/c.c", "")
    other = wrapper(tmp_path / "othercc", gcc["cc"])
    body = f"enable_language(C)\nadd_library(lib c.c)\n{THREE}"
    cell = audited(tmp_path, f"set(CMAKE_C_COMPILER {other})\n{body}").cell
    assert f"c.c in lib is compiled with {other}" in cell["reason"]
    source = quick_project(tmp_path / "source", f'{body}set(CMAKE_C_FLAGS "")')
    cell = run(tmp_path, matrix_file("[[override]]\noptions = { fast_math = true }", source)).cell
    assert (cell["status"], "with no -ffast-math" in cell["reason"]) == ("mismatch", True)


@pytest.mark.parametrize("named", [True, False])
def test_another_config_than_the_one_that_is_named_is_a_mismatch(tmp_path, named):
    flags = ["--axis", "config=Debug"] * named
    cell = audited(tmp_path, f"set(CMAKE_BUILD_TYPE MinSizeRel)\n{THREE}", *flags).cell
    assert cell["status"] == ("mismatch" if named else "built")
    assert "built as MinSizeRel, not " in (cell["reason"] if named else cell["notes"][0])


def test_a_directory_that_sets_another_config_is_a_mismatch(tmp_path):
    inner = "set(CMAKE_BUILD_TYPE Release)\nadd_executable(d ../a.cpp)"
    write(tmp_path / "source/inner/CMakeLists.txt", inner)
    cell = audited(tmp_path, "add_subdirectory(inner)", "--axis", "config=Debug").cell
    assert "with config Release, not config Debug" in cell["reason"]


@pytest.mark.parametrize(
    ("axis", "reason"), [("sanitizer=address", "no sanitizer"), ("config=Debug", "no config")]
)
def test_a_nested_library_of_the_projects_own_is_audited(tmp_path, axis, reason):
    quick_project(tmp_path / "source/inner", "add_library(core a.cpp)", a="")
    body = "include(ExternalProject)\n"
    body += 'ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner INSTALL_COMMAND "")\n'
    cell = audited(tmp_path, f"{body}add_executable(a a.cpp)", "--axis", axis).cell
    assert (cell["status"], reason in cell["reason"]) == ("mismatch", True)


def test_a_project_that_builds_only_through_external_projects_is_audited_there(tmp_path):
    body = """
        include(ExternalProject)
        ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner BINARY_DIR inner
          INSTALL_COMMAND "" CMAKE_ARGS -DCMAKE_CXX_STANDARD=17)
        add_test(NAME t COMMAND ${CMAKE_BINARY_DIR}/inner/a)
    """
    source = quick_project(tmp_path / "source", body)
    for code, status in ((0, "passed"), (1, "failed")):
        quick_project(
            source / "inner", "add_executable(a a.cpp)", a=f"int main() {{ return {code}; }}"
        )
        assert run(tmp_path, "--source", source, "--std", 17).cell["status"] == status
    cell = run(tmp_path, "--source", source, "--std", 20).cell
    assert cell["status"] == "mismatch"
    assert "on to its nested builds" in cell["reason"]


@pytest.mark.parametrize(
    "overwrite",
    [
        "set(CMAKE_CXX_STANDARD 11)",
        "add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-std=c++14>)",
        "add_library(i INTERFACE)\nlink_libraries(i)\n"
        "target_compile_options(i INTERFACE -std=c++11)",
        "set_source_files_properties(a.cpp PROPERTIES COMPILE_FLAGS -std=gnu++14)",
    ],
)
def test_force_std_overrules_the_project(tmp_path, matrix_file, overwrite):
    main = "static_assert(__cplusplus == 202002); int main() {}"
    source = quick_project(tmp_path / "source", f"{overwrite}\nadd_executable(a a.cpp)", a=main)
    result = run(tmp_path, matrix_file("force_std = true", source), "--std", 20, "--build-only")
    assert (result.code, result.cell["status"]) == (0, "built"), result.output


@pytest.mark.parametrize("with_nvcc", [True, False])
def test_a_cpu_cell_of_a_cuda_project_is_told_to_change_its_backend(tmp_path, with_nvcc):
    write(tmp_path / "source/k.cu", "__global__ void k() {}")
    flags = [] if with_nvcc else ["-D", "CMAKE_CUDA_COMPILER=/no/nvcc"]
    flags += ["--backend", "cpu"]
    cell = audited(tmp_path, "enable_language(CUDA)\nadd_library(k k.cu)", *flags).cell
    assert cell["status"] == "mismatch"
    assert 'backend = "cuda-sm90"' in cell["reason"]


def test_what_vanishes_between_cells_is_reported(tmp_path):
    body = """
        find_package(GTest REQUIRED)
        add_compile_options(-O0)
        add_executable(t t.cpp)
        target_link_libraries(t GTest::gtest_main)
        if(CMAKE_CXX_STANDARD EQUAL 20)
          add_library(ranges r.cpp)
          add_test(NAME script COMMAND true)
        endif()
    """
    cases = (
        "#include <gtest/gtest.h>\nTEST(A, Old) {}\n#if __cpp_concepts\nTEST(A, New) {}\n#endif\n"
    )
    source = project(tmp_path / "source", body, t=cases, r="")
    result = run(tmp_path, "--source", source, "--std", 17, "--std", 20)
    assert [cell["notes"] for cell in result.cells.values()] == [
        [
            "it lacks 1 target that host-cxx20-cpu has: ranges",
            "it lacks 1 test that host-cxx20-cpu has: script",
            "it lacks 1 case that host-cxx20-cpu has: t A.New",
        ],
        [],
    ]
    assert result.code == 0
    assert "t A.New" in result.output
