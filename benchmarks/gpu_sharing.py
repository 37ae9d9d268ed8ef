"""Times the default sharing of a GPU beside fixed values of processes_per_gpu.

It needs an NVIDIA GPU, nvcc and GoogleTest. It generates its suites, none of which CTest knows.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import settle
from harness.cache import layout
from harness.system.limits import HostLimits

LIMIT = 1.2
# Each case spends `host` milliseconds on the CPU, holds `percent` of the GPU's memory for `held`
# milliseconds, and runs a kernel for `kernel` milliseconds. If it gets no memory, it fails
# or `skips`. All of these may depend on its number, n.
SUITES = {
    "host": {"cases": "320", "host": "n % 40 == 7 ? 2000 : 50 + n * 37 % 400"},
    "short": {"cases": "400", "host": "20"},
    "kernels": {"cases": "60", "host": "5", "kernel": "100"},
    "fails": {"cases": "40", "host": "50", "percent": "60", "held": "50"},
    "skips": {"cases": "40", "host": "50", "percent": "60", "held": "50", "skips": "true"},
    "brief": {"cases": "60", "host": "50", "percent": "60"},
    "mixed": {
        "cases": "160",
        "host": "150",
        "percent": "n % 16 == 9 ? 60 : 0",
        "held": "n % 16 == 9 ? 400 : 0",
        "skips": "n % 32 == 9",
    },
}
TIMED = ("host", "short", "kernels")
FIELDS = ("cases", "host", "percent", "held", "kernel", "skips")

CMAKE = """\
cmake_minimum_required(VERSION 3.24)
project(sharing LANGUAGES CXX CUDA)
find_package(GTest REQUIRED)
add_executable(suite suite.cu)
target_link_libraries(suite GTest::gtest_main)
"""
SOURCE = """\
#include <gtest/gtest.h>
#include <time.h>
#include <unistd.h>

__global__ void store(int* out, int value, long long milliseconds) {
  for (long long round = 0; round < milliseconds * 1000; ++round) __nanosleep(1000);
  *out = value;
}

double cpu_milliseconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

struct Shape {
  int cases, host, percent, held, kernel, skips;
};

Shape shape_of(int n) {
  const std::string name = getenv("SHARING_SUITE");
@shapes@
  return {};
}

struct Suite : testing::TestWithParam<int> {};

TEST_P(Suite, Case) {
  const int n = GetParam();
  const Shape shape = shape_of(n);
  size_t free = 0, total = 0;
  ASSERT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  for (const double end = cpu_milliseconds() + shape.host; cpu_milliseconds() < end;) {}
  int* on_device = nullptr;
  const bool fits = !cudaMalloc(&on_device, sizeof(int) + total / 100 * shape.percent);
  cudaGetLastError();
  if (!fits && shape.skips) GTEST_SKIP();
  ASSERT_TRUE(fits);
  store<<<1, 1>>>(on_device, n, shape.kernel);
  int on_host = -1;
  EXPECT_EQ(cudaMemcpy(&on_host, on_device, sizeof(int), cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(on_host, n);
  usleep(1000 * shape.held);
  cudaFree(on_device);
}

INSTANTIATE_TEST_SUITE_P(All, Suite, testing::Range(0, shape_of(0).cases));
"""


@dataclass(frozen=True)
class Outcome:
    seconds: float
    """From the end of the build to the end of the cell."""
    verdicts: Counter[str]
    code: int

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in self.verdicts.items())
        return f"{self.seconds:6.2f} s  exit {self.code}  {counts}"


@dataclass(frozen=True)
class Suite:
    name: str
    directory: Path
    flags: Sequence[str]

    def forget(self) -> None:
        shutil.rmtree(layout.timings(self.directory / "source"), ignore_errors=True)
        layout.conflicts(self.directory / "source").unlink(missing_ok=True)

    def run(self, processes: int | None) -> Outcome:
        matrix, report = self.directory / "matrix.toml", self.directory / "run"
        rule = f"[[tests]]\nprocesses_per_gpu = {processes}\n" if processes else ""
        matrix.write_text(f"[project]\nsource = 'source'\n{rule}")
        harness = [sys.executable, "-m", "harness"]
        command = [*harness, "run", str(matrix), "--backend", "cuda-native", "--strict"]
        command += ["--work", str(self.directory / "work"), "--report", str(report), *self.flags]
        env = {**os.environ, "SHARING_SUITE": self.name}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        shown = subprocess.run(
            [*harness, "show", str(report), "--json"], capture_output=True, check=False
        )
        cells = json.loads(shown.stdout)["cells"] if shown.stdout else []
        if not (cells and cells[0]["tests"]):
            sys.exit(f"{self.name} ran no case:\n{done.stdout}{done.stderr}")
        seconds = next(span["seconds"] for span in cells[0]["stages"] if span["stage"] == "test")
        verdicts = Counter(test["verdict"] for test in cells[0]["tests"])
        return Outcome(seconds, verdicts, done.returncode)

    def first_and_later(self, processes: int | None) -> tuple[Outcome, Outcome]:
        self.forget()
        return self.run(processes), self.run(processes)


def generate(source: Path) -> None:
    """Write one program for all suites, which a variable chooses among."""
    values = {name: ", ".join(s.get(key, "0") for key in FIELDS) for name, s in SUITES.items()}
    shapes = (f'  if (name == "{name}") return {{{each}}};' for name, each in values.items())
    source.mkdir(parents=True)
    (source / "CMakeLists.txt").write_text(CMAKE)
    (source / "suite.cu").write_text(SOURCE.replace("@shapes@", "\n".join(shapes)))


def compare(suite: Suite, fixed: Sequence[int], repeats: int) -> None:
    """Print the medians of each setting, and the default's ratio to the best fixed one."""
    print(f"\n{suite.name}: seconds of tests\n  {'processes_per_gpu':20}{'first':>8}{'later':>8}")
    medians = {}
    for processes in [*fixed, None]:
        rounds = [suite.first_and_later(processes) for _ in range(repeats)]
        if bad := [run for pair in rounds for run in pair if {*run.verdicts} != {"passed"}]:
            sys.exit(f"{suite.name} did not pass: {bad[0]}")
        columns = zip(*rounds, strict=True)
        medians[processes] = [statistics.median(run.seconds for run in runs) for runs in columns]
        print(f"  {processes or 'default':<20}" + "".join(f"{s:8.2f}" for s in medians[processes]))
    ratios = [medians[None][n] / min(medians[each][n] for each in fixed) for n in range(2)]
    over = f"  over {LIMIT}" * (max(ratios) > LIMIT)
    print(f"  {'default / best fixed':20}" + "".join(f"{each:8.2f}" for each in ratios) + over)


def check(suite: Suite, repeats: int) -> None:
    """Print the verdicts of a suite whose cases do not all fit on the GPU together."""
    print(f"\n{suite.name}")
    suite.forget()
    print(f"  {'one process':16}{suite.run(1)}")
    for _ in range(repeats):
        for label, run in zip(("first", "later"), suite.first_and_later(None), strict=True):
            wrong = "  wrong" * bool(run.code or run.verdicts["skipped"])
            print(f"  {f'default, {label}':16}{run}{wrong}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), metavar="|".join(SUITES))
    parser.add_argument("--cores", type=int, default=HostLimits().cores())
    parser.add_argument("--fixed", type=int, nargs="+", default=[2, 4, 8, 12, 16])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--offline", action="store_true", help="have the harness download nothing")
    given = parser.parse_args()
    if unknown := [name for name in given.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]}. Choose from {', '.join(SUITES)}.")
    if not shutil.which("nvidia-smi"):
        print("This benchmark needs an NVIDIA GPU, and this host has no nvidia-smi.")
        return
    settle(given.cores)
    flags = ["-j", str(given.cores), *(["--offline"] if given.offline else [])]
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        generate(Path(scratch, "source"))
        for name in given.suites:
            suite = Suite(name, Path(scratch).resolve(), flags)
            if name in TIMED:
                compare(suite, given.fixed, given.repeats)
            else:
                check(suite, given.repeats)
            suite.forget()


if __name__ == "__main__":
    main()
