"""`harness compare --bisect` finds the commit or the release with which a regression began."""

import json
import subprocess

import pytest

from harness.compare.bisect import RegressionBisector, Release
from harness.compare.regression_probe import judge_speed, judge_spills
from harness.compare.side_builder import Checkout
from harness.model.comparison import BenchmarkChange, ChangeKind, KernelChange, SpeedVerdict
from harness.model.matrix import Cell, CompilerRequest
from harness.triage import BisectVerdict
from quick import quick_project
from support import commit, git, harness, needs_linux, write

GOOD, BAD, _, UNKNOWN = BisectVerdict


def history(directory, texts, file="state"):
    """Commit each text in turn, in one process, and return the commits."""
    parent = commit(directory)
    branch = git(directory, "symbolic-ref", "HEAD")
    script = "".join(
        f"commit {branch}\ncommitter test <test@example.invalid> {n} +0000\ndata <<.\nstep {n}\n.\n"
        + f"from {parent}\n" * (n == 0)
        + f"M 100644 inline {file}\ndata <<.\n{text}\n.\n"
        for n, text in enumerate(texts)
    )
    subprocess.run(
        ["git", "fast-import", "--quiet"], cwd=directory, input=script.encode(), check=True
    )
    git(directory, "reset", "-q", "--hard")
    return git(directory, "rev-list", "--reverse", "HEAD", f"^{parent}").split()


def spilling(name):
    counts = dict.fromkeys(("registers", "shared_bytes", "instructions"), (1, 1))
    change = ChangeKind.CHANGED
    return KernelChange(name=name, architecture="sm90", change=change, spill_bytes=(0, 8), **counts)


class StatedSpills:
    """The builder and the probe for a history whose file `state` names the kernels that spill."""

    def __init__(self, top, *names):
        self.top, self.open, self.built, self.read = top, [*map(spilling, names)], [], None

    def workspace_at(self, checkout, commit, purpose):
        return commit, []

    def build_aside(self, cell, name, commit, read):
        self.built.append(commit)
        state = git(self.top, "show", f"{commit}:state")
        return None if state == "broken" else f"has {state}"

    def judge(self, state):
        return {each: judge_spills(each, 8 * (each.name in state.split())) for each in self.open}

    def origins(self, base, bisector=None):
        bisector = bisector or RegressionBisector(self, Checkout(self.top, None), print)
        side = Release(Cell(id="cell", axes={}, compiler=CompilerRequest(name="gcc")), None)
        return {kernel.name: found for kernel, found in bisector.origins(self, side, side, base)}


@pytest.mark.parametrize("first_bad", [1, 77, 128, 200])
def test_200_commits_take_at_most_nine_builds_beside_the_two_sides(tmp_path, first_bad):
    commits = history(tmp_path, ["a b" * (n >= first_bad) for n in range(201)])
    found = (stated := StatedSpills(tmp_path, "a", "b")).origins(commits[0])
    assert {each.first_bad_commit for each in found.values()} == {commits[first_bad]}
    assert len(stated.built) == found["b"].builds <= 9
    assert f'"step {first_bad}": 8 bytes of spills, after no spills' in found["a"].evidence


def test_two_causes_are_told_apart_and_tried_first_in_the_next_cell(tmp_path):
    commits = history(tmp_path, ["a " * (n >= 9) + "b" * (n >= 40) for n in range(64)])
    stated = StatedSpills(tmp_path, "a", "b")
    bisector = RegressionBisector(stated, Checkout(tmp_path, None), print)
    found = stated.origins(commits[0], bisector)
    assert (found["a"].first_bad_commit, found["b"].first_bad_commit) == (commits[9], commits[40])
    stated.open = [spilling("b")]
    assert stated.origins(commits[0], bisector)["b"].builds <= 5


@pytest.mark.parametrize(
    ("states", "base", "evidence"),
    [
        (["", "", "broken", "broken", "a", "a"], 0, "It began with one of 3 commits"),
        (["", "", "broken"], 0, "or with a change that is not committed"),
        (["", "", ""], 0, "does not have it. The cause is not committed yet"),
        (["", "a", "a", "a", ""], 0, "does not have it. The cause is not committed yet"),
        (["", "a", "a", "a", "broken"], 0, "or with a change that is not committed"),
        (["", ""], 1, "does not have it. The cause is not committed yet"),
    ],
)
def test_no_commit_is_named_without_proof(tmp_path, states, base, evidence):
    commits = history(tmp_path, states)
    write(tmp_path / "state", "a")
    (found,) = StatedSpills(tmp_path, "a").origins(commits[base]).values()
    assert found.first_bad_commit is None and evidence in found.evidence


@pytest.mark.parametrize("own_commits", [0, 3])
def test_a_branch_is_not_blamed_for_an_improvement_of_the_base(tmp_path, own_commits):
    commits = history(tmp_path, ["a", "a", ""])
    git(tmp_path, "checkout", "-qb", "branch", commits[1])
    for _ in range(own_commits):
        commit(tmp_path)
    (found,) = StatedSpills(tmp_path, "a").origins(commits[2]).values()
    assert found.first_bad_commit is None
    assert found.evidence.startswith(commits[1][:10]) and "improvement" in found.evidence


def timed(ratio, interval):
    verdict = SpeedVerdict.SLOWER
    return BenchmarkChange(binary="b", name="n", ratio=ratio, interval=interval, verdict=verdict)


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1.15, 1.25), BAD),
        ((1.02, 1.30), BAD),
        ((0.50, 0.60), GOOD),
        ((1.03, 1.06), GOOD),
        ((0.90, 1.15), GOOD),
        ((0.95, 1.25), UNKNOWN),
        ((1.05, 1.15), UNKNOWN),
        (None, UNKNOWN),
    ],
)
def test_a_step_is_judged_only_if_its_interval_fits_one_side(interval, verdict):
    assert judge_speed(timed(1.21, (1.18, 1.24)), timed(1.1, interval)).verdict is verdict


def bisected(scratch, source, *flags):
    places = "--work", scratch / "work", "--report", scratch / "run"
    done = harness("compare", "--source", source, *places, "--bisect", "--json", *flags)
    assert done.returncode == 0, done.stderr
    (pair,) = json.loads(done.stdout)["pairs"]
    return pair, done.stderr


BENCHMARK = """
#include <benchmark/benchmark.h>
extern const double seconds;
void Work(benchmark::State& state) { for (auto _ : state) state.SetIterationTime(seconds); }
BENCHMARK(Work)->UseManualTime();
BENCHMARK_MAIN();
"""


@needs_linux("conda-forge's Google Benchmark")
def test_a_slowdown_among_200_commits_is_found_in_at_most_12_builds(tmp_path, installed):
    prefix, log = installed("benchmark"), tmp_path / "builds"
    lists = f"""
        add_executable(bench bench.cpp speed.cpp)
        target_include_directories(bench PRIVATE {prefix}/include)
        target_link_libraries(bench {prefix}/lib/libbenchmark.so)
        add_custom_command(TARGET bench POST_BUILD COMMAND echo built >> {log})
    """
    source = quick_project(tmp_path / "source", lists, bench=BENCHMARK)
    speeds = [
        f"extern const double seconds = {0.0012 if n >= 137 else 0.001}, n = {n};"
        for n in range(201)
    ]
    commits = history(source, speeds, "speed.cpp")
    pair, said = bisected(tmp_path, source, "--base", commits[0])
    (found,) = (each["origin"] for each in pair["benchmarks"])
    assert found["first_bad_commit"] == commits[137]
    assert len(log.read_text().split()) == found["builds"] + 2 <= 12
    assert '"step 137": 1.20 x the old time, after 1.00 x the old time.' in said


KERNEL = """
__global__ void __launch_bounds__(1024, BLOCKS) mix(float* data, int rounds) {
  float v[40];
  for (int n = 0; n < 40; ++n) v[n] = data[n * 1024 + threadIdx.x];
  while (rounds--) for (int n = 0; n < 40; ++n) v[n] += v[(n + 1) % 40] * v[(n + 7) % 40];
  for (int n = 0; n < 40; ++n) data[n * 1024 + threadIdx.x] = v[n];
}
"""


def cuda_library(directory):
    write(directory / "mix.cu", '#include "blocks.h"' + KERNEL)
    return quick_project(directory, "add_library(mix STATIC mix.cu)", languages="CXX CUDA")


@needs_linux("CUDA's toolkit beside gcc")
def test_a_kernel_that_began_to_spill_is_taken_to_its_commit(tmp_path):
    source = cuda_library(tmp_path / "source")
    commits = history(source, [f"#define BLOCKS {n}" for n in (1, 2, 2)], "blocks.h")
    pair, _ = bisected(tmp_path, source, "--backend", "cuda-sm90", "--base", commits[0])
    (kernel,) = pair["kernels"]
    assert (kernel["name"], kernel["spill_bytes"][0]) == ("mix(float*, int)", 0)
    assert (kernel["origin"]["first_bad_commit"], kernel["origin"]["builds"]) == (commits[1], 2)


@pytest.mark.slow
@needs_linux("CUDA from conda-forge")
def test_a_kernel_that_began_to_spill_is_taken_to_its_release(tmp_path):
    source = cuda_library(tmp_path / "source")
    is_late = "__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1209"
    write(source / "blocks.h", f"#define BLOCKS ({is_late} ? 2 : 1)")
    axes = "--backend", "cuda-sm90", "--axis", "cuda=12.6", "--axis", "cuda=13.0"
    pair, _ = bisected(tmp_path, source, *axes, "--cells", "*12.6", "*13.0")
    (kernel,) = pair["kernels"]
    assert kernel["origin"]["releases"] == {"last_good": "cuda12.8", "first_bad": "cuda12.9"}
