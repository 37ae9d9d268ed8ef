"""Apple's tools are stand-ins, on a host that calls itself Darwin. CMake and clang are real."""

import json
import os
import sys

import pytest

import support
from quick import QUICK
from support import FIXTURES, planned, project, run, script, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="simulates macOS on Linux")

AS_DARWIN = """
import runpy
from harness.toolchains.host import PlanningHost
PlanningHost.system = property(lambda self: "Darwin", lambda self, value: None)
runpy.run_module("harness", run_name="__main__")
"""
METAL = "/Applications/Xcode.app/Contents/Developer/usr/bin/metal"
XCRUN = f"""
case "$*" in
  *--show-sdk-path) echo /Library/Developer/CommandLineTools/SDKs/MacOSX.sdk ;;
  *"--find metal") echo {METAL} ;;
  *) if [ -n "$NO_TOOLCHAIN" ]; then
       echo "error: cannot execute tool 'metal' due to missing Metal Toolchain" >&2; exit 1
     elif [ "$4" = --version ]; then
       echo "Apple metal version 32023.404 (metalfe-32023.404)"
       echo "Target: air64-apple-darwin24.1.0"
     else cp "$5" "$7"; fi ;;
esac
"""
M3 = {"sppci_model": "Apple M3", "spdisplays_mtlgpufamilysupport": "spdisplays_metal3"}
OLD = {"sppci_model": "Intel HD Graphics 3000", "spdisplays_metal": "spdisplays_unsupported"}
ON = ("-D", "WITH_SHADERS=ON")


@pytest.fixture
def mac(tmp_path, monkeypatch, clang):
    """The arguments of a Metal cell, on a Mac whose GPUs are in tmp_path/gpus."""
    script(tmp_path / "bin/xcrun", XCRUN)
    script(tmp_path / "bin/sw_vers", "echo 15.1\n")
    script(tmp_path / "bin/system_profiler", f"cat {tmp_path / 'gpus'}\n")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr(support, "HARNESS", [sys.executable, "-c", AS_DARWIN])
    return ["--compiler", clang["cxx"], "--backend", "metal", "--offline", QUICK]


def test_metal_is_unavailable_elsewhere():
    (cell,) = planned("--source", FIXTURES / "offload", "--backend", "metal").values()
    assert (cell["status"], "only on macOS" in cell["reason"]) == ("unavailable", True)


def test_a_metal_cell_passes_only_with_shaders_and_a_device(tmp_path, mac):
    def with_gpus(*gpus):
        write(tmp_path / "gpus", json.dumps({"SPDisplaysDataType": gpus}, indent=2))
        return run(tmp_path, "--source", FIXTURES / "offload", *mac, *ON)

    result = with_gpus(OLD)
    assert (result.cell["status"], result.verdicts) == ("built", {("show", None): "not-run"})

    cell = with_gpus(OLD, M3).cell
    assert cell["status"] == "passed"
    assert [(d["name"], d["driver"]) for d in cell["devices"]] == [("Apple M3", "of macOS 15.1")]
    assert (cell["toolchain"]["sdk"], cell["toolchain"]["device_compiler"]) == ("32023.404", METAL)

    cell = run(tmp_path, "--source", FIXTURES / "offload", *mac).cell
    assert cell["status"] == "mismatch"
    assert '{ backend = "metal" } and defines = { WITH_SHADERS = true }' in cell["reason"]


def test_only_a_project_that_compiles_shaders_needs_the_toolchain(tmp_path, mac, gcc):
    (cell,) = planned("--source", FIXTURES / "offload", *mac, NO_TOOLCHAIN=1).values()
    assert cell["status"] == "unavailable"
    assert "xcodebuild -downloadComponent MetalToolchain" in cell["reason"]

    source = project(tmp_path / "source", 'link_libraries("-framework Metal")')
    cells = planned("--source", source, *mac, "--compiler", gcc["cxx"], NO_TOOLCHAIN=1).values()
    assert {(c["toolchain"]["compiler"], c["status"]) for c in cells} == {
        ("clang", "ready"),
        ("gcc", "excluded"),
    }
