"""A library with the habits of a large one, on real torch. `nox -s torch` installs that."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import FIXTURES, contents, run

WELD = FIXTURES / "weld"


def has_cuda_torch():
    spec = find_spec("torch")
    return bool(spec) and Path(spec.origin).with_name("lib").joinpath("libtorch_cuda.so").exists()


@pytest.mark.skipif(not has_cuda_torch(), reason="there is no CUDA torch; use nox -s torch")
def test_it_needs_only_the_interpreter_the_axes_and_the_mpi_rule(tmp_path, installed):
    directories = [Path(sys.executable).parent, os.environ["PATH"], installed("openmpi") / "bin"]
    before = contents(WELD)
    axes = ["--std", 20, "--backend", "cuda-sm90", "--backend", "cpu"]
    result = run(tmp_path, WELD / "matrix.toml", *axes, PATH=":".join(map(str, directories)))
    on_gpu, on_cpu = result.cells.values()
    assert on_gpu["status"] == ("passed" if on_gpu["devices"] else "built"), result.output
    assert {(test["binary"], test["case"] is not None) for test in on_gpu["tests"]} == {
        (name, True)
        for name in ("test_weld", "test_multidevice", "test_multidevice_tutorial", "pytest")
    }
    assert "sm100a, not architecture sm90 (in blackwell)" in result.output
    assert on_cpu["status"] == "mismatch"
    assert contents(WELD) == before
