"""Installs CUDA components, from a channel of tiny packages and from conda-forge itself."""

import re
import subprocess
import tarfile
import threading
from ctypes.util import find_library

import pytest

from channel import Channel
from harness.toolchains import PinnedPackageSet, PlanningHost, newest_packages
from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.backends.cuda.component_table import COMPONENTS, components_for
from harness.toolchains.backends.cuda.components import component_settings
from harness.toolchains.install import conda
from support import harness, needs_linux, project, run, script, write

pytestmark = needs_linux("CUDA's layout on Linux")
ROOT = "targets/x86_64-linux"
CORE = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static")
RELEASE = "cuda-version=12.6"


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """A channel that has CUDA 12.6 with NVRTC and CUPTI, and no other component."""
    (directory := tmp_path / "channel").mkdir()
    monkeypatch.setenv("HARNESS_CHANNEL", directory.as_uri())
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(toolkits, "on_host", lambda host: [])
    made = Channel(directory)
    made.publish("cuda-version", "12.6")
    for name in (*CORE, "cuda-nvrtc-dev"):
        made.publish(name, "12.6.85")
    files = ("include/cupti.h", "lib/libcupti.so", "lib/libcudart.so")
    made.publish("cuda-cupti-dev", "12.6.80", files={f"{ROOT}/{name}": "" for name in files})
    return made


@pytest.fixture
def no_nvidia_driver():
    if find_library("cuda"):
        pytest.skip("needs a host without NVIDIA's driver")


def settings_beside(toolkit, names, host):
    """Return the settings for a toolkit that has the runtime, and whatever was written in it."""
    write(toolkit / "lib/libcudart.so", "")
    write(toolkit / "include/cuda_runtime.h", "")
    profile = f'#$ INCLUDES="-I{toolkit}/include"\n#$ LIBRARIES= "-L{toolkit}/lib"'
    nvcc = script(toolkit / "bin/nvcc", f"echo '{profile}'")
    return component_settings(names, nvcc, "12.6.85", False, host)


def hint_for(settings, error):
    (hint,) = [each for each in settings.hints if re.search(each.pattern, error)]
    return hint


def test_a_missing_component_does_not_make_the_toolkit_unavailable(channel):
    def specs(*components):
        sdk = toolkits.choose("12.6", None, {"nvrtc", *components}, PlanningHost(offline=False))
        return sdk.settings.installs[0].specs

    assert specs("cupti") == (*CORE, "cuda-cupti-dev", "cuda-nvrtc-dev", RELEASE)
    assert specs("cupti", "nvjpeg") == (*CORE, "cuda-nvrtc-dev", RELEASE)


def test_each_component_is_installed_or_blamed_by_itself(tmp_path, channel):
    host, toolkit = PlanningHost(offline=False), tmp_path / "cuda"
    planned = settings_beside(toolkit, {"cupti", "nvjpeg"}, host)
    (install,) = planned.installs
    assert (install.name, install.optional) == ("CUPTI 12.6", True)
    conda.install_conda_env(install, lambda progress: None, threading.Event())

    settings = settings_beside(toolkit, {"cupti", "nvjpeg"}, host.as_offline())
    root = install.prefix / ROOT
    assert settings.defines["CUDAToolkit_CUPTI_INCLUDE_DIR"] == str(root / "include")
    libraries = [path for name, path in settings.search if name == "CMAKE_LIBRARY_PATH"]
    assert libraries == [toolkit / "lib", root / "lib"], "the toolkit's own runtime comes first"
    absent = hint_for(settings, "fatal error: nvjpeg.h: No such file or directory")
    assert absent.certain
    assert absent.reason.startswith("the toolkit has no nvJPEG, and conda-forge has none for CUDA")
    unasked = hint_for(settings, "fatal error: nvFatbin.h: No such file or directory")
    assert not unasked.certain
    assert 'add "nvfatbin" to cuda_components' in unasked.reason


def test_a_component_needs_both_its_header_and_its_library(tmp_path, channel):
    host, toolkit = PlanningHost(offline=True), tmp_path / "cuda"
    write(toolkit / "extras/CUPTI/include/cupti.h", "")
    error = "CUDA::cupti but the target was not found"
    assert "needs CUPTI 12.6" in hint_for(settings_beside(toolkit, {"cupti"}, host), error).reason
    write(toolkit / "extras/CUPTI/lib64/libcupti.so", "")
    hints = settings_beside(toolkit, {"cupti"}, host).hints
    assert not any(re.search(each.pattern, error) for each in hints)


def test_what_a_lock_file_pins_stays_pinned_when_the_components_change(tmp_path, channel):
    host = PlanningHost(offline=False)
    together = ("cuda-cupti-dev", "cuda-nvrtc-dev", RELEASE)
    for specs in (toolkit := (*CORE, "cuda-nvrtc-dev", RELEASE), together):
        packages = newest_packages(conda.CondaEnv(name="pinned", specs=specs))
        host.pins.known[specs] = PinnedPackageSet(packages, tmp_path / "matrix.toml")
    (install,) = toolkits.choose("12.6", None, {"nvrtc", "cupti"}, host).settings.installs
    assert install.pin is host.pins.known[toolkit]
    (install,) = settings_beside(tmp_path / "cuda", {"cupti"}, host).installs
    assert install.pin is host.pins.known[together]


DRIVER = """
find_package(CUDAToolkit REQUIRED)
find_library(DRIVER cuda HINTS ${CUDAToolkit_LIBRARY_DIR}/stubs REQUIRED)
include_directories(${CUDAToolkit_INCLUDE_DIRS})
add_library(inner SHARED call.cpp)
target_link_libraries(inner PRIVATE cuda)
add_library(call OBJECT call.cpp)
add_library(main OBJECT main.cpp)
foreach(way CUDA::cuda_driver ${DRIVER} cuda)
  list(LENGTH made number)
  list(APPEND made p${number})
  add_executable(p${number} $<TARGET_OBJECTS:main> $<TARGET_OBJECTS:call>)
  target_link_libraries(p${number} ${way} CUDA::cudart)
endforeach()
add_executable(p3 $<TARGET_OBJECTS:main>)
target_link_libraries(p3 inner)
configure_file(${DRIVER} copied/libcuda.so.1 COPYONLY)
file(CREATE_LINK ${DRIVER} ${CMAKE_BINARY_DIR}/libcuda.so SYMBOLIC)
add_test(NAME names_the_stub COMMAND p0 ${DRIVER})
"""
CALL = "#include <cuda.h>\nint call() { return cuInit(0); }\n"
MAIN = "int call();\nint main() { return call(); }\n"


@pytest.mark.parametrize("axes", ["", pytest.param("--axis cuda=12.8", marks=pytest.mark.slow)])
def test_the_stub_reaches_the_linker_alone(tmp_path, no_nvidia_driver, axes):
    source = project(tmp_path / "p", DRIVER, call=CALL, main=MAIN)
    result = run(tmp_path, "--source", source, "--backend", "sm90", *axes.split())
    assert (result.code, result.cell["status"]) == (0, "built"), result.output
    assert set(result.verdicts.values()) == {"not-run"}
    build = tmp_path / "work" / result.cell["id"] / "build"
    for name in ("p0", "p1", "p2", "libinner.so"):
        dynamic = subprocess.check_output(["readelf", "-d", build / name], text=True)
        assert "[libcuda.so.1]" in dynamic
        assert "/stubs" not in dynamic

    packed = harness("pack", result.directory, "--output", archive := tmp_path / "cells.tar.gz")
    assert "libcuda.so.1 is a stub of the GPU's driver" in packed.stdout + packed.stderr
    with tarfile.open(archive) as members:
        names = members.getnames()
    assert any(name.endswith("/p3") for name in names)
    assert [name for name in names if "libcuda." in name] == []


@pytest.mark.parametrize("axes", ["", pytest.param("--axis cuda=12.8", marks=pytest.mark.slow)])
def test_a_library_that_is_linked_by_name_is_found_and_loaded(tmp_path, matrix_file, axes):
    body = """
    enable_language(CUDA)
    set(CMAKE_CUDA_FLAGS --extended-lambda)
    set(CMAKE_EXE_LINKER_FLAGS -pthread)
    add_executable(p p.cu)
    target_link_libraries(p nvfatbin)
    add_test(NAME p COMMAND p)
    """
    source = project(tmp_path / "p", body)
    main = "int main() { unsigned a, b; return nvFatbinVersion(&a, &b); }"
    write(source / "p.cu", f"#include <nvFatbin.h>\n{main}\n")
    matrix = matrix_file("[[tests]]\ngpus = 0", source)
    result = run(tmp_path, matrix, "--backend", "sm90", *axes.split())
    assert result.verdicts == {("p", None): "passed"}, result.output


def test_a_test_that_needs_the_driver_is_not_run(tmp_path, matrix_file, no_nvidia_driver):
    body = """
    find_package(CUDAToolkit REQUIRED)
    add_executable(driver main.cpp call.cpp)
    target_link_libraries(driver CUDA::cuda_driver CUDA::cudart)
    add_executable(host host.cpp)
    add_library(mock SHARED mock.cpp)
    set_target_properties(mock PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY m)
    add_test(NAME host COMMAND host)
    add_test(NAME plain COMMAND driver)
    add_test(NAME inverted COMMAND ${CMAKE_COMMAND} -E env $<TARGET_FILE:driver>)
    set_tests_properties(inverted PROPERTIES WILL_FAIL ON)
    add_test(NAME mocked COMMAND driver)
    set_tests_properties(mocked PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=m)
    if(DISCOVER)
      include(GoogleTest)
      gtest_discover_tests(driver)
    endif()
    """
    mock = 'extern "C" int cuInit(unsigned) { return 0; }'
    source = project(tmp_path / "p", body, call=CALL, main=MAIN, host="int main() {}", mock=mock)
    matrix = matrix_file("[[tests]]\ngpus = 0", source)
    result = run(tmp_path, matrix, "--backend", "sm90")
    assert (result.code, result.cell["status"]) == (0, "built"), result.output
    verdicts = {binary: verdict for (binary, _), verdict in result.verdicts.items()}
    assert verdicts == {
        "host": "passed",
        "plain": "not-run",
        "inverted": "not-run",
        "mocked": "passed",
    }
    assert "needs libcuda.so.1 from NVIDIA's driver" in result.output

    result = run(tmp_path, matrix, "--backend", "sm90", "-D", "DISCOVER=ON", "--strict")
    assert (result.code, result.cell["status"]) == (3, "built"), result.output
    assert "since a program needs libcuda.so.1" in result.cell["reason"]


def test_a_build_that_needs_the_driver_to_run_is_unavailable(tmp_path, no_nvidia_driver):
    body = """
    find_package(CUDAToolkit REQUIRED)
    add_executable(generator main.cpp call.cpp)
    target_link_libraries(generator CUDA::cuda_driver CUDA::cudart)
    add_custom_target(generated ALL COMMAND generator)
    """
    source = project(tmp_path / "p", body, call=CALL, main=MAIN)
    cell = run(tmp_path, "--source", source, "--backend", "sm90").cell
    assert cell["status"] == "unavailable"
    assert cell["reason"].startswith("the build runs a program that needs NVIDIA's driver")


@pytest.mark.slow
def test_every_component_that_conda_forge_has_builds(tmp_path):
    """This downloads 3 GB."""
    components = components_for(COMPONENTS, "12.8")
    body = ["find_package(CUDAToolkit REQUIRED)"]
    for each in components:
        text = "".join(f"#include <{name}>\n" for name in each.headers[:1])
        write(tmp_path / f"p/{each.name}.cpp", f"#include <cstddef>\n{text}int main() {{}}\n")
        # CMake documents the first of these, but does not define it.
        targets = [f"CUDA::{name}" for name in each.targets if name not in ("nvblas", "cusolverMg")]
        body += [
            f"if({' AND '.join(f'TARGET {name}' for name in targets) or 'ON'})",
            f"add_executable(uses_{each.name} {each.name}.cpp)",
            f"target_link_libraries(uses_{each.name} CUDA::cudart {' '.join(targets)})",
            "endif()",
        ]
    source = project(tmp_path / "p", "\n".join(body))
    result = run(tmp_path, "--source", source, "--backend", "sm90", "--axis", "cuda=12.8")
    assert result.cell["status"] == "built", result.output
    build, notes = tmp_path / "work" / result.cell["id"] / "build", " ".join(result.cell["notes"])
    unbuilt = {each.title for each in components if not (build / f"uses_{each.name}").exists()}
    assert unbuilt == set(re.findall(r"the toolkit has no (.*?), and conda-forge", notes))
    assert len(unbuilt) < 4
