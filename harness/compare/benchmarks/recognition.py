"""Finds the benchmark programs of a build by their contents, without starting any."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.cmake import CMakeCodeModel, CMakeProjectScan, CMakeTarget
from harness.compare.benchmarks.google_benchmark import GoogleBenchmarkProgram
from harness.compare.benchmarks.nvbench import NvbenchProgram
from harness.compare.benchmarks.program import BenchmarkProgram
from harness.pipeline import BuiltCell
from harness.system.files import contains
from harness.testing import names_benchmark

_OPTION = re.compile(r"^(?!BENCHMARK_|.*(DISABLE|SKIP|NO)_).*BENCH")
_OFF = ("OFF", "FALSE", "NO", "0")
_FRAMEWORKS: tuple[type[BenchmarkProgram], ...] = (NvbenchProgram, GoogleBenchmarkProgram)


def benchmark_programs(built: BuiltCell) -> dict[Path, type[BenchmarkProgram]]:
    """Return the framework of each benchmark program that was built."""
    found = {}
    for path, target in built.project.executables().items():
        for framework in _FRAMEWORKS if path in built.fresh else ():
            files = [path, *_running_libraries(path, target, built.project, framework)]
            if any(contains(file, framework.marks) for file in files):
                found[path] = framework
                break
    return found


def unbuilt_benchmarks(built: BuiltCell, model: CMakeCodeModel) -> list[str]:
    """Name the programs that link a benchmark framework, and that the build left out."""
    libraries = {name for framework in _FRAMEWORKS for name in framework.libraries}
    return [
        target.name
        for path, target in model.executables().items()
        if path not in built.fresh and libraries & {*map(_library_name, target.links)}
    ]


def benchmark_options(model: CMakeCodeModel, scan: CMakeProjectScan) -> list[str]:
    """Name the project's own options that are off, and whose names say that they add benchmarks."""
    named = (name for name in scan.declared if _OPTION.search(name.upper()))
    return sorted(name for name in named if model.cache.get(name, "").upper() in _OFF)


def _running_libraries(
    program: Path, target: CMakeTarget, project: CMakeCodeModel, framework: type[BenchmarkProgram]
) -> Iterator[Path]:
    """Yield the project's shared libraries that may run benchmarks on behalf of the program."""
    for library in (project.targets[name] for name in target.dependencies):
        if library.type == "SHARED_LIBRARY" and (file := library.artifact):
            name = _library_name(file.name)
            is_loaded = contains(program, [file.name.partition(".")[0].encode() + b"."])
            if (
                is_loaded
                and name not in framework.libraries
                and (names_benchmark(target.name) or contains(file, [b"\0main\0"]))
            ):
                yield file


def _library_name(file: str) -> str:
    return Path(file).name.removeprefix("-l").removeprefix("lib").partition(".")[0]
