"""The `harness` command. Each command imports what it needs, so that `--help` is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harness.model.errors import HarnessError, HostError, UsageError
from harness.model.matrix import DEFAULT_CONFIRM_BUDGET, DEFAULT_TIMEOUT, Matrix

DEFAULT_MATRIX = Path("matrices/default.toml")

app = typer.Typer(
    help="Build and test a C++ project across compilers, standards and GPU backends.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Words = list[str] | None
File = Annotated[
    Path | None,
    Argument(metavar="[MATRIX]", help=f"A matrix file. Without it or --source: {DEFAULT_MATRIX}."),
]
Source = Annotated[Path | None, Option(metavar="DIR", help="The CMake project to build.")]
Compilers = Annotated[
    Words, Option("--compiler", metavar="C", help="gcc, gcc13, clang19 or a path. Repeatable.")
]
Standards = Annotated[Words, Option("--std", metavar="N", help="17, 20, max... Repeatable.")]
Backends = Annotated[Words, Option("--backend", metavar="B", help="cpu, cuda-sm90... Repeatable.")]
OtherAxes = Annotated[
    Words, Option("--axis", metavar="NAME=VALUE", help="A value of any other axis. Repeatable.")
]
Defines = Annotated[
    Words, Option("-D", metavar="NAME=VALUE", help="A CMake define for every cell. Repeatable.")
]
Select = Annotated[
    Words, Option("-k", metavar="CELL_GLOB", help="Only cells whose whole id matches. Repeatable.")
]
Offline = Annotated[bool, Option("--offline", help="Download nothing.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command()
def run(
    file: File = None,
    source: Source = None,
    compiler: Compilers = None,
    std: Standards = None,
    backend: Backends = None,
    axis: OtherAxes = None,
    define: Defines = None,
    select: Select = None,
    filter: Annotated[
        Words, Option(metavar="CASE_GLOB", help="Only cases whose name matches. Repeatable.")
    ] = None,
    label: Annotated[
        Words, Option(metavar="GLOB", help="Only tests with such a CTest label. Repeatable.")
    ] = None,
    exclude_label: Annotated[
        Words, Option(metavar="GLOB", help="No tests with such a CTest label. Repeatable.")
    ] = None,
    last_failed: Annotated[
        bool, Option("--last-failed", help="Only what failed in --report's or the latest run.")
    ] = False,
    failed_in: Annotated[
        Path | None, Option(metavar="RUN", help="Only what failed in that run folder.")
    ] = None,
    jobs: Annotated[
        int | None, Option("-j", "--jobs", metavar="N", help="Cores for all cells together.")
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="The limit per case.")
    ] = DEFAULT_TIMEOUT,
    retries: Annotated[int, Option(metavar="N", help="Try a failed case N more times.")] = 0,
    repeat: Annotated[int, Option(metavar="N", help="Run every case N times.")] = 1,
    fail_fast: Annotated[
        bool, Option("--fail-fast", help="End the run at the first confirmed failure.")
    ] = False,
    confirm_budget: Annotated[
        float, Option(metavar="SECONDS", help="The time per binary for confirming failures.")
    ] = DEFAULT_CONFIRM_BUDGET,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. Default: new, under reports/.")
    ] = None,
    work: Annotated[
        Path | None, Option(metavar="DIR", help="Where build trees go. Default: the cache.")
    ] = None,
    offline: Offline = False,
    strict: Annotated[
        bool, Option("--strict", help="Exit 3 if a cell is unavailable or a case is not run.")
    ] = False,
    build_only: Annotated[bool, Option("--build-only", help="Run no tests.")] = False,
    session: Annotated[str | None, Option(hidden=True)] = None,
    session_cells: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Install, configure, build and test every cell."""
    from harness.engine import planning
    from harness.engine.context import Options
    from harness.engine.rerun import last_run, only_failures
    from harness.engine.running import execute
    from harness.matrix.selection import within
    from harness.report.live import live_view
    from harness.report.summary import print_run
    from harness.report.text import terminal
    from harness.testing.selection import Selection
    from harness.testing.stage import Policy

    policy = Policy(
        timeout=timeout,
        retries=retries,
        confirm_budget=confirm_budget,
        repeat=repeat,
        fail_fast=fail_fast,
    )
    matrix = _load(file, source, compiler, std, backend, axis, define)
    matrix = within(matrix, session_cells) if session_cells else matrix
    planned = planning.plan(matrix, select=select or (), offline=offline)
    console, named = terminal(), None
    if earlier := failed_in or (last_run(report) if last_failed else None):
        planned, named = only_failures(planned, earlier)
        if not planned.cells:
            console.print(f"Nothing of these cells failed in {earlier}, so nothing was run.")
            return
    options = Options(
        report=report,
        work=work,
        jobs=jobs,
        policy=policy,
        selection=Selection(
            globs=filter or (), labels=label or (), without_labels=exclude_label or ()
        ),
        named=named,
        strict=strict,
        build_only=build_only,
    )
    with live_view(console) as view:
        result = execute(planned, options, session=session, listeners=[view])
    print_run(console, result)
    raise typer.Exit(result.exit_code)


@app.command()
def plan(
    file: File = None,
    source: Source = None,
    compiler: Compilers = None,
    std: Standards = None,
    backend: Backends = None,
    axis: OtherAxes = None,
    define: Defines = None,
    select: Select = None,
    offline: Offline = False,
    json: Json = False,
) -> None:
    """Show what would run, with what, and why not."""
    from harness.engine import planning
    from harness.model.results import FORMAT
    from harness.report.summary import print_plan
    from harness.report.text import terminal
    from harness.system import git

    matrix = _load(file, source, compiler, std, backend, axis, define)
    planned = planning.plan(matrix, select=select or (), offline=offline)
    if json:
        head = {"format": FORMAT, "source": git.describe(matrix.project.source)}
        _print_json({**head, "errors": planned.errors, "cells": planned.cells})
    else:
        print_plan(terminal(), planned.cells, planned.errors)


@app.command()
def show(
    folder: Annotated[Path, Argument(metavar="[RUN]", help="A run folder.")] = Path(
        "reports/latest"
    ),
    json: Json = False,
) -> None:
    """Show a run's results."""
    from harness.record.journal import read_run
    from harness.report.summary import print_run
    from harness.report.text import terminal

    result = read_run(folder)
    if json:
        _print_json(result)
    else:
        print_run(terminal(), result)


def _load(
    file: Path | None,
    source: Path | None,
    compilers: Words,
    standards: Words,
    backends: Words,
    other_axes: Words,
    defines: Words,
) -> Matrix:
    from harness.matrix.load import load_matrix

    if file is None and source is None and DEFAULT_MATRIX.is_file():
        file = DEFAULT_MATRIX
    given = {"compiler": compilers, "std": standards, "backend": backends}
    axes = {name: list(values) for name, values in given.items() if values}
    for name, value in _pairs("--axis", other_axes):
        axes.setdefault(name, []).append(value)
    return load_matrix(file, source=source, axes=axes, defines=dict(_pairs("-D", defines)))


def _pairs(flag: str, words: Words) -> list[tuple[str, str]]:
    for word in words or ():
        if "=" not in word[1:]:
            raise UsageError(f"{flag} {word}: a name or a value is missing. Write NAME=VALUE.")
    return [(name, value) for name, _, value in (word.partition("=") for word in words or ())]


def _print_json(record: object) -> None:
    from msgspec import json

    sys.stdout.buffer.write(json.format(json.encode(record)) + b"\n")
    sys.stdout.flush()


def main() -> None:
    try:
        app(prog_name="harness")
    except (HarnessError, OSError) as caught:
        from harness.record.masking import Mask
        from harness.report.text import one_line

        error = HostError.from_os(caught) if isinstance(caught, OSError) else caught
        print(f"error: {one_line(Mask(os.environ.items()).text(str(error)))}", file=sys.stderr)
        sys.exit(error.exit_code)
