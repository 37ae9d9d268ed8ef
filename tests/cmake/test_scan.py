"""The rules of inference, on CMake text alone."""

import pytest

from harness import load_matrix
from harness.cmake.analysis import inference
from harness.cmake.analysis.parser import parse_cmake_commands
from harness.cmake.analysis.scan import scan_cmake_project
from support import write

TESTS = "\n  add_subdirectory(tests)\nendif()\n"


def surveyed(tmp_path, text, **others):
    write(tmp_path / "CMakeLists.txt", f"project(Lib)\nadd_library(lib a.cpp)\n{text}")
    for directory, inner in others.items():
        write(tmp_path / directory / "CMakeLists.txt", inner)
    return scan_cmake_project(tmp_path)


def inferred(*arguments, **others):
    found = inference.infer_for_project(surveyed(*arguments, **others))
    return {each.name or each.key: each.value for each in found}


def test_comments_quotes_and_brackets_are_read_as_cmake_does():
    text = '#[[ no(a) ]]\nSET (A "b ) # c" [=[d]]e]=] -Df="g h") # no(b)\nif((A) OR B)\nbroken('
    assert list(parse_cmake_commands(text)) == [
        ("set", ("A", "b ) # c", "d]]e", '-Df="g h"')),
        ("if", ("A", "OR", "B")),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"if(BUILD_TEST){TESTS}", {"BUILD_TEST": "ON"}),
        (f"if(BUILD_TESTING){TESTS}", {"BUILD_TESTING": "ON"}),
        (f"include(CTest)\nif(BUILD_TESTING){TESTS}", {}),
        (
            f'option(ACME_BUILD_TESTS "" OFF)\nif(ACME_BUILD_TESTS){TESTS}',
            {"ACME_BUILD_TESTS": "ON"},
        ),
        (f'option(LIB_TEST "" ON)\nif(LIB_TEST){TESTS}', {}),
        (
            f'option(Lib_BuildTests "" ${{TOP}})\nif(Lib_BuildTests){TESTS}',
            {"Lib_BuildTests": "ON"},
        ),
        (f'option(LIB_NO_TESTS "" ON)\nif(NOT LIB_NO_TESTS){TESTS}', {"LIB_NO_TESTS": "OFF"}),
        ("if(NOT WITH_UNIT_TESTS)\nreturn()\nendif()", {"WITH_UNIT_TESTS": "ON"}),
        (
            "string(TOUPPER ${PROJECT_NAME} N)\noption(${N}_TESTS x)\nif(${N}_TESTS)" + TESTS,
            {"LIB_TESTS": "ON"},
        ),
        (
            f'option(LIB_DEVELOPER_MODE "")\nif(LIB_DEVELOPER_MODE)\ninclude(CTest)\n'
            f"if(BUILD_TESTING){TESTS}endif()",
            {"LIB_DEVELOPER_MODE": "ON"},
        ),
        (f'option(LIB_FUZZ_TESTS "")\nif(LIB_FUZZ_TESTS){TESTS}', {}),
        (f'option(LIB_BUILD_CUDA_TESTS "")\nif(LIB_BUILD_CUDA_TESTS){TESTS}', {}),
        (
            f'option(USE_SYSTEM_GTEST "")\nif(USE_SYSTEM_GTEST)\nendif()\nif(TARGET a_test){TESTS}',
            {},
        ),
        (f'option(ONLINE_TESTS "")\nif(ONLINE_TESTS){TESTS}', {}),
        (f'option(LIB_PYTHON_BUILD_TESTS "")\nif(LIB_PYTHON_BUILD_TESTS){TESTS}', {}),
        (f'option(LB_TESTS "")\nif(LB_TESTS){TESTS}', {"LB_TESTS": "ON"}),
        (
            'option(DEV_MODE "")\ncmake_dependent_option(LIB_TESTS "" ON "DEV_MODE;UNIX" OFF)\n'
            f"if(LIB_TESTS){TESTS}",
            {"DEV_MODE": "ON"},
        ),
        (
            'option(DEV_MODE "")\nif(NOT DEV_MODE)\nreturn()\nendif()\nadd_subdirectory(tests)',
            {"DEV_MODE": "ON"},
        ),
        (f"file(GLOB LIB_TESTS *.cpp)\nif(LIB_TESTS){TESTS}", {}),
        (f"# if(BUILD_TESTS)\nif(UNIX){TESTS}", {}),
    ],
)
def test_the_switch_for_tests(tmp_path, text, expected):
    assert inferred(tmp_path, text) == expected


@pytest.mark.parametrize("directory", ["third_party/other", "libs/other"])
def test_a_vendored_switch_stays_off(tmp_path, directory):
    theirs = f'project(other)\noption(OTHER_BUILD_TESTS "")\nif(OTHER_BUILD_TESTS){TESTS}'
    write(tmp_path / "libs/other/LICENSE", "")
    ours = f"add_subdirectory({directory})\nif(OTHER_BUILD_TESTS)\nendif()"
    assert inferred(tmp_path, ours, **{directory: theirs}) == {}


def test_a_part_of_the_project_is_not_vendored(tmp_path):
    part = f'project(Lib_core)\noption(CORE_BUILD_TESTS "")\nif(CORE_BUILD_TESTS){TESTS}'
    ours = "foreach(each core)\nadd_subdirectory(${each})\nendforeach()"
    assert inferred(tmp_path, ours, core=part) == {"CORE_BUILD_TESTS": "ON"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('set(LEVEL 14 CACHE STRING "")\nset(CMAKE_CXX_STANDARD ${LEVEL})', "LEVEL"),
        ("if(NOT V)\nset(V 14)\nendif()\ntarget_compile_features(lib PUBLIC cxx_std_${V})", "V"),
        ('set(A 14 CACHE STRING "")\nset(b ${A})\nadd_compile_options(-std=c++${b})', "A"),
        ("set_target_properties(lib PROPERTIES CXX_STANDARD ${LIB_CXX_STD})", "LIB_CXX_STD"),
        ("set(FIXED 14)\nset(CMAKE_CXX_STANDARD ${FIXED})", None),
        (
            "function(f v)\nset_property(TARGET t PROPERTY CXX_STANDARD ${v})\nendfunction()",
            None,
        ),
        (
            'set(A_CUDA_STD 17 CACHE STRING "")\nadd_compile_options(-std=c++${A_CUDA_STD})',
            None,
        ),
    ],
)
def test_the_variable_for_the_standard(tmp_path, text, expected):
    assert inferred(tmp_path, text).get("std_variable") == expected


@pytest.mark.parametrize(
    ("text", "backend", "expected"),
    [
        ("find_package(Torch)", "cuda-sm80+sm90a+ptx", {"TORCH_CUDA_ARCH_LIST": "8.0;9.0a+PTX"}),
        ("find_package(Torch)", "hip-gfx942", {"PYTORCH_ROCM_ARCH": "gfx942"}),
        ("find_package(Torch)", "cpu", {}),
        (
            'set(GPUS 70 CACHE STRING "")\nset(CMAKE_CUDA_ARCHITECTURES ${GPUS})',
            "cuda-sm90",
            {"GPUS": "90"},
        ),
        (
            'set(LIB_CUDA_ARCH "7.0 7.5" CACHE STRING "")',
            "cuda-sm80+sm100",
            {"LIB_CUDA_ARCH": "8.0 10.0"},
        ),
        (
            "foreach(a IN LISTS SMS)\nadd_compile_options(-code=sm_${a})\nendforeach()\n"
            'set(SMS "" CACHE STRING "")',
            "cuda-sm90",
            {"SMS": "90"},
        ),
    ],
)
def test_the_variable_for_architectures(tmp_path, text, backend, expected):
    found = surveyed(tmp_path, text)
    (cell,) = load_matrix(source=tmp_path, axes={"backend": [backend]}).cells
    assert {each.name: each.value for each in inference.infer_for_backend(found, cell)} == expected


@pytest.mark.parametrize(
    ("version", "old"), [("2.8.12", True), ("3.1...3.20", False), ("3.10", False)]
)
def test_an_old_minimum_in_a_nested_file(tmp_path, version, old):
    write(tmp_path / "cmake/Old.cmake", f"cmake_policy(VERSION {version})")
    text = "list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)\ninclude(Old)"
    assert ("CMAKE_POLICY_VERSION_MINIMUM" in inferred(tmp_path, text)) == old
