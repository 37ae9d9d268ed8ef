"""nvcc is real. nvidia-smi is a stand-in, and no kernel is launched."""

import os

from quick import quick_project
from support import FIXTURES, planned, run, script, wrapper, write

AXES = """
[axes]
compiler = "clang19"
backend = "cuda-sm90"
"""
RULES = f"""{AXES}
[[tests]]
when = {{ binary = "host_test" }}
gpus = 0
"""
A100 = "echo '0, GPU-aaa, NVIDIA A100, 8.0, 580.1'\n"
H100 = "echo '1, GPU-bbb, NVIDIA H100, 9.0, 580.1'\n"


def test_a_cuda_cell_passes_only_with_a_suitable_device(tmp_path, matrix_file, gcc):
    matrix = matrix_file(RULES, FIXTURES / "device")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"

    def with_devices(listing, *arguments):
        script(tmp_path / "bin/nvidia-smi", listing)
        return run(tmp_path, matrix, *arguments, PATH=path, CUDAHOSTCXX=gcc["cxx"])

    result = with_devices("exit 9")
    assert (result.code, result.cell["status"]) == (0, "built")
    assert [(t["binary"], t["verdict"], t["cause"]) for t in result.tests.values()] == [
        *[("device_test", "not-run", "no-device")] * 3,
        ("host_test", "passed", None),
    ]
    assert "built, not passed: 3 cases did not run" in result.output

    result = with_devices(A100, "--strict")
    assert (result.code, result.cell["status"]) == (3, "built")
    assert "NVIDIA A100 (sm80) cannot run cuda-sm90" in result.cell["reason"]

    result = with_devices(A100 + H100, "--strict")
    assert (result.code, result.cell["status"]) == (0, "passed"), result.output
    assert [(d["name"], d["driver"]) for d in result.cell["devices"]] == [("NVIDIA H100", "580.1")]

    # nvcc's own word on what it cannot do, and CUDA_HOME.
    nvcc = wrapper(tmp_path / "cuda/bin/nvcc", result.cell["toolchain"]["nvcc"])
    future = wrapper(tmp_path / "future++", gcc["cxx"], "-U__GNUC__", "-D__GNUC__=77")
    axes = ["--compiler", "clang19", "--compiler", future]
    axes += ["--backend", "cuda-sm90", "--backend", "cuda-sm99"]
    cells = planned(matrix, *axes, CUDA_HOME=tmp_path / "cuda")
    assert cells["clang19-cxxdefault-cuda-sm90"]["toolchain"]["nvcc"] == str(nvcc)
    assert "cannot build for sm99" in cells["clang19-cxxdefault-cuda-sm99"]["reason"]
    assert cells["futurexx-cxxdefault-cuda-sm90"]["status"] == "excluded"
    assert "does not accept gcc 77" in cells["futurexx-cxxdefault-cuda-sm90"]["reason"]


def test_the_audit_sees_another_architecture(tmp_path, matrix_file):
    source = quick_project(tmp_path / "source", "add_library(k k.cu)", languages="CUDA")
    write(source / "k.cu", "__global__ void k() {}")
    matrix = matrix_file(AXES, source)
    result = run(
        tmp_path, matrix, "-D", "CMAKE_CUDA_ARCHITECTURES=80", "-D", "CMAKE_CUDA_FLAGS=-Isrc/sm_90"
    )
    assert result.cell["status"] == "mismatch"
    assert "architecture ptx80+sm80, not architecture sm90" in result.cell["reason"]
    assert 'backend = "cuda-sm80"' in result.cell["reason"]


def test_a_set_of_architectures_has_what_nvcc_says_it_has(tmp_path, matrix_file):
    body = "set(CMAKE_CUDA_ARCHITECTURES ${SET})\nadd_library(k OBJECT k.cu)"
    source = quick_project(tmp_path / "source", body, languages="CUDA")
    write(source / "k.cu", "")
    rules = """
        defines = { SET = "all-major" }
        targets = "help"
        [axes]
        compiler = "clang19"
        backend = ["sm90", "sm86", "sm89", "sm90a"]
        [[override]]
        when = { backend = "sm89" }
        defines = { SET = "all" }
    """
    cells = run(tmp_path, matrix_file(rules, source), "--build-only").json["cells"]
    assert [cell["status"] for cell in cells] == ["built", "built", "built", "mismatch"]
    stands_in = [any("runs sm80 code" in note for note in cell["notes"]) for cell in cells]
    assert stands_in == [False, True, False, False]


def test_cuda_flags_reach_nvcc(tmp_path, matrix_file):
    source = quick_project(tmp_path / "source", "add_library(k OBJECT k.cu)", languages="CUDA")
    write(source / "k.cu", 'static_assert(GIVEN == 2, "");')
    matrix = matrix_file(f"{AXES}[[override]]\ncuda_flags = '-DGIVEN=2'", source)
    assert run(tmp_path, matrix, "--build-only").cell["status"] == "built"
