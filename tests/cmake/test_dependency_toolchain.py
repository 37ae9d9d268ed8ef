"""A dependency gets the cell's device toolchain only if its CMake files show that backend."""

from types import SimpleNamespace

import pytest

from harness import load_matrix
from harness.cmake.analysis.scan import scan_cmake_project
from harness.cmake.ninja.dependencies import dependency_build_config, dependency_defines
from harness.model.matrix import OverrideRule
from harness.toolchains.build_config import BuildConfig
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.settings import BuildSettings
from support import write


@pytest.mark.parametrize(
    ("backend", "text", "expected"),
    [
        ("hip-gfx942", "project(dep CXX HIP)", True),
        ("hip-gfx942", "find_package(hip REQUIRED)", True),
        ("hip-gfx942", 'option(DEP_USE_ROCM "" ON)', True),
        ("hip-gfx942", "target_link_libraries(dep libamdhip64.so)", True),
        ("hip-gfx942", "project(ship CXX)\nadd_library(CHIP chip.cpp procmon.cpp)", False),
        ("hip-gfx942", "# HIP is not supported.\nproject(dep CXX CUDA)", False),
        ("sycl", "project(dep CXX)\nadd_compile_options(-fsycl)", True),
        ("sycl", "find_package(IntelSYCL)", True),
        ("sycl", "project(dep CXX)", False),
        ("metal", "project(dep CXX)\nfind_library(FRAMEWORK Metal)", True),
        ("cuda-sm90", "project(dep CXX CUDA)", True),
        ("cuda-sm90", "target_link_libraries(dep libcudart.so)", True),
        ("cuda-sm90", "project(dep CXX HIP)\nfind_program(COMPILER nvcc)", False),
    ],
)
def test_a_dependency_gets_the_device_toolchain(tmp_path, backend, text, expected):
    write(tmp_path / "CMakeLists.txt", text)
    (cell,) = load_matrix(source=tmp_path, axes={"backend": [backend]}).cells
    host, device = (
        BuildSettings(env={"HOST": "1"}),
        BuildSettings(env={"DEVICE": "1"}, of_backend=True),
    )
    build_config = BuildConfig(
        cell=cell,
        compiler=None,
        std=None,
        facts=None,
        settings=OverrideRule(),
        layers=(host, device),
        preset=OverrideRule(),
    )
    env = dependency_build_config(build_config, scan_cmake_project(tmp_path)).env
    assert "HOST" in env
    assert ("DEVICE" in env) == expected


def test_a_hip_dependency_gets_the_architectures_and_not_the_projects_defines(tmp_path):
    write(tmp_path / "CMakeLists.txt", "project(dep CXX HIP)")
    (cell,) = load_matrix(source=tmp_path, axes={"backend": ["hip-gfx942"]}).cells
    toolchain = SimpleNamespace(
        cell=cell,
        compiler=SimpleNamespace(family=FAMILIES["clang"]),
        defines={"GPU_TARGETS": "gfx942", "BUILD_TESTS": "ON"},
    )
    assert dependency_defines(toolchain) == {"GPU_TARGETS": "gfx942", "CMAKE_CXX_FLAGS": " -w"}
