"""The device sanitizers as an axis: its values, the tool's install, and line information."""

import os
import re

import pytest

from channel import Channel
from faulty import triage
from harness import HarnessError
from harness.toolchains import PlanningHost, find_compute_sanitizer
from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.backends.cuda.devices import visible_nvidia_gpus
from quick import quick_project
from support import FIXTURES, harness, planned, project, run, script, write

H100 = "echo '0, GPU-sanitized, NVIDIA H100, 9.0, 999.1'\n"
MEMCHECK = ("--backend", "cuda-sm90", "--axis", "sanitizer=memcheck")
KERNEL = "__global__ void fill(int* out) { out[threadIdx.x] = 1; }\n"
FAULTS = FIXTURES / "device_faults"
TOOLS = {
    "memcheck": ["OutOfBounds", "Misaligned", "UseAfterFree"],
    "racecheck": ["ReadRace", "WriteRace"],
    "initcheck": ["UnsetRead"],
    "synccheck": ["DivergentBarrier", "BadWarpMask"],
}
without_the_tool = pytest.mark.skipif(
    bool(find_compute_sanitizer(None, os.environ["PATH"], PlanningHost(offline=True))),
    reason="needs a host without compute-sanitizer",
)
on_a_gpu = pytest.mark.skipif(not visible_nvidia_gpus(), reason="needs an NVIDIA GPU")


def test_two_tools_cannot_be_joined(load):
    with pytest.raises(HarnessError, match="one tool at a time, so memcheck and racecheck"):
        load("[axes]\nsanitizer = 'racecheck+memcheck'")


def test_a_device_sanitizer_is_for_cuda_cells_and_joins_some_host_sanitizers(matrix_file):
    values = '["MemCheck", "undefined+racecheck", "thread+initcheck"]'
    cells = planned(matrix_file(f"[axes]\nbackend = ['cpu', 'cuda-sm90']\nsanitizer = {values}"))
    reasons = {id.partition("default-")[2]: cell["reason"] for id, cell in cells.items()}
    assert reasons["cpu-sanitizer_memcheck"].startswith("memcheck checks CUDA code")
    assert reasons["cuda-sm90-sanitizer_initcheck+thread"].startswith("the thread sanitizer can")
    assert [id for id, reason in reasons.items() if not reason] == [
        "cuda-sm90-sanitizer_memcheck",
        "cuda-sm90-sanitizer_racecheck+undefined",
    ]


def test_the_tool_is_of_the_toolkits_major_version(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(toolkits, "host_programs", list)
    script(tmp_path / "broken/compute-sanitizer", "exit 1")
    for version in ("2022.3.0", "2025.2.1", "2026.1.0"):
        script(tmp_path / version / "compute-sanitizer", f"echo Version {version}.0 '(build 1)'")
    path = os.pathsep.join(map(str, sorted(tmp_path.iterdir(), reverse=True)))
    host = PlanningHost(offline=True)
    found = [find_compute_sanitizer(cuda, path, host) for cuda in ("11.8", "12.4", "13.0")]
    assert [tool.parent.name for tool in found] == ["2022.3.0", "2025.2.1", "2026.1.0"]


@without_the_tool
def test_the_tool_is_locked_and_installed_and_a_cell_without_it_does_not_pass(tmp_path, server):
    channel, tool = Channel(tmp_path / "served"), '#!/bin/sh\n[ "$1" = --version ]\n'
    channel.publish("ccache", "4.14", files={"bin/ccache": "#!/bin/sh\nexit 1\n"})
    for version in ("12.9", "13.0", "13.2", "14.0"):
        channel.publish("cuda-sanitizer-api", version, files={"bin/compute-sanitizer": tool})
    body = "find_package(CUDAToolkit REQUIRED)\nadd_test(NAME t COMMAND true)"
    quick_project(tmp_path / "p", body)
    write(tmp_path / "gtest/GTestConfig.cmake", "")
    text = f"[project]\nsource = 'p'\ndefines = {{ GTest_ROOT = '{tmp_path}/gtest' }}\n"
    axes = "[axes]\nbackend = 'cuda-sm90'\nsanitizer = 'memcheck'"
    matrix = write(tmp_path / "matrix.toml", text + axes)
    path = f"{script(tmp_path / 'bin/nvidia-smi', H100).parent}:{os.environ['PATH']}"
    env = {"HARNESS_CHANNEL": server, "HARNESS_CACHE": tmp_path / "cache", "PATH": path}

    result = run(tmp_path, matrix, "--offline", "--strict", **env)
    assert (result.code, result.cell["status"]) == (3, "built"), result.output
    assert "needs compute-sanitizer, which is not on this host" in result.cell["reason"]

    harness("pack", result.directory, "--output", tmp_path / "cells.tar.gz")
    there = {**env, "HARNESS_CACHE": tmp_path / "other"}
    done = harness("test", tmp_path / "cells.tar.gz", "--report", tmp_path / "tested", **there)
    assert "compute-sanitizer, which could not check it" in done.stdout, done.stdout + done.stderr

    assert "pinned: compute-sanitizer for CUDA 13 at 13.2" in harness("lock", matrix, **env).stdout
    result = run(tmp_path, matrix, "--offline", **env)
    assert result.cell["status"] == "built"
    assert "compute-sanitizer, which could not check it" in result.cell["reason"]


@without_the_tool
@pytest.mark.skipif(bool(visible_nvidia_gpus()), reason="needs a host without a driver")
def test_the_real_tool_without_a_driver_passes_nothing_though_it_exits_with_0(tmp_path):
    body = "find_package(CUDAToolkit REQUIRED)\nadd_test(NAME t COMMAND true)"
    path = f"{script(tmp_path / 'bin/nvidia-smi', H100).parent}:{os.environ['PATH']}"
    result = run(tmp_path, "--source", quick_project(tmp_path / "p", body), *MEMCHECK, PATH=path)
    assert result.verdicts == {("t", None): "not-run"}, result.output
    assert "could not check it" in result.cell["reason"]


def test_each_target_gets_line_information_unless_it_has_device_debugging(tmp_path):
    body = """
        set(CMAKE_CUDA_FLAGS "-Werror all-warnings")
        add_library(debugging INTERFACE)
        target_compile_options(debugging INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-G>)
        foreach(name plain debugged)
          add_library(${name} OBJECT k.cu)
          target_compile_options(${name} PRIVATE $<$<CONFIG:Debug>:-G>)
        endforeach()
        add_library(between INTERFACE)
        target_link_libraries(between INTERFACE $<BUILD_INTERFACE:debugging>)
        target_link_libraries(debugged PRIVATE between)
        add_library(fast INTERFACE)
        target_compile_options(fast INTERFACE -use_fast_math)
        target_link_libraries(plain PRIVATE fast)
    """
    write(quick_project(tmp_path / "p", body, languages="CUDA") / "k.cu", KERNEL)
    result = run(tmp_path, "--source", tmp_path / "p", *MEMCHECK, "--build-only", "--offline")
    assert result.cell["status"] == "built", result.output
    ninja = (tmp_path / "work" / result.cell["id"] / "build/build.ninja").read_text()
    flags = dict(re.findall(r"^build \S+/(\w+)\.dir/k.*\n(?:  .*\n)*?  FLAGS = (.*)", ninja, re.M))
    telling = {"-G", "-lineinfo", "-use_fast_math"}
    assert {name: telling & {*each.split()} for name, each in flags.items()} == {
        "plain": {"-lineinfo", "-use_fast_math"},
        "debugged": {"-G"},
    }


@pytest.mark.slow
def test_clang_gets_line_information_too(tmp_path):
    source = project(tmp_path / "p", "add_library(k OBJECT k.cu)", languages="CXX CUDA")
    write(source / "k.cu", KERNEL)
    axes = ["--compiler", "clang19", "--axis", "cuda_compiler=clang", "--axis", "cuda=12.9"]
    result = run(tmp_path, "--source", source, *MEMCHECK, *axes, "--build-only")
    (file,) = (tmp_path / "work" / result.cell["id"]).rglob("k.cu.o")
    assert b".nv_debug_line_sass" in file.read_bytes()


def planted():
    """The line of each fault, by its case."""
    lines = enumerate((FAULTS / "kernels.cu").read_text().splitlines(), 1)
    marks = ((number, line.rpartition(";  // ")[2]) for number, line in lines if ";  // " in line)
    return {f"Fault.{name}": number for number, name in marks}


@on_a_gpu
def test_each_tool_traces_its_faults_to_their_cases_and_lines(tmp_path):
    axes = [word for tool in TOOLS for word in ("--axis", f"sanitizer={tool}")]
    result = run(tmp_path, "--source", FAULTS, "--backend", "cuda-native", *axes)
    for cell, (tool, names) in zip(result.cells.values(), TOOLS.items(), strict=True):
        tests = {test["case"] or test["binary"]: test for test in cell["tests"]}
        found = {
            name: int(line[1])
            for name, test in tests.items()
            if (line := re.match(rf"\S*kernels.cu:(\d+): {tool} .*, in kernel ", test["message"]))
        }
        expected = {f"Fault.{name}": planted()[f"Fault.{name}"] for name in names}
        if tool == "memcheck":
            expected |= dict.fromkeys(["plain", "scripted"], expected["Fault.OutOfBounds"])
        assert found == expected, result.output
        assert {tests[name]["verdict"] for name in tests if "Sound" in name} == {"passed"}
        assert tests["host_only"]["verdict"] == "skipped"


@on_a_gpu
def test_triage_traces_each_fault_and_blames_no_compiler(tmp_path):
    red = run(tmp_path, "--source", FAULTS, "--backend", "cuda-native")
    findings = triage(red.directory, "--offline")["findings"]
    found = {case: (f["kind"], f["file"], f["line"]) for f in findings for case in f["cases"]}
    assert found == {
        f"faults_test {case}": ("undefined-behaviour", "kernels.cu", line)
        for case, line in planted().items()
    }
