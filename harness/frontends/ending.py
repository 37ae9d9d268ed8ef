"""What the commands that make a run say at its end."""

import sys
from typing import NoReturn

from rich.console import Console

from harness.model.results import Run
from harness.report import github
from harness.report.summary import print_run


def end_with(console: Console, run: Run, *, resumable: bool = False) -> NoReturn:
    print_run(console, run)
    if resumable and run.cut_short:
        console.print("to do only what is left, repeat the command with --resume")
    github.announce(run)
    sys.exit(run.exit_code)
