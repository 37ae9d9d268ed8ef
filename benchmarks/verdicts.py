"""Counts the verdicts of `harness compare` on builds whose true speeds are known.

By default it uses Google Benchmark from conda-forge. With --nvbench it times a kernel on an NVIDIA
GPU, and needs nvcc and an installed NVBench.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.model.comparison import SpeedVerdict

TRIALS = 20
MATRIX = '[project]\nsource = "source"\n'
HOST_MATRIX = MATRIX + '[dependencies.benchmark]\nconda = "benchmark"\n'
# A tight loop really is faster or slower for where it lies in a cache line. So that the builds are
# of equal speed, functions move by whole lines.
HOST_CMAKE = """\
cmake_minimum_required(VERSION 3.24)
project(verdicts CXX)
find_package(benchmark REQUIRED)
add_executable(bench variant.cpp bench.cpp)
target_compile_options(bench PRIVATE -falign-functions=64)
target_link_libraries(bench benchmark::benchmark_main)
"""
HOST_SOURCE = """\
#include <benchmark/benchmark.h>
#include <unordered_map>
#include <vector>

extern const int percent;

void Arithmetic(benchmark::State& state) {
  unsigned long x = 1;
  for (auto _ : state) {
    for (int n = 0; n < percent * 100; ++n) x = (x ^ x >> 7) * 6364136223846793005UL + 1;
    benchmark::DoNotOptimize(x);
  }
}
BENCHMARK(Arithmetic);

void Memory(benchmark::State& state) {
  std::vector<int> values(1 << 14, 1);
  for (auto _ : state)
    for (int n = 0; n < percent; ++n) {
      long sum = 0;
      for (int value : values) sum += value;
      benchmark::DoNotOptimize(sum);
    }
}
BENCHMARK(Memory);

void Allocation(benchmark::State& state) {
  for (auto _ : state)
    for (int n = 0; n < percent; ++n) {
      std::unordered_map<int, int> map;
      for (int key = 0; key < 100; ++key) map[key * 7919] = key;
      benchmark::DoNotOptimize(map);
    }
}
BENCHMARK(Allocation);
"""
HOST_VARIANT = """\
extern const int percent = {percent};
extern const char unused[{data}] = {{1}};
void never_called() {{ asm(".skip {code}"); }}
"""
DEVICE_CMAKE = """\
cmake_minimum_required(VERSION 3.24)
project(verdicts CXX CUDA)
find_package(nvbench REQUIRED)
add_executable(bench variant.cpp bench.cu)
target_link_libraries(bench nvbench::main)
"""
DEVICE_SOURCE = """\
#include <nvbench/nvbench.cuh>

extern const bool is_slowed;

__global__ void iterate(float* out, int steps) {
  float x = threadIdx.x;
  for (int n = 0; n < steps; ++n) x = x * 0.999f + 1;
  out[blockIdx.x * blockDim.x + threadIdx.x] = x;
}

void kernel(nvbench::state& state) {
  const int steps = 1000 * (100 + is_slowed * state.get_float64("Percent")) + 0.5;
  float* out;
  NVBENCH_CUDA_CALL(cudaMalloc(&out, 1024 * 256 * sizeof(float)));
  state.exec([&](nvbench::launch& launch) {
    iterate<<<1024, 256, 0, launch.get_stream()>>>(out, steps);
  });
  NVBENCH_CUDA_CALL(cudaFree(out));
}
NVBENCH_BENCH(kernel)
    .add_float64_axis("Percent", {@percents@})
    .add_int64_axis("Trial", nvbench::range(1, @trials@));
"""
_Row = dict[str, Any]


def commit(scratch: Path, matrix: str, files: dict[str, str]) -> None:
    """Writes a project and its matrix, and commits the project."""
    (scratch / "matrix.toml").write_text(matrix)
    (source := scratch / "source").mkdir()
    for name, text in files.items():
        (source / name).write_text(text)
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "The old side"]):
        subprocess.run([*git, *words], cwd=source, check=True)


def compare(scratch: Path, variant: str, flags: Sequence[str]) -> list[_Row]:
    """Returns the benchmarks of a comparison of the commit with this variant."""
    (scratch / "source" / "variant.cpp").write_text(variant)
    command = [sys.executable, "-m", "harness", "compare", "matrix.toml", "--base", "HEAD"]
    command += ["--json", "--work", "work", "--report", "run", "--compiler", "gcc", *flags]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
    rows: list[_Row] = json.loads(done.stdout)["pairs"][0]["benchmarks"] if done.stdout else []
    if done.returncode or not rows or not all(row["rounds"] for row in rows):
        sys.exit(f"The benchmarks did not all run:\n{done.stderr[-3000:]}")
    return rows


def summary(rows: Sequence[_Row]) -> str:
    counts = Counter(row["verdict"] for row in rows)
    ratios, rounds = sorted(row["ratio"] for row in rows), [row["rounds"] for row in rows]
    return (
        ", ".join(f"{counts[verdict]} {verdict}" for verdict in SpeedVerdict)
        + f"; ratios {ratios[0]:.4f} to {ratios[-1]:.4f}"
        + f"; {statistics.median(rounds):g} rounds, at most {max(rounds)}"
    )


def on_host(scratch: Path, options: argparse.Namespace, flags: Sequence[str]) -> None:
    """Compares one commit with many builds, each of which has its code and data elsewhere."""
    files = {"CMakeLists.txt": HOST_CMAKE, "bench.cpp": HOST_SOURCE}
    old = HOST_VARIANT.format(percent=100, data=1, code=1)
    commit(scratch, HOST_MATRIX, files | {"variant.cpp": old})
    for percent, count in ((100, options.equal), (115, options.slower)):
        comparisons, started = [], time.monotonic()
        for _ in range(count):
            data, code = random.randrange(2, 8192), random.randrange(2, 8192)
            variant = HOST_VARIANT.format(percent=percent, data=data, code=code)
            comparisons.append(compare(scratch, variant, flags))
        print(
            f"{count} comparisons with {percent}% of the work, {time.monotonic() - started:.0f} s"
        )
        for rows in zip(*comparisons, strict=True):
            print(f"  {rows[0]['name']:12} {summary(rows)}", flush=True)


def on_device(scratch: Path, options: argparse.Namespace, flags: Sequence[str]) -> None:
    """Makes one comparison, in which each size of slowdown has many benchmarks."""
    source = DEVICE_SOURCE.replace("@percents@", ", ".join(map(repr, options.percent)))
    files = {"CMakeLists.txt": DEVICE_CMAKE, "bench.cu": source.replace("@trials@", str(TRIALS))}
    matrix = f"{MATRIX}[dependencies.nvbench]\nprefix = '{options.nvbench.resolve()}'\n"
    commit(scratch, matrix, files | {"variant.cpp": "extern const bool is_slowed = false;"})
    started = time.monotonic()
    variant = "extern const bool is_slowed = true;"
    rows = compare(scratch, variant, ["--backend", options.backend, *flags])
    print(f"{len(rows)} benchmarks in one comparison, {time.monotonic() - started:.0f} s")
    for percent in options.percent:
        own = [row for row in rows if f"/Percent={percent:.5g}/" in row["name"]]
        print(f"  {percent:5g}% more work: {summary(own)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the command.")
    parser.add_argument("--equal", type=int, default=100, help="comparisons of equal builds")
    parser.add_argument(
        "--slower", type=int, default=TRIALS, help="comparisons with 15%% more work"
    )
    parser.add_argument("--nvbench", type=Path, metavar="PREFIX")
    parser.add_argument("--backend", default="cuda-native")
    parser.add_argument("--percent", type=float, nargs="+", default=[5.2, 5.5, 6.0])
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        (on_device if options.nvbench else on_host)(Path(scratch), options, flags)


if __name__ == "__main__":
    main()
