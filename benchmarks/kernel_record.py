"""Measures what recording the kernels' registers and spills adds to the build of a CUDA cell."""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.timing import ROOT, settle
from harness.cli.main import main as harness
from harness.pipeline.kernel_record import recorded_kernels
from harness.results import read_run

_FILES, _KERNELS_PER_FILE = 4, 250
_LISTS = """cmake_minimum_required(VERSION 3.22)
project(many CUDA)
file(GLOB sources *.cu)
add_library(many STATIC ${sources})
"""
_TEMPLATE = """template <int N> __global__ void scale(float* p, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) p[i] = p[i] * N + p[i + N];
}
"""


def write_many_kernels(source: Path) -> list[str]:
    """Write a project of kernels that compile quickly, which is the worst case."""
    source.mkdir()
    (source / "CMakeLists.txt").write_text(_LISTS)
    for file in range(_FILES):
        numbers = range(file * _KERNELS_PER_FILE, (file + 1) * _KERNELS_PER_FILE)
        lines = (f"template __global__ void scale<{n}>(float*, int);\n" for n in numbers)
        (source / f"part{file}.cu").write_text(_TEMPLATE + "".join(lines))
    return ["--source", str(source)]


def copy_example(source: Path) -> list[str]:
    """Copy the bundled example."""
    shutil.copytree(ROOT / "examples" / "fuser", source)
    return ["--source", str(source), "-D", "USE_CUDA=ON", "-D", "BUILD_TEST=ON"]


def measure(arguments: list[str], scratch: Path) -> tuple[int, float, float, float]:
    """Return the number of kernels, and the seconds of the record, its stage and the cell."""
    spent = []

    def timed_record(*given: Any) -> Any:
        started = time.perf_counter()
        kernels = recorded_kernels(*given)
        spent.append(time.perf_counter() - started)
        return kernels

    places = ["--work", str(scratch / "work"), "--report", str(scratch / "run")]
    command = ["harness", "run", "--build-only", "--backend", "cuda-sm90", *places, *arguments]
    with (
        patch("harness.pipeline.stages.build.recorded_kernels", timed_record),
        patch("sys.argv", command),
        suppress(SystemExit),
    ):
        harness()
    (cell,) = read_run(scratch / "run").cells
    build = sum(span.seconds for span in cell.stages if span.stage == "build")
    return len(cell.kernels), sum(spent), build, cell.seconds


def table(name: str, write: Callable[[Path], list[str]], repeats: int) -> list[str]:
    """Return a row for each state in which a build may find its tree and the compiler cache."""
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        arguments = write(source := scratch / "source")
        with patch.dict(os.environ, CCACHE_RECACHE="1"):
            results = {"cold": [measure(arguments, scratch)]}
        for repeat in range(repeats):
            shutil.rmtree(scratch / "work")
            results.setdefault("new tree, cached objects", []).append(measure(arguments, scratch))
            (source / "notes.txt").write_text(str(repeat))
            results.setdefault("same tree, kept objects", []).append(measure(arguments, scratch))
            results.setdefault("no edit", []).append(measure(arguments, scratch))
    rows = []
    for state, runs in results.items():
        count, record, *wholes = map(statistics.median, zip(*runs, strict=True))
        shares = (f"{whole:8.3f} s {record / (whole - record):6.2%}" for whole in wholes)
        times = f"{1000 * record:7.1f} ms {' '.join(shares)}"
        rows.append(f"{name:8} {count:5.0f} kernels  {state:26} {times}")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    settle(options.cores)
    rows = table("example", copy_example, options.repeats)
    rows += table("many", write_many_kernels, options.repeats)
    print("The record, and what it adds to the build stage and to configure and build together.")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
