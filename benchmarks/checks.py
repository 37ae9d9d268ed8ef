"""Measures what the two checks add to a cold cell, on the projects that are named."""

import argparse
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import settle, timed
from harness.model.steps import CHECKS
from harness.results import read_run


def cold_run(project: list[str], checks: tuple[str, ...]) -> tuple[float, float]:
    """Returns the time of a run that has no tree and no cached object, and that of its checks."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "harness", "run", "--offline", "--source", *project]
        command += ["--work", f"{scratch}/work", "--report", f"{scratch}/run"]
        command += [f"--check={name}" for name in checks]
        # The exit status says what the checks found, which is not the question here.
        any_result = ["sh", "-c", '"$@"; test -e "$0"', f"{scratch}/run/junit.xml"]
        whole = timed([*any_result, *command], envs=[{"CCACHE_RECACHE": "1"}]).seconds
        (cell,) = read_run(Path(scratch, "run")).cells
    spans = [span.seconds for span in cell.stages if span.stage in checks]
    if len(spans) != len(checks):
        sys.exit(f"{project[0]} did not get as far as its checks: {cell.reason}")
    return whole, sum(spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", help="a source directory, with any flags after it")
    parser.add_argument("--cores", type=int, default=2)
    options = parser.parse_args()
    settle(options.cores)
    print("The time without checks and with them, and what the two stages add within one run.")
    between, within = [], []
    for project in map(shlex.split, options.projects):
        # The run with checks comes first, so that whatever a first run pays counts against them.
        (checked, in_checks), (plain, _) = cold_run(project, CHECKS), cold_run(project, ())
        between.append(checked / plain - 1)
        within.append(in_checks / (checked - in_checks))
        times = f"{plain:6.1f} s {checked:6.1f} s {between[-1]:+7.1%} {within[-1]:+7.1%}"
        print(f"  {Path(project[0]).name:26} {times}")
    if within:
        print(
            f"  {'median':44} {statistics.median(between):+7.1%} {statistics.median(within):+7.1%}"
        )


if __name__ == "__main__":
    main()
