"""Times a matrix beside a loop that takes its cells in turn through cmake, ninja and their tests.

The loop has each cell's compiler and defines, all the cores, and no compiler cache.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import host_heavy
from benchmarks.timing import ROOT, settle, timed
from harness import load_matrix, plan
from harness.cmake.cell_dir import build_tool_path
from harness.cmake.configure.injected_scripts import assertion_settings
from harness.toolchains.backends.cuda.devices import visible_nvidia_gpus
from harness.toolchains.build_config import BuildConfig
from harness.toolchains.host import PlanningHost
from harness.toolchains.resolve.resolver import resolve_cell

NEEDS_A_GPU = "test_cuda"
ARCHITECTURES = ("sm80", "sm89", "sm90")
EDITED = "src/passes.cpp"
TRACEABLE = """
[project]
source = "calc"
[axes]
compiler = ["gcc", "clang"]
std = [17, 20]
config = ["Release", "Debug"]
"""


class Project:
    """One matrix, and the two ways to take it through its cells."""

    def __init__(self, file: Path, cores: int, *, offline: bool) -> None:
        self._directory, self._cores = file.parent, cores
        self._command: list[str | Path] = [sys.executable, "-m", "harness", "run", file]
        self._command += ["--work", self._directory / "work", "--report", self._directory / "run"]
        self._command += [f"-j{cores}", *["--offline"] * offline]
        planned = plan(load_matrix(file), offline=offline).cells
        if any(cell.toolchain and cell.toolchain.installs for cell in planned):
            print("Installing the toolchains first.", flush=True)
            timed([*self._command, "--build-only"])
            self.wipe()
        matrix, host = plan(load_matrix(file), offline=True).matrix, PlanningHost(offline=True)
        resolved = [resolve_cell(matrix, cell, host) for cell in matrix.cells]
        for each in (each for each in resolved if not each.build_config):
            sys.exit(f"{each.planned.id} is {each.planned.status}: {each.planned.reason}")
        self.cells = [each.build_config for each in resolved if each.build_config]
        self._project = matrix.project

    def harness(self, *flags: str) -> float:
        env = {"CCACHE_DIR": str(self._directory / "ccache")}
        return timed([*self._command, *flags], envs=[env]).seconds

    def compiled(self) -> int:
        """Return the number of objects that the last run really compiled, in all its cells."""
        shown = [sys.executable, "-m", "harness", "show", str(self._directory / "run"), "--json"]
        cells = json.loads(subprocess.check_output(shown))["cells"]
        return sum(len(cell["compiled"]) for cell in cells)

    def take_compiler_cache_of(self, other: "Project") -> None:
        shutil.copytree(other._directory / "ccache", self._directory / "ccache")

    def wipe(self) -> None:
        shutil.rmtree(self._directory / "work")

    def edit(self) -> None:
        with (self._project.source / EDITED).open("a") as file:
            print(f"int edited_at_{time.time_ns()} = 1;", file=file)

    def loop(self, *, tests: bool = True) -> float:
        return sum(
            self._configure(cell, "loop") + self._ninja(cell) + (self._test(cell) if tests else 0)
            for cell in self.cells
        )

    def least_after_an_edit(self, cells: Sequence[BuildConfig]) -> float:
        """Time a fresh configure of each cell, and the compile and links that the edit causes."""
        shutil.rmtree(self._directory / "fresh", ignore_errors=True)
        return sum(self._configure(cell, "fresh") + self._ninja(cell) for cell in cells)

    def _configure(self, cell: BuildConfig, directory: str) -> float:
        defines = {
            **cell.plus(assertion_settings(cell)).defines,
            "CMAKE_MAKE_PROGRAM": build_tool_path("ninja"),
        }
        if variable := self._project.std_variable:
            defines[variable] = str(cell.std)
        places = [
            "-S",
            str(self._project.source),
            "-B",
            str(self._directory / directory / cell.cell.id),
        ]
        flags = [f"-D{name}={value}" for name, value in defines.items()]
        return timed(
            [build_tool_path("cmake"), *places, "-GNinja", *flags], envs=[cell.env]
        ).seconds

    def _ninja(self, cell: BuildConfig) -> float:
        build = self._directory / "loop" / cell.cell.id
        return timed(
            [build_tool_path("ninja"), "-C", build, f"-j{self._cores}"], envs=[cell.env]
        ).seconds

    def _test(self, cell: BuildConfig) -> float:
        left_out = () if visible_nvidia_gpus() else (NEEDS_A_GPU,)
        found = (self._directory / "loop" / cell.cell.id).glob("tests/test_*")
        started = time.perf_counter()
        with ThreadPoolExecutor(self._cores) as pool:
            list(pool.map(lambda p: timed([p]), (p for p in found if p.name not in left_out)))
        return time.perf_counter() - started


def row(label: str, seconds: float, peer: float) -> None:
    ratios = f"{seconds / peer:6.2f} x the peer's {peer:.2f} s, {peer / seconds:5.1f} x as fast"
    print(f"  {label:46}{seconds:7.2f} s {ratios}", flush=True)


def architectures(scratch: Path, cores: int, *, offline: bool) -> None:
    """Time a project that uses `__FILE__` for one architecture, for three, and somewhere else."""

    def project(checkout: str, chosen: Sequence[str]) -> Project:
        return Project(host_heavy.write_project(scratch / checkout, chosen), cores, offline=offline)

    one, three = project("one/passes", ARCHITECTURES[:1]), project("three/passes", ARCHITECTURES)
    objects = len(ARCHITECTURES) * (host_heavy.SOURCES + 2)
    print(f"A project with __FILE__, cold, on {cores} cores.")
    alone, together, plain = one.harness(), three.harness(), three.loop()
    row("three architectures beside one", together, alone)
    row("three architectures beside the loop", together, plain)
    print(f"  {three.compiled()} of their {objects} objects were compiled.")
    if three.cells[0].ccache:
        moved = project("in/another/place/a-second-checkout", ARCHITECTURES)
        moved.take_compiler_cache_of(three)
        row("another checkout beside the loop", moved.harness(), plain)
        print(f"  {1 - moved.compiled() / objects:.1%} of its objects came from the cache.")


def example(scratch: Path, cores: int, repeats: range, *, offline: bool) -> None:
    """Time the bundled example when cold, warm, unchanged and edited."""
    # A copy can be edited, and the harness knows nothing of it yet.
    for directory in ("examples", "matrices"):
        shutil.copytree(ROOT / directory, scratch / directory)
    shutil.copytree(ROOT / "tests/fixtures/calc", scratch / "traceable/calc")
    (scratch / "traceable/matrix.toml").write_text(TRACEABLE)
    fuser = Project(scratch / "matrices/default.toml", cores, offline=offline)
    print(f"{len(fuser.cells)} cells on {cores} cores. The peer is the loop.")
    plain = fuser.loop()
    row("cold", fuser.harness(), plain)
    if fuser.cells[0].ccache:
        warm = []
        for _ in repeats:
            fuser.wipe()
            warm.append(fuser.harness())
        row("work directory wiped and cache warm", statistics.median(warm), plain)

    print("With nothing changed, per cell, start-up included. The peer is the loop.")
    calc = Project(scratch / "traceable/matrix.toml", cores, offline=offline)
    calc.loop(tests=False)
    calc.harness("--build-only")
    for label, project in (("the fuser", fuser), ("a project whose inputs are known", calc)):
        ours = statistics.median(project.harness("--build-only") for _ in repeats)
        row(label, ours / len(project.cells), project.loop(tests=False) / len(project.cells))

    print("With one source edited. The peer is a fresh configure, that compile and the links.")
    first = fuser.cells[0]
    for label, cells, flags in (
        ("every cell", fuser.cells, []),
        (first.cell.id, [first], ["-k", first.cell.id]),
    ):
        pairs = []
        for _ in repeats:
            fuser.edit()
            pairs.append((fuser.harness("--build-only", *flags), fuser.least_after_an_edit(cells)))
        row(label, *map(statistics.median, zip(*pairs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("architectures", "example"))
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=3, help="of all runs but the cold ones")
    parser.add_argument("--offline", action="store_true", help="have the harness download nothing")
    given = parser.parse_args()
    settle(given.cores)
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        if given.only != "example":
            architectures(Path(name), given.cores, offline=given.offline)
        if given.only != "architectures":
            example(Path(name), given.cores, range(given.repeats), offline=given.offline)


if __name__ == "__main__":
    main()
