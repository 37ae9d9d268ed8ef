"""Times a matrix beside a loop that takes its cells in turn through cmake, ninja and their tests.

The loop has each cell's compiler and defines, all the cores, and no compiler cache.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.timing import ROOT, settle, timed
from harness import load_matrix, plan
from harness.cmake.tree import program
from harness.system.gpus import visible_devices
from harness.toolchains.ccache import LAUNCHERS
from harness.toolchains.host import Host
from harness.toolchains.recipe import Recipe
from harness.toolchains.resolution import resolve

MATRIX = ROOT / "matrices/default.toml"
NEEDS_A_GPU = "test_cuda"


def recipes() -> list[Recipe]:
    matrix, host = plan(load_matrix(MATRIX), offline=True).matrix, Host(offline=True)
    resolved = [resolve(matrix, cell, host) for cell in matrix.cells]
    for each in (each for each in resolved if not each.recipe):
        sys.exit(f"{each.planned.id} is {each.planned.status}: {each.planned.reason}")
    return [each.recipe for each in resolved if each.recipe]


def loop(cells: Sequence[Recipe], folder: Path, cores: int, *, tests: bool = True) -> float:
    project = load_matrix(MATRIX).project
    left_out = () if visible_devices() else (NEEDS_A_GPU,)
    started = time.perf_counter()
    for recipe in cells:
        build, env = folder / recipe.cell.id, [recipe.env]
        defines = {name: value for name, value in recipe.defines.items() if name not in LAUNCHERS}
        defines |= {str(project.std_variable): str(recipe.std)}
        defines |= {"CMAKE_MAKE_PROGRAM": str(program("ninja"))}
        flags = [f"-D{name}={value}" for name, value in defines.items()]
        timed([program("cmake"), "-S", project.source, "-B", build, "-GNinja", *flags], envs=env)
        timed([program("ninja"), "-C", build, f"-j{cores}"], envs=env)
        binaries = [p for p in build.glob("tests/test_*") if tests and p.name not in left_out]
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(lambda binary: timed([binary]), binaries))
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=5, help="of the runs that build nothing")
    parser.add_argument("--offline", action="store_true", help="have the harness download nothing")
    given = parser.parse_args()
    settle(given.cores)
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        scratch = Path(name)
        command: list[str | Path] = [sys.executable, "-m", "harness", "run", MATRIX]
        command += ["--work", scratch / "work", "--report", scratch / "run", f"-j{given.cores}"]
        command += ["--offline"] if given.offline else []

        def harness(*flags: str) -> float:
            return timed([*command, *flags], envs=[{"CCACHE_DIR": str(scratch / "ccache")}]).seconds

        def unchanged(*flags: str) -> float:
            return statistics.median(harness(*flags) for _ in range(given.repeats))

        if any(
            cell.toolchain and cell.toolchain.installs
            for cell in plan(load_matrix(MATRIX), offline=given.offline).cells
        ):
            print("Installing the toolchains first.", flush=True)
            timed([*command, "--build-only"])
            shutil.rmtree(scratch / "work")
        cells = recipes()
        plain = loop(cells, scratch / "loop", given.cores)

        def row(label: str, seconds: float) -> None:
            ratios = f"{seconds / plain:6.2f} x its time, {plain / seconds:5.1f} x as fast"
            print(f"  {label:44}{seconds:7.1f} s {ratios}", flush=True)

        print(f"{len(cells)} cells on {given.cores} cores\n  {'the loop':44}{plain:7.1f} s")
        row("harness, cold", harness())
        if "CCACHE_DIR" in cells[0].env:
            shutil.rmtree(scratch / "work")
            row("harness, work folder wiped and cache warm", harness())
        print("With nothing changed, per cell, start-up included:")
        for label, seconds in {
            "harness --build-only": unchanged("--build-only"),
            "the loop, without tests": loop(cells, scratch / "loop", given.cores, tests=False),
            "harness": unchanged(),
            "the loop": loop(cells, scratch / "loop", given.cores),
        }.items():
            print(f"  {label:44}{seconds / len(cells):7.3f} s")


if __name__ == "__main__":
    main()
