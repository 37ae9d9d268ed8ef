"""Measures what the two checks add to a cold cell, on the projects that are named."""

import argparse
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import settle, timed

CHECKS = ("--check", "package", "--check", "headers")


def cold_seconds(project: list[str], *flags: str) -> float:
    """Returns the time of a whole run, with an empty work directory and no cached object."""
    with tempfile.TemporaryDirectory() as scratch:
        places = ["--work", f"{scratch}/work", "--report", f"{scratch}/run"]
        command = [sys.executable, "-m", "harness", "run", "--offline", "--source", *project]
        # The exit status says what the checks found, which is not the question here.
        any_result = ["sh", "-c", '"$@"; test -e "$0"', f"{scratch}/run/junit.xml"]
        return timed(
            [*any_result, *command, *places, *flags], envs=[{"CCACHE_RECACHE": "1"}]
        ).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", help="a source directory, with any flags after it")
    parser.add_argument("--cores", type=int, default=2)
    options = parser.parse_args()
    settle(options.cores)
    added = []
    for project in map(shlex.split, options.projects):
        plain, checked = cold_seconds(project), cold_seconds(project, *CHECKS)
        added.append(checked / plain - 1)
        print(f"{Path(project[0]).name:28} {plain:6.1f} s {checked:6.1f} s {added[-1]:+7.1%}")
    print(f"median {statistics.median(added):+.1%}" if added else "Name some projects to measure.")


if __name__ == "__main__":
    main()
