"""icx and its runtime for CPUs are real. A stand-in for sycl-ls lists GPUs."""

import os
import sys

import pytest

from harness.system.files import cache_dir
from harness.toolchains import precedence
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.backends.sycl import toolchain
from harness.toolchains.backends.sycl.devices import selecting, visible
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings
from support import FIXTURES, ROOT, harness, planned, run, write

RULES = """
[axes]
std = 17
backend = "sycl"
"""
ON = ("-D", "WITH_SYCL=ON")
LEVEL_ZERO = "Intel(R) oneAPI Unified Runtime over Level-Zero, Intel(R) Arc(TM) A770 12.55.8 [1.6]"
DEVICES = [
    ("level_zero", "gpu", 0, LEVEL_ZERO),
    ("level_zero", "gpu", 1, LEVEL_ZERO),
    ("opencl", "cpu", 0, "Intel(R) OpenCL, Intel(R) Xeon(R) w5 OpenCL 3.0 (Build 0) [2024.18]"),
    ("opencl", "gpu", 1, "Intel(R) OpenCL Graphics, Intel(R) Arc(TM) A770 OpenCL 3.0 NEO  [24.39]"),
]
SYCL_LS = f"""\
#!{sys.executable}
import os
selector = os.getenv("ONEAPI_DEVICE_SELECTOR")
terms = (selector or "*:*").split(";")
for backend, kind, index, text in {DEVICES}:
    names = {{f"{{b}}:{{d}}" for b in (backend, "*") for d in (kind, index, "*")}}
    if names & set(terms) and not {{f"!{{name}}" for name in names}} & set(terms):
        print(f"[{{backend}}:{{kind}}]" + ("" if selector else f"[{{backend}}:{{index}}]"), text)
"""
ARC = "Intel(R) Arc(TM) A770"


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("", [(f"level_zero-{n}", f"{ARC} 12.55.8", "1.6") for n in (0, 1)]),
        ("level_zero:1", [("level_zero-1", f"{ARC} 12.55.8", "1.6")]),
        ("opencl:*", [("opencl-1", ARC, "24.39")]),
        ("*:cpu", [("opencl-0", "Intel(R) Xeon(R) w5", "2024.18")]),
        ("cuda:*", []),
    ],
)
def test_each_gpu_counts_once_and_the_selector_holds(tmp_path, selector, expected):
    write(tmp_path / "sycl-ls", SYCL_LS).chmod(0o755)
    env = {**os.environ, "CXX": str(tmp_path / "icpx"), "ONEAPI_DEVICE_SELECTOR": selector}
    devices = visible(env)
    assert [(d.uuid, d.name, d.driver) for d in devices] == expected
    seat = devices[-1:]
    assert visible(env | selecting([d.uuid for d in seat])) == seat


@pytest.mark.slow
def test_every_library_directory_of_oneapi_reaches_the_programs(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    directories = [tmp_path / name / "latest/lib" for name in ("compiler", "tbb", "umf")]
    for directory in directories:
        directory.mkdir(parents=True)
    icpx = write(tmp_path / "icpx", f"#!/bin/sh\necho {directories[0]}/libsycl.so")
    icpx.chmod(0o755)
    runtime = sum(toolchain._runtime(icpx, PlanningHost(offline=True)), BuildSettings())
    assert precedence.environment_of(runtime)["LD_LIBRARY_PATH"] == os.pathsep.join(
        map(str, directories)
    )


def test_compilers_without_sycl_are_excluded(matrix_file, gcc, clang):
    cells = planned(matrix_file(RULES), "--compiler", "gcc", "--compiler", "clang19").values()
    assert [cell["status"] for cell in cells] == ["excluded"] * 2
    assert all("has no SYCL; use icx" in cell["reason"] for cell in cells)


def test_only_a_source_that_includes_sycl_is_device_code(tmp_path):
    def is_sycl(text, flag="-fsycl"):
        source = write(tmp_path / f"{len(text)}.cpp", text)
        command = f'icpx -I"{tmp_path}/my headers" {flag} -o a.o -c {source}'
        return backend_toolchain("sycl").targets_of("CXX", command) is not None

    write(tmp_path / "my headers/lib/outer.h", '#include "inner.h"\n')
    write(tmp_path / "my headers/lib/inner.h", "#  include <sycl/sycl.hpp>\n")
    write(tmp_path / "my headers/circle.h", "#include <circle.h>\n#include <vector>\n")
    assert is_sycl("#include <lib/outer.h>\n")
    assert not is_sycl("#include <lib/outer.h>\n", "-fsycl-unnamed-lambda")
    assert not is_sycl("#include <circle.h>\n// #include <sycl/sycl.hpp>\n")


@pytest.mark.slow
def test_a_project_that_leaves_the_flag_to_its_user(tmp_path, matrix_file):
    matrix = matrix_file(f"{RULES}compiler = 'icx'", FIXTURES / "offload")
    cell = run(tmp_path, matrix).cell
    assert cell["status"] == "mismatch"
    assert '{ backend = "sycl" } and defines = { WITH_SYCL = true }' in cell["reason"]

    on_cpu = {"ONEAPI_DEVICE_SELECTOR": "*:cpu", "CHECKED": "ONEAPI_DEVICE_SELECTOR"}
    result = run(tmp_path, matrix, *ON, **on_cpu, EXPECTED="opencl:0")
    assert result.verdicts == {("show", None): "passed", ("square", None): "passed"}, result.output

    result = run(tmp_path, matrix, *ON, ONEAPI_DEVICE_SELECTOR="*:fpga")
    assert (result.cell["status"], set(result.verdicts.values())) == ("built", {"not-run"})

    # As on a host whose compiler came without a runtime for any device.
    (tmp_path / "no vendors").mkdir()
    result = run(tmp_path, matrix, *ON, OCL_ICD_VENDORS=tmp_path / "no vendors")
    assert result.cell["status"] == "passed", result.output
    assert any("OpenCL runtime for CPUs" in note for note in result.cell["notes"])

    # The other host has a driver, but no sycl-ls. This host's cache is not to stand in for it.
    archive = tmp_path / "cells.tar.gz"
    assert harness("pack", result.directory, "-o", archive).returncode == 0
    vendors = next(cache_dir().glob("toolchains/*/etc/OpenCL/vendors/*.icd")).parent
    for directory, code in ((tmp_path / "no vendors", 3), (vendors, 0)):
        there = tmp_path / f"there{code}"
        done = harness("test", archive, "--report", there, "--strict", OCL_ICD_VENDORS=directory)
        assert done.returncode == code, done.stdout

    (cell,) = planned(matrix, "--std", 14).values()
    assert (cell["status"], "needs C++17" in cell["reason"]) == ("excluded", True)


@pytest.mark.slow
def test_the_fuser_passes_on_the_cpu(tmp_path):
    axes = ["--compiler", "icx", "--std", 20, "--backend", "sycl", "--strict"]
    result = run(tmp_path, ROOT / "matrices/default.toml", *axes, ONEAPI_DEVICE_SELECTOR="*:cpu")
    assert (result.code, result.cell["status"]) == (0, "passed"), result.output
    assert result.verdicts["test_sycl", "Graphs.Softmax"] == "passed"
    (device,) = result.cell["devices"]
    assert (device["architecture"], bool(device["driver"])) == ("cpu", True)
    # The project gives the flag to the one target that needs it.
    (manifest,) = (tmp_path / "work").rglob("CMakeCache.txt")
    assert "-fsycl" not in manifest.read_text()
