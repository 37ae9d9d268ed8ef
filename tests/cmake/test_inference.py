"""Inference, presets and `harness init`, through real runs."""

import json
import subprocess
import sys
import tomllib

import pytest

from quick import bare_project, quick_project
from support import harness, project, run, write

SAYS_ITS_STANDARD = """
    #include <cstdlib>
    int main(int, char** argv) { return std::atoi(argv[1]) != __cplusplus / 100 % 100; }
"""
AWKWARD = """
    cmake_minimum_required(VERSION 3.1)
    project(awkward CXX)
    set(AWKWARD_DIALECT c++14 CACHE STRING "")
    add_compile_options(-std=${AWKWARD_DIALECT})
    if(BUILD_TEST)
      enable_testing()
      add_executable(hidden EXCLUDE_FROM_ALL a.cpp)
      add_test(NAME hidden COMMAND hidden ${CMAKE_CXX_STANDARD})
      add_executable(rejected EXCLUDE_FROM_ALL bad.cpp)
      add_test(NAME rejected COMMAND ${CMAKE_COMMAND} --build . --target rejected)
      set_tests_properties(rejected PROPERTIES WILL_FAIL ON)
    endif()
"""


def awkward(directory):
    write(directory / "a.cpp", SAYS_ITS_STANDARD)
    write(directory / "bad.cpp", "not C++")
    return write(directory / "CMakeLists.txt", AWKWARD).parent


def test_every_inference_is_printed_and_can_be_overridden(tmp_path):
    source = awkward(tmp_path / "source")
    result = run(tmp_path, "--source", source, "--std", 20)
    assert result.verdicts == {("hidden", None): "passed", ("rejected", None): "passed"}
    for text in [
        "inferred BUILD_TEST=ON",
        "inferred CMAKE_POLICY_VERSION_MINIMUM=3.5",
        'inferred std_variable = "AWKWARD_DIALECT"',
        'inferred targets = ["all", "hidden"]',
    ]:
        assert text in result.output
    result = run(tmp_path, "--source", source, "--std", 20, "-D", "BUILD_TEST=OFF")
    assert (result.code, result.tests) == (3, {})
    assert "inferred BUILD_TEST" not in result.output


def test_an_unregistered_gtest_binary_outside_all_is_built(tmp_path):
    body = """
        find_package(GTest REQUIRED)
        add_compile_options(-O0)
        link_libraries(GTest::gtest_main)
        add_executable(unit_tests EXCLUDE_FROM_ALL t.cpp)
        add_executable(test_benchmarks EXCLUDE_FROM_ALL bad.cpp)
    """
    source = project(
        tmp_path / "source", body, t="#include <gtest/gtest.h>\nTEST(A, B) {}", bad="?"
    )
    assert run(tmp_path, "--source", source).verdicts == {("unit_tests", "A.B"): "passed"}


def test_what_only_running_cmake_shows_is_learnt_once(tmp_path):
    body = """
        file(WRITE ${CMAKE_BINARY_DIR}/made.cmake "cmake_policy(VERSION 3.0)")
        include(${CMAKE_BINARY_DIR}/made.cmake)
        string(JOIN _ switch SMALL BUILD TESTS)
        option(${switch} "" OFF)
        if(${switch})
          add_test(NAME t COMMAND true)
        endif()
    """
    source = bare_project(tmp_path / "source", body)
    for configures in (3, 0):
        result = run(tmp_path, "--source", source)
        assert result.verdicts == {("t", None): "passed"}
        assert "inferred SMALL_BUILD_TESTS=ON" in result.output
        assert "inferred CMAKE_POLICY_VERSION_MINIMUM" in result.output
        assert result.log("configure").count("$ ") == configures


def test_the_cuda_standard_stays_the_projects_own(tmp_path):
    body = """
        if(NOT DEFINED CMAKE_CUDA_STANDARD)
          set(CMAKE_CUDA_STANDARD 17)
        endif()
        set(SMALL_GPUS 80 CACHE STRING "")
        set(CMAKE_CUDA_ARCHITECTURES ${SMALL_GPUS})
        enable_language(CUDA)
        add_library(k k.cu host.cpp)
    """
    source = quick_project(tmp_path / "source", body, host="static_assert(__cplusplus == 202002);")
    write(source / "k.cu", "static_assert(__cplusplus == 201703 && __CUDA_ARCH_LIST__ == 900);")
    axes = ["--compiler", "clang19", "--std", 20, "--backend", "cuda-sm90"]
    result = run(tmp_path, "--source", source, *axes, "--build-only")
    assert result.code == 0, result.output
    assert "inferred SMALL_GPUS=90" in result.output


def test_a_cell_starts_from_a_preset_and_its_own_values_win(tmp_path, matrix_file):
    body = """
        add_executable(a a.cpp)
        add_test(NAME std COMMAND a 20)
        add_test(NAME env COMMAND sh -c "test $FLAVOUR = ${FLAVOUR}")
        file(TOUCH ${HERE}/made)
    """
    main = f"static_assert(FROM_PRESET + FROM_AXIS == 3);\n{SAYS_ITS_STANDARD}"
    source = quick_project(tmp_path / "source", body, a=main)
    base = {
        "CMAKE_CXX_STANDARD": "14",
        "CMAKE_CXX_FLAGS": "-DFROM_PRESET=1",
        "HERE": "${sourceDir}",
    }
    presets = [
        {"name": "base", "hidden": True, "generator": "Unix Makefiles", "cacheVariables": base}
    ]
    for name in ("sweet", "sour"):
        own = {"cacheVariables": {"FLAVOUR": name}, "environment": {"FLAVOUR": name}}
        presets.append({"name": name, "inherits": "base", "binaryDir": "${sourceDir}/out", **own})
    write(source / "CMakePresets.json", json.dumps({"version": 6, "configurePresets": presets}))
    rules = """preset = "sweet"
        [axes]
        std = 20
        taste = ["plain", "sharp"]
        [[override]]
        flags = "-DFROM_AXIS=2"
        [[override]]
        when = { taste = "sharp" }
        preset = "sour"
    """
    result = run(tmp_path, matrix_file(rules, source))
    assert [cell["status"] for cell in result.cells.values()] == ["passed"] * 2, result.output
    assert "-DFLAVOUR=sour" in result.log("configure", "host-cxx20-cpu-taste_sharp")
    assert not {"out", "made"} & {path.name for path in source.iterdir()}
    done = harness("plan", matrix_file("preset = 'sweat'", source))
    assert done.returncode == 2
    assert "Did you mean 'sweet'?" in done.stderr


def test_init_writes_down_what_it_inferred(tmp_path):
    source = awkward(tmp_path / "source")
    done = harness("init", "--compiler", "gcc", cwd=source)
    assert done.returncode == 0, done.stderr
    text = (source / "matrices/default.toml").read_text()
    assert "# Inferred: it turns the tests on." in text
    assert tomllib.loads(text)["project"] == {
        "source": "..",
        "std_variable": "AWKWARD_DIALECT",
        "defines": {"BUILD_TEST": "ON", "CMAKE_POLICY_VERSION_MINIMUM": "3.5"},
    }
    nox = [sys.executable, "-m", "nox", "-s", "build-cpu", "--", "--work", "work"]
    ran = subprocess.run(nox, cwd=source, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "2 passed" in ran.stdout
    assert '# targets = ["all", "hidden"]' in text
    assert ran.stdout.count("inferred") == ran.stdout.count("inferred targets") == 1

    again = harness("init", cwd=source)
    assert (again.returncode, (source / "matrices/default.toml").read_text()) == (2, text)


def test_init_leaves_a_noxfile_alone_and_outlives_a_broken_project(tmp_path):
    source = quick_project(
        tmp_path / 'a "b"', "if(BUILD_TESTS)\nmessage(FATAL_ERROR stop)\nendif()"
    )
    noxfile = write(tmp_path / "noxfile.py", "# mine\n")
    done = harness("init", tmp_path, "--source", source, "--compiler", "gcc")
    assert (done.returncode, noxfile.read_text()) == (0, "# mine\n")
    assert "configure-failed" in done.stdout
    assert "harness.nox.sessions" in done.stdout
    assert harness("plan", cwd=tmp_path).returncode == 0


def test_vendored_tests_stay_off_even_behind_the_projects_own_switch(tmp_path):
    def tests(switch, name, command):
        return (
            f'option({switch} "")\nif({switch})\nadd_test(NAME {name} COMMAND {command})\nendif()\n'
        )

    theirs = tests("BUILD_TESTS", "a", "false") + tests("Z_BUILD_TESTS", "b", "false")
    write(tmp_path / "source/third_party/z/CMakeLists.txt", f"project(z CXX)\n{theirs}")
    body = "cmake_policy(SET CMP0077 OLD)\nadd_subdirectory(third_party/z)\n"
    # The project has a part of the same name as the vendored one.
    part = "project(z CXX)\n" + tests("BUILD_TESTS", "part", "true")
    write(tmp_path / "source/z/CMakeLists.txt", part)
    body += "add_subdirectory(z)\n"
    source = quick_project(tmp_path / "source", body + tests("BUILD_TESTS", "ours", "true"))
    result = run(tmp_path, "--source", source)
    assert result.verdicts == {("ours", None): "passed", ("part", None): "passed"}
    notes = result.cell["notes"]
    assert "inferred that third_party/z is another project, and left Z_BUILD_TESTS off" in notes
    assert any("third_party/z is another project, and turned its tests off" in n for n in notes)


@pytest.mark.parametrize(("licence", "is_ours"), [(None, True), ("ours", True), ("other", False)])
def test_a_directory_with_a_project_of_its_own_keeps_its_tests_or_is_named(
    tmp_path, licence, is_ours
):
    guarded = "if(BUILD_TESTS)\nadd_test(NAME {} COMMAND {})\nendif()\n"
    body = 'option(BUILD_TESTS "")\nadd_subdirectory(parser)\nadd_library(a a.cpp)\n'
    source = quick_project(tmp_path / "source", body + guarded.format("smoke", "true"), a="")
    write(source / "parser/CMakeLists.txt", "project(parser CXX)\n" + guarded.format("p", "false"))
    write(source / "LICENSE", "ours")
    if licence:
        write(source / "parser/LICENSE", licence)
    result = run(tmp_path, "--source", source)
    assert (result.code, ("p", None) in result.verdicts) == (int(is_ours), is_ours)
    assert ("parser is another project, and turned its tests off" in result.output) != is_ours


@pytest.mark.parametrize(
    "head", ["VERSION 2.8.12)", "VERSION 3.10)\ncmake_policy(SET CMP0046 OLD)"]
)
def test_a_project_that_needs_a_removed_policy_is_given_a_cmake_that_has_it(tmp_path, head):
    body = "project(p NONE)\nadd_custom_target(doc)\nadd_dependencies(doc no_such_target)"
    write(tmp_path / "source/CMakeLists.txt", f"cmake_minimum_required({head}\n{body}")
    arguments = ["--source", tmp_path / "source", "--build-only"]
    failed = run(tmp_path, *arguments)
    assert (failed.cell["status"], failed.output.count("--axis cmake=3.31")) == (
        "configure-failed",
        1,
    )
    assert run(tmp_path, *arguments, "--axis", "cmake=3.31").cell["status"] == "built"
