"""The `harness` command. Each command imports what it needs, so that `--help` is quick."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click
from click import argument, option

from harness.model.errors import HarnessError, HostError, UsageError
from harness.model.matrix import DEFAULT_CONFIRM_BUDGET, DEFAULT_TIMEOUT, LEADING_AXES, Matrix

DEFAULT_MATRIX = Path("matrices/default.toml")

_F = TypeVar("_F", bound=Callable[..., None])
_PATH = click.Path(path_type=Path)
_json = option("--json", is_flag=True, help="Print JSON.")


def _repeatable(*names: str, metavar: str, help: str) -> Callable[[_F], _F]:
    return option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def _choosing_cells(command: _F) -> _F:
    """Adds what `run` and `plan` have in common."""
    select = _repeatable(
        "-k", "select", metavar="CELL_GLOB", help="Only cells whose whole id matches."
    )
    file = argument("file", metavar="[MATRIX]", type=_PATH, required=False)
    chooser: _F = file(_as_a_matrix(select(command)))
    return chooser


def _as_a_matrix(command: _F) -> _F:
    parameters: list[Callable[[_F], _F]] = [
        option("--source", metavar="DIR", type=_PATH, help="The CMake project to build."),
        _repeatable("--compiler", metavar="C", help="gcc, gcc13, clang19 or a path."),
        _repeatable("--std", metavar="N", help="17, 20, max..."),
        _repeatable("--backend", metavar="B", help="cpu, cuda-sm90..."),
        _repeatable("--axis", metavar="NAME=VALUE", help="A value of any other axis."),
        _repeatable("-D", "define", metavar="NAME=VALUE", help="A CMake define for every cell."),
        option("--offline", is_flag=True, help="Download nothing."),
    ]
    for add in reversed(parameters):
        command = add(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
def app() -> None:
    """Build and test a C++ project across compilers, standards and GPU backends."""


@app.command(epilog=f"With neither MATRIX nor --source, the matrix is {DEFAULT_MATRIX}.")
@_choosing_cells
@_repeatable("--filter", metavar="CASE_GLOB", help="Only cases whose name matches.")
@_repeatable("--label", metavar="GLOB", help="Only tests with such a CTest label.")
@_repeatable("--exclude-label", metavar="GLOB", help="No tests with such a CTest label.")
@option("--last-failed", is_flag=True, help="Only what failed in --report's or the latest run.")
@option("--failed-in", metavar="RUN", type=_PATH, help="Only what failed in that run folder.")
@option("-j", "--jobs", metavar="N", type=int, help="Cores for all cells together.")
@option(
    "--timeout",
    metavar="SECONDS",
    type=float,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    help="The limit per case.",
)
@option("--retries", metavar="N", default=0, help="Try a failed case N more times.")
@option("--repeat", metavar="N", default=1, help="Run every case N times.")
@option("--fail-fast", is_flag=True, help="End the run at the first confirmed failure.")
@option(
    "--confirm-budget",
    metavar="SECONDS",
    type=float,
    default=DEFAULT_CONFIRM_BUDGET,
    show_default=True,
    help="The time per binary and cell for confirming failures.",
)
@option("--report", metavar="DIR", type=_PATH, help="The run folder. Default: new, under reports/.")
@option("--work", metavar="DIR", type=_PATH, help="Where cells build. Default: the cache.")
@option("--strict", is_flag=True, help="Exit 3 if a cell is unavailable or a case is not run.")
@option("--build-only", is_flag=True, help="Run no tests.")
@option("--session", hidden=True)
@option("--session-cells", hidden=True)
def run(
    select: Sequence[str],
    offline: bool,
    last_failed: bool,
    failed_in: Path | None,
    session: str | None,
    session_cells: str | None,
    **given: Any,
) -> None:
    """Install, configure, build and test every cell."""
    from harness.engine.context import options_from
    from harness.engine.planning import plan_on
    from harness.engine.rerun import last_run, only_failures
    from harness.engine.running import execute
    from harness.matrix.selection import within
    from harness.report.live import live_view
    from harness.report.summary import print_run
    from harness.report.text import terminal
    from harness.toolchains.host import Host

    matrix = _load(given)
    matrix = within(matrix, session_cells) if session_cells else matrix
    options, host, console = options_from(**given), Host(offline=offline), terminal()
    planned = plan_on(host, matrix, select)
    if earlier := failed_in or (last_run(options.report) if last_failed else None):
        planned, named = only_failures(planned, earlier)
        options = replace(options, named=named)
        if not planned.cells:
            console.print(f"Nothing of these cells failed in {earlier}, so nothing was run.")
            return
    with live_view(console) as view:
        result = execute(planned, options, host=host, session=session, listeners=[view])
    print_run(console, result)
    sys.exit(result.exit_code)


@app.command()
@_choosing_cells
@_json
def plan(select: Sequence[str], offline: bool, json: bool, **given: Any) -> None:
    """Show what would run, with what, and why not."""
    from harness.engine import planning
    from harness.model.results import FORMAT
    from harness.report.as_json import write_json
    from harness.report.summary import print_plan
    from harness.report.text import terminal
    from harness.system import git

    matrix = _load(given)
    planned = planning.plan(matrix, select=select, offline=offline)
    if json:
        head = {"format": FORMAT, "source": git.describe(matrix.project.source)}
        write_json({**head, "errors": planned.errors, "cells": planned.cells}, sys.stdout.buffer)
    else:
        print_plan(terminal(), planned.cells, planned.errors)


@app.command()
@argument("folder", metavar="[RUN]", type=_PATH, default="reports/latest")
@_json
def show(folder: Path, json: bool) -> None:
    """Show a run's results; by default, those of reports/latest."""
    from harness.record.journal import read_run
    from harness.report.as_json import write_json
    from harness.report.summary import print_run
    from harness.report.text import terminal

    result = read_run(folder)
    if json:
        write_json(result, sys.stdout.buffer)
    else:
        print_run(terminal(), result)


@app.command()
@argument("folder", metavar="[DIR]", type=click.Path(path_type=Path, file_okay=False), default=".")
@_as_a_matrix
def init(folder: Path, source: Path | None, offline: bool, **given: Any) -> None:
    """Write a matrix and a noxfile in DIR, for the project there or at --source."""
    from harness.frontends import init
    from harness.report.text import printable

    defines = dict(_pairs("-D", given["define"]))
    for line in init.init(folder, source or folder, _axes(given), defines, offline=offline):
        click.echo(printable(line))


def _load(given: dict[str, Any]) -> Matrix:
    """Takes the parameters that make the matrix out of `given`."""
    from harness.matrix.load import load_matrix

    file, source = given.pop("file"), given.pop("source")
    if file is None and source is None and DEFAULT_MATRIX.is_file():
        file = DEFAULT_MATRIX
    defines = dict(_pairs("-D", given.pop("define")))
    return load_matrix(file, source=source, axes=_axes(given), defines=defines)


def _axes(given: dict[str, Any]) -> dict[str, list[str]]:
    axes = {name: list(values) for name in LEADING_AXES if (values := given.pop(name))}
    for name, value in _pairs("--axis", given.pop("axis")):
        axes.setdefault(name, []).append(value)
    return axes


def _pairs(flag: str, words: Sequence[str]) -> list[tuple[str, str]]:
    for word in words:
        if "=" not in word[1:]:
            raise UsageError(f"{flag} {word}: a name or a value is missing. Write NAME=VALUE.")
    return [(name, value) for name, _, value in (word.partition("=") for word in words)]


def main() -> None:
    # Imports and results make many objects and few cycles. Looking for those less often, and not
    # at all on the way out, saves a tenth of a short run.
    gc.set_threshold(100_000)
    try:
        app(prog_name="harness")
    except (HarnessError, OSError) as caught:
        from harness.record.masking import Mask
        from harness.report.text import one_line

        error = HostError.from_os(caught) if isinstance(caught, OSError) else caught
        print(f"error: {one_line(Mask(os.environ.items()).text(str(error)))}", file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        gc.freeze()
