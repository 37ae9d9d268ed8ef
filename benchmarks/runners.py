"""Times the test runner beside other ways of running the same gtest binaries.

The project to give it has one gtest binary for each shape, and three CMake variables:
LOAD_SHAPES, LOAD_SCALE and LOAD_REGISTER (`binary` or `case`).
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import ROOT, Timed, settle, timed
from harness.cache import layout
from harness.cmake.cell_dir import build_tool_path

DEVICE = "device"
PEERS = ("shards", "pytest")
# The seconds that a command may take besides its tests.
START_UP = 0.7


@dataclass(frozen=True)
class Build:
    """One shape, registered in one way."""

    source: Path
    scratch: Path
    shape: str
    register: str
    cores: int
    flags: Sequence[str]
    scale: int = 1

    @property
    def work(self) -> Path:
        return self.scratch / f"{self.shape}-{self.register}-{self.scale}"

    @property
    def tree(self) -> Path:
        return next(self.work.glob("*/build"))

    @property
    def binary(self) -> Path:
        return self.tree / self.shape

    def harness(self, *flags: str) -> Timed:
        self.work.mkdir(parents=True, exist_ok=True)
        matrix = self.work / "matrix.toml"
        matrix.write_text(
            f"[project]\nsource = {json.dumps(str(self.source))}\n"
            f"[[tests]]\nprocesses_per_gpu = {self.cores}\n"
        )
        defines = {"SHAPES": self.shape, "REGISTER": self.register, "SCALE": self.scale}
        command = [sys.executable, "-m", "harness", "run", str(matrix), "-j", str(self.cores)]
        command += [f"-DLOAD_{name}={value}" for name, value in defines.items()]
        command += ["--work", str(self.work), "--report", str(self.work / "run"), "--strict"]
        command += ["--backend", "cuda-sm90"] if self.shape == DEVICE else []
        return timed([*command, *self.flags, *flags])

    def forget(self) -> None:
        shutil.rmtree(layout.timings(self.source), ignore_errors=True)

    def ctest(self) -> Timed:
        return timed([build_tool_path("ctest"), f"-j{self.cores}", "--test-dir", self.tree])

    def test_phase(self) -> float:
        """Of the last run: from the end of the build to the end of the cell."""
        with (self.work / "run" / "journal.jsonl").open() as journal:
            events = [json.loads(line) for line in journal if len(line) < 2000]
        start = next(event["at"] for event in events if event.get("stage") == "test")
        return float(next(e["at"] for e in events if e["event"] == "CellFinished") - start)


def ideal(build: Build) -> tuple[float, float]:
    """One start-up plus the larger of the longest case and a core's share; and one listing."""
    report = build.work / "serial.json"
    startup = min(timed([build.binary, "--gtest_filter=-*"]).seconds for _ in range(3))
    listing = min(timed([build.binary, "--gtest_list_tests"]).seconds for _ in range(3))
    timed([build.binary, f"--gtest_output=json:{report}"])
    suites = json.loads(report.read_text())["testsuites"]
    cases = [float(case["time"][:-1]) for suite in suites for case in suite["testsuite"]]
    if build.shape == DEVICE:  # Its first case starts CUDA.
        startup, cases[0] = startup + cases[0] - cases[1], cases[1]
    return startup + max(max(cases), sum(cases) / build.cores), listing


def peers(whole: Build) -> dict[str, Callable[[], Timed]]:
    cores, binary = whole.cores, whole.binary
    shards = [{"GTEST_TOTAL_SHARDS": str(cores), "GTEST_SHARD_INDEX": str(n)} for n in range(cores)]
    pytest: list[str | Path] = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull]
    pytest += ["-p", "no:cacheprovider", "-o", f"cpp_files={binary.name}", f"-n{cores}", binary]
    return {
        "static gtest shards": lambda: timed(*[[binary]] * cores, envs=shards),
        "pytest-cpp with xdist": lambda: timed(pytest),
    }


def measure(build: Build, repeats: int, *flags: str, history: bool) -> tuple[float, float]:
    """The medians of the test phase and of the whole command."""
    phases, totals = [], []
    for _ in range(repeats):
        if not history:
            build.forget()
        totals.append(build.harness(*flags).seconds)
        phases.append(build.test_phase())
    return statistics.median(phases), statistics.median(totals)


def compare(whole: Build, by_case: Build, repeats: int, wanted: Sequence[str]) -> None:
    for build in (whole, by_case):
        build.harness("--build-only")
    best, listing = ideal(whole)
    print(f"\n{whole.shape} on {whole.cores} cores: ideal {best:.2f} s, listing {listing:.2f} s")
    print(f"  {'':38}{'tests':>7}{'limit':>7}{'command':>9}{'limit':>7}")
    others = {}
    for build in (whole, by_case):
        phase, total = measure(build, 1, history=False)
        peer = others[f"ctest -j, per {build.register}"] = build.ctest().seconds
        limit = 1.1 * peer + START_UP
        row = f"  {f'default, per {build.register}':38}{phase:7.2f}{total:16.2f}{limit:7.2f}"
        print(f"{row}{total / peer:7.2f} x ctest -j{'  over' * (total > limit)}")
    reference = 0.0
    for build in (whole, by_case):
        for history in (False, True):
            phase, total = measure(build, repeats, "--split", history=history)
            limit = 1.15 * best + 0.3 if history else 1.4 * best + 0.3 + listing
            reference = reference or (total if history else 0.0)
            label = f"--split, per {build.register}, {'with' if history else 'no'} history"
            over = "  over" if phase > limit or total > limit + START_UP else ""
            row = f"  {label:38}{phase:7.2f}{limit:7.2f}{total:9.2f}{limit + START_UP:7.2f}{over}"
            # The ideal has all start-ups at once, which CUDA does not allow.
            print(f"  {label:38}{phase:7.2f}{total:16.2f}" if whole.shape == DEVICE else row)
    for name, run in peers(whole).items():
        if any(word in name for word in wanted):
            others[name] = run().seconds
    for name, seconds in others.items():
        print(f"  {name:52}{seconds:9.2f}{seconds / reference:7.2f} x --split with history")


def scale(build: Build) -> None:
    build.harness("--build-only")
    build.forget()
    for history in ("no", "with"):
        run = build.harness("--split")
        label = f"{build.shape} x {build.scale}, {history} history"
        print(f"  {label:38}{run.seconds:7.2f} s{run.megabytes:7.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["many", "slow_start", "skewed"])
    parser.add_argument("--source", type=Path, default=ROOT.parent / "shared/specimens/load")
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=3, help="of --split; all else runs once")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--scale", type=int, nargs="+", help="time only these values of LOAD_SCALE")
    parser.add_argument("--offline", action="store_true", help="have the harness download nothing")
    given = parser.parse_args()
    flags = ["--offline"] if given.offline else []
    source = given.source.resolve()
    if not (source / "CMakeLists.txt").is_file():
        parser.error(f"there is no project at {source}. Name one with --source.")
    settle(given.cores)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        for shape in given.shapes:
            for factor in given.scale or ():
                scale(Build(source, Path(scratch), shape, "binary", given.cores, flags, factor))
            if not given.scale:
                whole, by_case = (
                    Build(source, Path(scratch), shape, way, given.cores, flags)
                    for way in ("binary", "case")
                )
                compare(whole, by_case, given.repeats, given.peers)


if __name__ == "__main__":
    main()
