"""The `harness` command. Each command imports what it needs, so that `--help` is quick."""

import gc
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click import argument, option

from harness.cli import utf8
from harness.cli.archives import pack, test
from harness.cli.clean import clean
from harness.cli.completion import completion
from harness.cli.diff import diff
from harness.cli.export import export, presets
from harness.cli.merge import merge
from harness.cli.options import (
    DEFAULT_MATRIX,
    PATH,
    cell_options,
    json_flag,
    load_matrix_from_flags,
    matrix_options,
    name_value_pairs,
    pop_axes,
    run_dir,
    shard_option,
    verbose_flag,
)
from harness.cli.run import run
from harness.cli.schema import schema
from harness.cli.triage import triage
from harness.model.errors import HarnessError, HostError, UsageError
from harness.model.matrix import DEFAULTS
from harness.system import disk_space, std_streams


class _CommandGroup(click.Group):
    """The top-level click group, with the exit code for Ctrl-C and a hint for mistaken flags."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)  # click would exit with 1, which says that a cell is red.
        except click.NoSuchOption as error:
            names = [each.name for each in error.ctx.command.params] if error.ctx else []
            if (axis := error.option_name.lstrip("-")) in DEFAULTS and "axis" in names:
                raise UsageError(f"--{axis} is not a flag. Write --axis {axis}=VALUE.") from None
            raise


@click.group(
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="matrix-harness", message="%(prog)s %(version)s")
def app() -> None:
    """Build and test a C++ project across compilers, standards and GPU backends."""


@app.command()
@cell_options
@shard_option
@json_flag
def plan(
    select: Sequence[str],
    pairwise: bool,
    shard: str | None,
    offline: bool,
    json: bool,
    **given: Any,
) -> None:
    """Show what would run, with what, and why not."""
    from harness.model.results import FORMAT
    from harness.pipeline import plan as make_plan
    from harness.report import write_json
    from harness.results import SecretRedactor
    from harness.system import git

    matrix = load_matrix_from_flags(given)
    planned = make_plan(matrix, select=select, pairwise=pairwise, shard=shard, offline=offline)
    redactor = SecretRedactor(os.environ.items())  # A reason may quote what a compiler printed.
    cells = tuple(redactor.record(c) if c.reason or c.notes else c for c in planned.cells)
    planned = replace(planned, cells=cells)
    if json:
        head = {"format": FORMAT, "source": git.describe(matrix.project.source)}
        head |= {"errors": planned.errors, "omitted": len(planned.omitted), "shard": planned.shard}
        write_json({**head, "cells": planned.cells}, sys.stdout.buffer)
    else:
        from harness.report import make_console, print_plan

        print_plan(make_console(), planned.cells, planned.errors, planned.omitted)


@app.command()
@run_dir
@json_flag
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


@app.command()
@argument(
    "directory", metavar="[DIR]", type=click.Path(path_type=Path, file_okay=False), default="."
)
@matrix_options
def init(directory: Path, source: Path | None, offline: bool, **given: Any) -> None:
    """Write a matrix and a noxfile for a project.

    Both files go in DIR. The project is in DIR too, unless --source names another directory.
    """
    from harness.commands import write_starter_files
    from harness.report import printable

    defines = dict(name_value_pairs("-D", given["define"]))
    for line in write_starter_files(
        directory, source or directory, pop_axes(given), defines, offline=offline
    ):
        click.echo(printable(line))


@app.command(epilog=f"Without MATRIX, the matrix is {DEFAULT_MATRIX}.")
@argument("file", metavar="[MATRIX]", type=PATH, default=DEFAULT_MATRIX)
@option("--update", is_flag=True, help="Pin the newest builds, and drop what is not needed here.")
@option("--offline", is_flag=True, help="Download nothing, and pin only what is installed.")
def lock(file: Path, update: bool, offline: bool) -> None:
    """Pin the builds that a matrix installs, in a lock file."""
    from harness.commands import print_masked, showing_progress, write_lock_file
    from harness.matrix import load_matrix

    if update and offline:
        raise UsageError("--update has to ask conda-forge, which --offline forbids. Drop one.")
    matrix = load_matrix(file)
    with showing_progress(matrix) as (emit, stop):
        lines = write_lock_file(matrix, emit, stop, update=update, offline=offline)
    print_masked(matrix, lines)


@app.command()
@option("--offline", is_flag=True, help="Do not ask conda-forge what it has.")
@json_flag
def doctor(offline: bool, json: bool) -> None:
    """Show what this host has, what it can install, and what is missing."""
    from harness.commands import examine_host, print_doctor_report
    from harness.report import make_console, write_json

    findings = examine_host(offline=offline)
    if json:
        write_json(findings, sys.stdout.buffer)
    else:
        print_doctor_report(make_console(), findings)


for command in (clean, completion, diff, export, merge, pack, run, schema, test, triage):
    app.add_command(command)
for command in (pack, presets, run, test, triage):
    verbose_flag(command)


def main() -> None:
    """Run the command line, and turn any error of the harness into a message and an exit code."""
    # Imports and results make many objects and few cycles. Looking for those less often, and not
    # at all on the way out, saves a tenth of a short run.
    gc.set_threshold(100_000)
    try:
        with std_streams.guarded(), utf8.utf8_file_names(), disk_space.explaining_errors():
            # On Windows, click would expand the globs of -k and --filter to the names of files.
            app(prog_name="harness", windows_expand_args=False)
    except (HarnessError, OSError) as caught:
        from harness.report import one_line
        from harness.results import SecretRedactor

        error = HostError.from_os(caught) if isinstance(caught, OSError) else caught
        print(
            f"error: {one_line(SecretRedactor(os.environ.items()).text(str(error)))}",
            file=sys.stderr,
        )
        sys.exit(error.exit_code)
    finally:
        gc.freeze()
