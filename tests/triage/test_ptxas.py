"""Triage with real releases of ptxas, of which those up to 13.0 miscompile the fixture.

There is no GPU, so the case reads its own machine code, and fails if it has the wrong instruction.
"""

import os
import shutil
import sys
from threading import Event

import pytest

from faulty import GCC, finding, red_run
from harness.toolchains import PlanningHost, install_conda_env
from harness.triage import TriageOptions, steps, triage_run
from harness.triage.bisect import toolkits
from harness.triage.bisect.assemblers import ptxas_conda_env
from harness.triage.classify import cases
from quick import quick_project
from support import FIXTURES, ROOT, capture, needs_linux, run, script, wrapper, write

pytestmark = needs_linux("CUDA, and a program that reads itself")
CUDA = (*GCC, "--backend", "cuda-sm90", "--axis", "cuda=13.0")
BUMP = "bump(unsigned short*, unsigned int const*)"
READS_ITSELF = """
#include <cstdio>
int main() {{
  unsigned char c[16];
  FILE* self = std::fopen("/proc/self/exe", "rb");
  for (long at = 0; !std::fseek(self, at, SEEK_SET) && std::fread(c, 16, 1, self); at += 8)
    if ({}) return 1;
}}
"""
ADDS_NOTHING = "c[0] == 0x36 && c[1] == 0x78 && c[9] == 2 && !(c[4] | c[5] | c[6] | c[7] | c[8])"
"""This is VIADD.16x2 with a constant of 0."""
FUSES = "c[0] == 0x23 && c[1] == 0x72 && c[14] % 16 == 15 && !(c[5] | c[9] | c[10] | c[11] | c[12])"
"""This is FFMA of three registers."""


def ptxas_of(release):
    conda_env = ptxas_conda_env(release, PlanningHost(offline=False))
    install_conda_env(conda_env, print, Event())
    return conda_env.prefix / "bin/ptxas"


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """A simulated GPU, on a host where ptxas 13.1 is installed."""
    ptxas_of("13.1")
    simulation = str(ROOT / "tests/simulated_gpu.py")
    wrapper(tmp_path / "bin/nvidia-smi", sys.executable, "-S", simulation)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("SCRIPTS", str(tmp_path))
    monkeypatch.setenv("SIMULATED_UUID", f"GPU-{os.getpid()}")


@pytest.fixture
def explain(monkeypatch, gpu):
    """Triages in this process, without the builds that sanitizers and other toolkits cost."""
    monkeypatch.setattr(cases, "_run_checks", lambda *_, **__: False)
    monkeypatch.setattr(toolkits, "cuda_releases", lambda _: [])

    def explain(directory, *, is_clean=True):
        monkeypatch.setattr(steps, "check_device_code", lambda *_: is_clean)
        run, _ = triage_run(TriageOptions(directory=directory, budget=900, offline=True), print)
        (found,) = run.triage.findings
        return found, "\n".join(found.evidence)

    return explain


def red_lanes(tmp_path, fails_if=ADDS_NOTHING, more="", flags="", axes=CUDA):
    source = shutil.copytree(FIXTURES / "packed_add", tmp_path / "p")
    write(source / "check.cpp", READS_ITSELF.format(fails_if))
    with (source / "lanes.cu").open("a") as file:
        file.write(more)
    flags += " --no-compress" * ("cuda_compiler=clang" not in axes)
    with (source / "CMakeLists.txt").open("a") as file:
        file.write(f'string(APPEND CMAKE_CUDA_FLAGS " {flags}")\n')
    return red_run(tmp_path, source, *axes).directory


def test_wrong_code_needs_clean_tools_and_comes_with_its_ptx(tmp_path, explain):
    directory = red_lanes(tmp_path)
    found, evidence = explain(directory, is_clean=False)
    assert (found.kind, found.kernel, found.reduced) == ("unknown", BUMP, None)
    assert "not all four tools of compute-sanitizer ran" in evidence
    found, evidence = explain(directory)
    assert (found.kind, found.file, found.kernel) == ("wrong-code", "lanes.cu", BUMP)
    assert "with ptxas -O1, and not with ptxas -O0" in evidence and "ptxas 13.1 passes" in evidence
    report = directory / found.reduced
    entries = [(report / f"{n}.ptx").read_text().count(".entry") for n in ("original", "reduced")]
    assert entries == [3, 1] and "V13.1" in (report / "versions.txt").read_text()
    words = (report / "command.txt").read_text().split()
    assert capture([ptxas_of("13.1"), *words[1:]], cwd=report).returncode == 0


@pytest.mark.slow
def test_without_a_working_sanitizer_nothing_is_wrong_code(tmp_path, gpu):
    script(tmp_path / "bin/compute-sanitizer", 'test "$1" = --version\n')
    found = finding(red_lanes(tmp_path))
    assert (found["kind"], found["kernel"], found["reduced"]) == ("unknown", BUMP, None)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "-lineinfo -gencode=arch=compute_80,code=sm_80"])
def test_kernels_are_bisected_if_several_get_other_code(tmp_path, explain, flags):
    more = """
    __device__ int total;
    __device__ __noinline__ int add(int x) { return total += x; }
    __global__ void spare(int* p) { for (int n = 0; n < p[0]; ++n) p[n] = add(p[n] / p[n + 1]); }
    __global__ void wave(double* p) { *p = sin(*p) * add(2); }
    """
    found, evidence = explain(red_lanes(tmp_path, more=more, flags=flags))
    assert (found.kind, found.kernel) == ("wrong-code", BUMP)
    assert f"fails when only {BUMP} is assembled as usual" in evidence


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["nvcc", "clang"])
def test_ptxas_is_swapped_in_an_installed_toolkit_and_under_clang(tmp_path, explain, compiler):
    # clang makes no packed add of __vadd2.
    more = """
    #ifndef __NVCC__
    __global__ void own(unsigned short* p, unsigned x) {
      asm("{ .reg .b32 s, k; .reg .b16 h; mov.b32 k, 65537;"
          "add.s16x2 s, %1, k; mov.b32 {%0, h}, s; }" : "=h"(*p) : "r"(x + threadIdx.x));
    }
    #endif
    """
    axes = ("--compiler", "clang19", "--backend", "cuda-sm90", "--axis", "cuda=12.9")
    axes += ("--axis", f"cuda_compiler={compiler}")
    found, _ = explain(red_lanes(tmp_path, more=more, axes=axes))
    kernel = "own(unsigned short*, unsigned int)" if compiler == "clang" else BUMP
    assert found.title == f"ptxas 12.9.86 miscompiles {kernel} in lanes.cu"


@pytest.mark.slow
def test_what_ptxas_fuses_is_not_wrong_code(tmp_path, explain):
    more = r"""__global__ void fuse(float* p) {
      asm("{ .reg .f32 t; mul.f32 t, %1, %2; add.f32 %0, t, %3; }"
          : "=f"(p[0]) : "f"(p[1]), "f"(p[2]), "f"(p[3]));
    }"""
    found, _ = explain(red_lanes(tmp_path, FUSES, more))
    assert (found.kind, found.kernel, found.reduced) == ("behaviour-differs", "fuse(float*)", None)


@pytest.mark.slow
def test_a_difference_in_the_front_end_is_not_wrong_code(tmp_path, explain, monkeypatch):
    monkeypatch.setattr(toolkits, "cuda_releases", lambda _: ["12.9", "13.0"])
    more = "__global__ void mark(int* p) { *p = 0x51c0ffe0 + __CUDACC_VER_MAJOR__; }"
    marked = "c[4] == 0xed && c[5] == 0xff && c[6] == 0xc0 && c[7] == 0x51"
    directory = red_lanes(tmp_path, marked, more)
    assert run(tmp_path / "old", "--source", tmp_path / "p", *CUDA[:-1], "cuda=12.9").code == 0
    found, evidence = explain(directory)
    assert found.kind != "wrong-code" and found.bisected.last_good == "cuda12.9"
    assert "CUDA 12.9 passes, but its ptxas alone does not" in evidence


@pytest.mark.slow
def test_a_crash_of_ptxas_gets_its_kernel_and_an_older_release(tmp_path, gcc):
    """The toolkit is a copy of the host's, with a ptxas that crashes when it optimises `bump`."""
    ptxas_of("12.9")
    real = capture(["sh", "-c", "nvcc --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/.* _HERE_=//p'"])
    home, tools = tmp_path / "cuda", real.stdout.strip()
    shutil.copytree(f"{tools}/..", home, symlinks=True, copy_function=os.symlink)
    for name in ("nvcc", "ptxas"):
        (home / "bin" / name).unlink()
    shutil.copy(f"{tools}/nvcc", home / "bin")
    crashes = f"""
    case "$*" in *--version*|*-O0*) ;; *--entry*bump*) kill -SEGV $$ ;; *--entry*) ;; *)
      for word; do case $word in *.ptx) grep -q bump "$word" && kill -SEGV $$ ;; esac; done
    esac
    exec {tools}/ptxas "$@"
    """
    script(home / "bin/ptxas", crashes)
    write(tmp_path / "p/lanes.cu", (FIXTURES / "packed_add/lanes.cu").read_text())
    source = quick_project(tmp_path / "p", "add_library(k OBJECT lanes.cu)", languages="CXX CUDA")
    directory = red_run(tmp_path, source, *CUDA, CUDA_HOME=home).directory
    found = finding(directory, CUDA_HOME=home)
    assert (found["kind"], found["kernel"]) == ("compiler-crash", BUMP)
    assert "with ptxas -O1, and not with ptxas -O0" in found["evidence"]
    assert "ptxas 12.9 passes" in found["evidence"] or "ptxas 13.1 passes" in found["evidence"]
    assert (directory / found["reduced"] / "reduced.ptx").read_text().count(".entry") == 1
