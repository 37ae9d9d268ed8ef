"""The commands that work on finished runs: show, diff, merge and triage."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import argument, option

from harness.cli import options
from harness.cli.options import PATH, flag, repeatable
from harness.model.errors import UsageError


@click.command()
@options.run_dir
@options.json
def show(directory: Path, json: bool) -> None:
    """Show a run's results; by default, those of reports/latest."""
    from harness.report import make_console, write_json
    from harness.results import read_run

    result = read_run(directory)
    if json:
        write_json(result, sys.stdout.buffer)
    else:
        from harness.cli.run_summary import print_with_advice

        print_with_advice(make_console(), result)


@click.command()
@argument("old", type=PATH)
@argument("new", type=PATH)
@options.json
def diff(old: Path, new: Path, json: bool) -> None:
    """Show what changed from the run directory OLD to NEW."""
    from harness.report import make_console, print_diff
    from harness.results import compare_runs, read_run

    before, after = read_run(old), read_run(new)
    changes = compare_runs(before, after)
    if json:
        _print_json(changes)
    else:
        print_diff(make_console(), before, after, changes)


@click.command(epilog="The flags after --matrix amend it and select from it, as they do for run.")
@argument("inputs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@options.reporting
@option("--matrix", "file", metavar="FILE", type=PATH, help="Require every cell of this matrix.")
@options.matrix
@options.check
@repeatable("-k", "select", metavar="CELL_GLOB", help="Require only cells whose whole id matches.")
@flag("--pairwise", help="Require only the cells that `run --pairwise` selects.")
def merge(
    inputs: Sequence[Path], select: Sequence[str], pairwise: bool, offline: bool, **given: Any
) -> None:
    """Merge run directories and other tools' JUnit files into one run."""
    from harness.cli.run_summary import print_and_exit
    from harness.merge import merge_runs
    from harness.report import make_console

    reporting, plan = options.pop_report_options(given), None
    if given["file"] or given["source"]:
        from harness.pipeline import plan_as_written

        plan = plan_as_written(options.pop_matrix(given), select, offline=True, pairwise=pairwise)
    elif select or pairwise or any(given.values()):
        raise UsageError(
            "-k, --pairwise, -D and the axes say which cells to require, and need a matrix. "
            "Add --matrix FILE or --source DIR, or drop them."
        )
    print_and_exit(make_console(), merge_runs(inputs, reporting, plan.cells if plan else ()))


@click.command()
@options.run_dir
@options.number(
    "--budget",
    "SECONDS",
    1800,
    "Stop after this long, and report what is known. A later triage continues from there.",
)
@flag("--reduce", help="Reduce compiler crashes and rejected sources, with C-Vise.")
@option("--good", metavar="REV", help="A commit that passed. Default: that of the last green run.")
@repeatable("--compiler", "compilers", metavar="C", help="A compiler to bisect, the oldest first.")
@options.offline
@option("-j", "--jobs", metavar="N", type=int, help="Cores for all experiments together.")
@options.path("--matrix", "FILE", "Where the run's matrix is now.")
@options.path("--source", "DIR", "Where the run's project is now.")
@repeatable(
    "-D", "define", metavar="NAME=VALUE", help="A secret define that the run did not record."
)
@options.path("--history", "FILE", "Where to look for the last green run.")
@options.path("--work", "DIR", "Where to build. Default: where the run did.")
@options.json
def triage(define: Sequence[str], json: bool, **given: Any) -> None:
    """Find out, by experiment, why a run's cells are red.

    RUN is reports/latest by default.
    """
    from harness.report import finding_paragraphs, make_console, one_line
    from harness.results import HTML_REPORT
    from harness.triage import TriageOptions, triage_run

    began, progress = time.monotonic(), make_console(aside=True)

    def say(line: str) -> None:
        progress.print(f"{time.monotonic() - began:4.0f} s  {one_line(line)}", style="dim")

    defines = dict(options.name_value_pairs("-D", define))
    run, signal = triage_run(TriageOptions(defines=defines, **given), say)
    assert run.triage
    if json:
        _print_json(run.triage)
    else:
        console = make_console()
        for paragraph in finding_paragraphs(run):
            console.print("", *paragraph, sep="\n")
        console.print(f"report: {Path(run.folder, HTML_REPORT)}")
    sys.exit(128 + signal if signal else 0)


def _print_json(record: Any) -> None:
    """Print a record as JSON, with the format's version as its first key."""
    from msgspec import structs

    from harness.model.results import FORMAT
    from harness.report import write_json

    write_json({"format": FORMAT, **structs.asdict(record)}, sys.stdout.buffer)


COMMANDS = (show, diff, merge, triage)
