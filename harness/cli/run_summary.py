"""Prints the summary and the advice with which the commands that make or show a run end."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from msgspec import structs
from rich.console import Console

from harness.cli.options import path_for_caller
from harness.model.results import Run
from harness.report import print_run, report_to_github
from harness.results import is_being_written, read_events


def print_and_exit(console: Console, run: Run) -> NoReturn:
    """Print a run's summary, annotate it for GitHub Actions, and exit with the run's code."""
    print_with_advice(console, structs.replace(run, folder=path_for_caller(run.folder)))
    report_to_github(run)
    sys.exit(run.exit_code)


def print_with_advice(console: Console, run: Run) -> None:
    """Print a run's summary, followed by advice on what to do next."""
    print_run(console, run)
    for line in _advice(run):
        console.print(line)


def _advice(run: Run) -> Iterator[str]:
    reasons = (cell.reason or "" for cell in run.cells)
    advised = (re.search(r"under \[(project|minimum)\]|\[\[\w+\]\]", each) for each in reasons)
    if any(advised) and run.command[:3] == ("harness", "run", "--source"):
        yield "such settings go in a matrix file, which `harness init` writes"
    if run.signalled and is_being_written(Path(run.folder)):
        yield "this run is still going: whatever it has not finished yet is shown as `interrupted`"
    elif run.cut_short and read_events(Path(run.folder))[0].resume_fingerprint:
        yield "to do only what is left, repeat the run's command with --resume"
