"""The plan's word on CUDA cells, against the table and against real toolkits."""

import os
import subprocess
from itertools import product
from pathlib import Path

import pytest

from harness.model.matrix import OverrideRule
from harness.model.versions import satisfies
from harness.toolchains import precedence
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.backends.base import Sdk
from harness.toolchains.backends.cuda import support
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings
from support import FIXTURES, planned, project, run, script, wrapper, write

DEVICE = ("--source", FIXTURES / "device")
KERNEL = """
#include <functional>
#include <string>
#include <vector>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
int main() { std::vector<std::string> words; twice<<<1, 1>>>(nullptr); }
"""


@pytest.fixture
def nvcc(gcc):
    """One that is installed."""
    return planned(*DEVICE, "--backend", "sm90").popitem()[1]["toolchain"]["nvcc"] or pytest.skip(
        "no CUDA toolkit is installed yet"
    )


@pytest.mark.parametrize(
    ("compiler", "backend", "cuda", "reason"),
    [
        ("gcc14", "sm90", "12.4", "does not accept gcc 14: it takes gcc>=6,<=13. CUDA 12.8 to"),
        ("clang20", "sm90", "12", "nvcc 12 does not accept clang 20"),
        ("gcc12", "sm120", "12.6", "cannot build for sm120. CUDA 12.8 to"),
        ("gcc12", "sm70", "13.2", "cannot build for sm70. CUDA 12.0 to 12.9 would do"),
        ("gcc12", "sm90f", "12.8", "cannot build for sm90f."),
        ("mingw14", "sm90", "12.8", "does not accept mingw"),
        ("gcc14", "sm90", "12", None),
        ("gcc99", "sm200", "14", None),
    ],
)
def test_the_table_answers_for_what_is_not_installed(tmp_path, compiler, backend, cuda, reason):
    axes = ("--compiler", compiler, "--backend", backend, "--axis", f"cuda={cuda}")
    nothing = {"PATH": tmp_path, "HARNESS_CACHE": tmp_path}
    (cell,) = planned(*DEVICE, *axes, "--offline", **nothing).values()
    assert cell["status"] == ("excluded" if reason else "unavailable"), cell["reason"]
    assert (reason or "is not on this host") in cell["reason"]


def test_a_toolkits_own_word_beats_the_table(tmp_path, nvcc):
    """It claims a version for which the table would refuse all of this."""
    claim = f'[ "$1" = --version ] && echo V11.8.89 || exec {nvcc} "$@"'
    script(tmp_path / "cuda/bin/nvcc", claim)
    axes = ("--backend", "sm120", "--std", 20, "--compiler", "clang19")
    (cell,) = planned(*DEVICE, *axes, CUDA_HOME=tmp_path / "cuda").values()
    assert (cell["status"], cell["toolchain"]["cuda"], cell["notes"]) == ("ready", "11.8.89", [])


def test_a_trial_finds_what_no_version_shows(tmp_path, gcc, nvcc):
    header = write(tmp_path / "include/string", "#ifdef __CUDACC__\nnot C++ at all;\n#endif\n")
    odd = wrapper(tmp_path / "odd++", gcc["cxx"], "-isystem", str(header.parent))
    (cell,) = planned(*DEVICE, "--backend", "sm90", "--compiler", odd).values()
    assert cell["status"] == "excluded"
    assert f"({header}(2): error" in cell["reason"]


def test_the_check_of_the_host_compiler_can_be_turned_off(tmp_path, gcc, nvcc):
    future = wrapper(tmp_path / "future++", gcc["cxx"], "-U__GNUC__", "-D__GNUC__=77")
    flag = "-DCMAKE_CUDA_FLAGS=-allow-unsupported-compiler"
    (cell,) = planned(*DEVICE, "--backend", "sm90", "--compiler", future, flag).values()
    assert "does not accept" not in (cell["reason"] or "")


@pytest.mark.slow
def test_a_cell_is_narrowed_to_what_the_project_supports(tmp_path, matrix_file, nvcc):
    text = "architectures = ['7.5;8.0', '9.0a', 'gfx90a']\n[[override]]\noptions.lto = true"
    matrix = matrix_file(text, FIXTURES / "device")
    cells = planned(matrix, *("--backend", "sm120"), *("--backend", "sm80"), "--backend", "gfx942")
    assert [cell["status"] for cell in cells.values()] == ["excluded", "ready", "excluded"]
    assert "supports 7.5, 8.0, 9.0a, and none" in cells["host-cxxdefault-cuda-sm120"]["reason"]
    assert cells["host-cxxdefault-cuda-sm80"]["notes"] == []

    # Of these, only the first could run a plain sm86, and only the second an sm90a.
    rows = "echo '0, GPU-bbb, A100, 8.0, 580'; echo '1, GPU-c, B200, 10.0, 580'"
    path = f"{script(tmp_path / 'bin/nvidia-smi', rows).parent}{os.pathsep}{os.environ['PATH']}"
    result = run(tmp_path, matrix, "--backend", "8.6;9.0", "--std", 23, PATH=path)
    assert result.cell["id"] == "host-cxx23-cuda-sm86+sm90"
    assert result.cell["status"] == "passed", result.output
    assert result.cell["notes"][0].startswith("the cell is built as cuda-sm80+sm90a, since")
    assert [device["name"] for device in result.cell["devices"]] == ["A100"]
    (ninja,) = tmp_path.glob("work/*/build/build.ninja")
    assert "code=[sm_90a]" in ninja.read_text()

    native = planned(matrix, "--backend", "native", PATH=path)["host-cxxdefault-cuda-native"]
    assert native["notes"][0] == "cuda-native means cuda-sm80+sm100 on this host"
    (cell,) = planned(matrix, "--backend", "native", CUDA_VISIBLE_DEVICES="").values()
    assert (cell["status"], "none is visible" in cell["reason"]) == ("unavailable", True)


@pytest.mark.parametrize(
    ("flags", "targets"),
    [
        ('"--generate-code=arch=compute_90,code=[sm_90]"', "sm90"),
        ('"--generate-code=arch=compute_90,code=[compute_90,lto_90]"', "ptx90 sm90"),
        (
            "-gencode arch=compute_80,code=sm_86 -gencode=arch=compute_90a,code=compute_90a",
            "ptx90a sm86",
        ),
        ("-gencode;arch=compute_80,code=sm_80", "sm80"),
        ("-arch=sm_80", "ptx80 sm80"),
        ("--cuda-gpu-arch=sm_90 --no-cuda-include-ptx=sm_90", "sm90"),
    ],
)
def test_the_audit_tells_ptx_from_binaries(flags, targets):
    assert backend_toolchain("cuda").targets_of("CUDA", f"nvcc {flags} -c a.cu") == set(
        targets.split()
    )


@pytest.mark.parametrize(
    "axes",
    [
        "--compiler gcc",
        pytest.param("--compiler CLANG", marks=pytest.mark.slow),
        pytest.param("--compiler clang22 --axis cuda_compiler=clang", marks=pytest.mark.slow),
    ],
)
def test_a_sanitizer_sees_the_host_code_in_a_cuda_source(
    tmp_path, matrix_file, nvcc, sanitizing_clang, axes
):
    body = "enable_language(CUDA)\nadd_executable(p main.cpp k.cu)\nadd_test(NAME p COMMAND p)"
    source = project(tmp_path / "p", body, main="int at(int);\nint main(int n, char**) { at(n); }")
    write(source / "k.cu", "int* volatile one = new int;\nint at(int n) { return one[n]; }")
    matrix = matrix_file("[[tests]]\ngpus = 0\n[[override]]\noptions.openmp = true", source)
    words = [sanitizing_clang["name"] if word == "CLANG" else word for word in axes.split()]
    result = run(tmp_path, matrix, *words, "--backend=sm90", "--axis=sanitizer=asan+ubsan")
    assert "heap-buffer-overflow" in result.tests["p", None]["output"], result.output


@pytest.mark.slow
def test_clang_compiles_device_code_by_itself(tmp_path):
    axes = ["--compiler", "clang19", "--compiler", "gcc", "--backend", "sm90", "--std", 23]
    axes += ["--axis", "cuda_compiler=clang", "--axis", "cuda=12.9", "--axis", "cuda=13.0"]
    result = run(tmp_path, *DEVICE, *axes)
    statuses = [cell["status"] for cell in result.cells.values()]
    assert statuses == ["built", "excluded", "excluded", "excluded"], result.output
    built = next(iter(result.cells.values()))
    assert built["toolchain"]["device_compiler"] == built["toolchain"]["cxx"]
    assert "CUDA compiler identification is Clang 19" in result.log("configure", built["id"])


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["clang19", "clang22"])
def test_clang_links_device_code_that_was_compiled_apart(tmp_path, compiler):
    axes = ["--compiler", compiler, "--axis", "cuda_compiler=clang", "--axis", "cuda=12.9"]
    apart = ["-D", "CMAKE_CUDA_SEPARABLE_COMPILATION=ON", "--build-only"]
    result = run(tmp_path, *DEVICE, "--backend", "sm90+ptx", *axes, *apart)
    assert [cell["status"] for cell in result.cells.values()] == ["built"], result.output


@pytest.mark.slow
def test_clang_for_device_code_still_finds_the_distributions_libraries(tmp_path):
    body = "find_library(MATH m REQUIRED)\nadd_executable(k k.cu)\ntarget_link_libraries(k ${MATH})"
    source = project(tmp_path / "p", body, languages="CXX CUDA")
    write(source / "k.cu", KERNEL)
    axes = ["--compiler", "clang22", "--axis", "cuda_compiler=clang", "--axis", "cuda=12.9"]
    result = run(tmp_path, "--source", source, "--backend", "sm90", *axes, "--build-only")
    assert result.cell["status"] == "built", result.output


def test_a_cross_build_is_not_given_the_hosts_library_directory():
    name, plain = "CMAKE_LIBRARY_ARCHITECTURE", OverrideRule()
    layers = [BuildSettings(defines={name: "x86_64-linux-gnu"})]
    cross = OverrideRule(defines={"CMAKE_TOOLCHAIN_FILE": "arm.cmake"})
    assert precedence.defines(plain, layers, plain)[name] == "x86_64-linux-gnu"
    assert name not in precedence.defines(cross, layers, plain)
    assert name not in precedence.defines(plain, layers, cross)


@pytest.mark.slow
def test_the_plan_equals_what_nvcc_does_for_every_pair(tmp_path):
    compilers = ["gcc11", "gcc12", "gcc13", "gcc14", "gcc15", "gcc16", "icx"]
    compilers += ["clang14", "clang17", "clang18", "clang19", "clang20", "clang21", "clang22"]
    toolkits = ["12.4", "12.9", "13.0", "13.2"]

    def toolchains(source, *axes):
        cells = run(tmp_path, "--source", source, "--build-only", *axes).cells.values()
        return [cell["toolchain"] for cell in cells]

    # A run installs them.
    by_compiler = [word for name in compilers for word in ("--compiler", name)]
    by_toolkit = ["--backend", "sm90", *(f"--axis=cuda={version}" for version in toolkits)]
    hosts = toolchains(FIXTURES / "calc", *by_compiler)
    sdks = toolchains(FIXTURES / "device", "--compiler", "gcc12", *by_toolkit)

    cells = planned(*DEVICE, *by_compiler, *by_toolkit, "--std", 20).values()
    source, wrong = write(tmp_path / "kernel.cu", KERNEL), []
    for cell, (host, sdk) in zip(cells, product(hosts, sdks), strict=True):
        command = [sdk["nvcc"], f"-ccbin={host['cxx']}", "-std=c++20", "-arch=sm_90", "-c", source]
        works = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
        if cell["status"] != ("ready" if works else "excluded"):
            wrong.append((cell["id"], cell["status"], cell["reason"]))
        print(cell["id"], cell["status"], cell["reason"] or "")
    assert wrong == []

    for sdk in sdks:
        toolkit = Sdk(version=sdk["cuda"], program=Path(sdk["nvcc"]))
        (own,) = backend_toolchain("cuda").limits(toolkit, PlanningHost(offline=True))
        (row,) = support.read_from_table(sdk["cuda"])
        assert (own.std, own.architectures) == (row.std, row.architectures), sdk["cuda"]
        versions = [*map(str, range(7, 30)), *(f"19.{minor}" for minor in range(70))]
        for family, version in product(row.hosts, versions):
            if ("." in version) == (family == "msvc"):
                said = (satisfies(version, each.hosts[family]) for each in (own, row))
                assert len(set(said)) == 1, (sdk["cuda"], family, version)
