"""Measures the disk space and CPU time of source copies, beside a `cp -a` for each cell."""

import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import settle, timed

PROJECT = """cmake_minimum_required(VERSION 3.22)
project(p CXX)
enable_testing()
add_executable(reads reads.cpp)
add_test(NAME reads COMMAND reads WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
"""
PROGRAM = '#include <cstdio>\nint main() { return !std::fopen("data0/0.bin", "r"); }\n'
FILES_PER_DIRECTORY = 100
GIT = ("git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0")


class Shape(NamedTuple):
    files: int
    size: int
    cells: int
    in_git: bool = False


SHAPES = {
    "500 MB in 16 cells": Shape(files=50, size=10**7, cells=16),
    "100,000 files in 4 cells": Shape(files=100_000, size=1000, cells=4),
    "the same, tracked by git": Shape(files=100_000, size=1000, cells=4, in_git=True),
}


def cpu_seconds(*commands: Sequence[str | Path]) -> float:
    """Runs the commands in turn. Counts user and system time, with that of every child process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    for command in commands:
        timed(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def gigabytes(directory: Path) -> float:
    """Returns the space on disk, in which a file with several names counts once."""
    return int(subprocess.check_output(["du", "-sk", directory]).split()[0]) * 1024 / 1e9


def write_project(source: Path, shape: Shape) -> Path:
    source.mkdir()
    (source / "CMakeLists.txt").write_text(PROJECT)
    (source / "reads.cpp").write_text(PROGRAM)
    for number in range(shape.files):
        (data := source / f"data{number // FILES_PER_DIRECTORY}").mkdir(exist_ok=True)
        (data / f"{number}.bin").write_bytes(random.randbytes(shape.size))
    for arguments in (["init"], ["add", "."], ["commit", "-m", "data"]) if shape.in_git else ():
        timed([*GIT, "-C", source, *arguments])
    matrix = source.with_name("matrix.toml")
    matrix.write_text(f"[project]\nsource = 'source'\n[axes]\nown = {[*range(shape.cells)]}\n")
    return matrix


def measure(label: str, shape: Shape, scratch: Path) -> None:
    source, work, copies = scratch / "source", scratch / "work", scratch / "copies"
    run: list[str | Path] = [sys.executable, "-m", "harness", "run", write_project(source, shape)]
    run += ["--work", work, "--report", scratch / "run"]
    first, *again = (cpu_seconds(run) for _ in range(4))
    unchanged = f"{sorted(again)[1]:6.1f} s ({min(again):.1f} to {max(again):.1f})"
    print(f"{label:28}harness {gigabytes(work):6.2f} GB {first:6.1f} s {unchanged}", flush=True)
    copies.mkdir()
    copying = (["cp", "-a", str(source), f"{copies}/{cell}"] for cell in range(shape.cells))
    first = cpu_seconds(*copying)
    print(f"{'':28}cp -a   {gigabytes(copies):6.2f} GB {first:6.1f} s", flush=True)


def main() -> None:
    settle(2)
    print(f"{'':36}  on disk CPU at first, and when nothing changed")
    for label, shape in SHAPES.items():
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            measure(label, shape, Path(scratch))


if __name__ == "__main__":
    main()
