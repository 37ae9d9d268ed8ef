"""The releases of CUDA and of compilers between two cells, and their bisection."""

import os

import pytest

from faulty import GCC, SOUND, finding, lone, red_run, triage
from harness.matrix import parse_named_compiler, vary_cell
from harness.model.matrix import Cell
from harness.model.results import Toolchain
from harness.toolchains import PlanningHost
from harness.triage.bisect.releases import releases_between
from quick import quick_project
from support import needs_linux, run, wrapper, write

pytestmark = needs_linux("conda-forge's compilers and CUDA")
CUDA = ("--backend", "cuda-sm90")
LACKS_A_FIELD = "int kilohertz(const cudaDeviceProp& device) { return device.clockRate; }\n"
"""CUDA 13.0 has removed this field."""
SINCE_12_2 = "static_assert(100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ < 1202);\n"


def side(compiler, version, cuda=None, **axes):
    request = parse_named_compiler(compiler)
    axes |= {"backend": "cuda-sm90", "cuda": cuda and cuda.rpartition(".")[0]}
    cell = vary_cell(Cell(id="", axes={"std": 17}, compiler=request), axes)
    return cell, Toolchain(compiler=request.family, version=version, cuda=cuda)


def between(old, new):
    return releases_between(old[0], new[0], old[1], new[1], PlanningHost(offline=False))


def cuda_library(directory, text):
    write(directory / "k.cu", text)
    return quick_project(directory, "add_library(k OBJECT k.cu)", languages="CXX CUDA")


def test_the_releases_between_two_cells_run_from_old_to_new():
    old, new = side("gcc12", "12.2.0", "12.6.85"), side("gcc12", "12.2.0", "13.0.88")
    found = between(old, new)
    assert [*found] == ["cuda12.6", "cuda12.8", "cuda12.9", "cuda13.0"]
    assert found["cuda12.8"].axes == {**new[0].axes, "cuda": "12.8"}
    assert (found["cuda12.6"], found["cuda13.0"]) == (old[0], new[0])
    assert [*between(new, old)] == [*reversed(found)]
    compilers = between(side("gcc13", "13.4.0"), side("gcc14", "14.3.0"))
    assert [*compilers] == ["gcc13", "gcc14.1", "gcc14.2", "gcc14"]
    assert compilers["gcc14.1"].compiler.version == "14.1"
    for other in (side("gcc13", "13.4.0", "13.0.88"), side("gcc12", "12.2.0", "13.0.88", std=20)):
        assert between(old, other) == {}
    assert between(side("gcc13", "13.4.0"), side("clang19", "19.1.7")) == {}


def test_a_rejected_source_is_traced_to_a_release_that_the_run_does_not_have(tmp_path, gcc):
    source = cuda_library(tmp_path / "p", LACKS_A_FIELD)
    installs = run(tmp_path / "old", "--source", source, *GCC, *CUDA, "--axis", "cuda=12.9")
    assert installs.cell["status"] == "built"
    found = finding(red_run(tmp_path, source, *GCC, *CUDA, "--axis", "cuda=13.0").directory)
    assert (found["kind"], found["file"], found["line"]) == ("rejected-source", "k.cu", 1)
    assert found["bisected"] == {"last_good": "cuda12.9", "first_bad": "cuda13.0"}
    assert found["untried"] == [] and "and not in ptxas" in found["evidence"]


def test_the_point_releases_on_the_host_are_bisected(tmp_path, gcc):
    """One real gcc poses as four releases of its major version."""
    major = gcc["version"].partition(".")[0]
    for minor in range(51, 55):
        macros = ("-U__GNUC_MINOR__", f"-D__GNUC_MINOR__={minor}")
        wrapper(tmp_path / f"{minor}/g++", gcc["cxx"], *macros)
    path = ":".join([os.environ["PATH"], *(str(tmp_path / f"{n}") for n in range(51, 55))])
    source = lone(
        tmp_path / "p", f"static_assert(__GNUC_MINOR__ != 53 && __GNUC_MINOR__ != 54);\n{SOUND}"
    )
    flags = ("--compiler", f"gcc{major}.51", "--compiler", f"gcc{major}.54")
    found = finding(red_run(tmp_path, source, *flags, PATH=path).directory, PATH=path)
    assert found["bisected"] == {"last_good": f"gcc{major}.52", "first_bad": f"gcc{major}.53"}


@pytest.mark.slow
def test_the_releases_between_those_of_the_run_are_installed(tmp_path, gcc):
    source, axis = cuda_library(tmp_path / "p", LACKS_A_FIELD), "--axis"
    result = red_run(tmp_path, source, *GCC, *CUDA, axis, "cuda=12.4", axis, "cuda=13.2")
    (found,) = triage(result.directory)["findings"]
    assert (found["last_good"], found["first_bad"]) == ("cuda12.4", "cuda13.2")
    assert found["bisected"] == {"last_good": "cuda12.9", "first_bad": "cuda13.0"}


@pytest.mark.slow
def test_a_release_that_refuses_the_host_compiler_gets_an_older_one(tmp_path):
    source = cuda_library(tmp_path / "p", SINCE_12_2)
    flags = ("--compiler", "gcc14", "--std", "17", *CUDA, "--axis", "cuda=12.8")
    (found,) = triage(red_run(tmp_path, source, *flags).directory)["findings"]
    assert found["bisected"] == {"last_good": "cuda12.1", "first_bad": "cuda12.2"}
    assert "cuda12.1 passes with gcc12" in "".join(found["evidence"])


@pytest.mark.slow
def test_a_compiler_is_bisected_to_its_point_release(tmp_path):
    fault = "static_assert(__GNUC__ != 14 || __GNUC_MINOR__ < 3);\n"
    flags = ("--compiler", "gcc13", "--compiler", "gcc14", "--compiler", "gcc15")
    result = red_run(tmp_path, lone(tmp_path / "p", fault + SOUND), *flags, "--std", "17")
    (found,) = triage(result.directory)["findings"]
    assert (found["last_good"], found["first_bad"]) == ("gcc13", "gcc14")
    assert found["bisected"] == {"last_good": "gcc14.2", "first_bad": "gcc14.3"}
    assert any(
        line.startswith("The failure is gone again in gcc15.1") for line in found["evidence"]
    )
