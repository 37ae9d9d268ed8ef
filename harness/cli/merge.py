"""The command `harness merge`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import argument, option

from harness.cli.options import (
    PATH,
    load_matrix_from_flags,
    matrix_options,
    pop_report_options,
    repeatable,
    report_options,
)
from harness.model.errors import UsageError

if TYPE_CHECKING:
    from harness.model.results import PlannedCell


@click.command(epilog="The flags after --matrix amend it and select from it, as they do for run.")
@argument("inputs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@report_options
@option("--matrix", "file", metavar="FILE", type=PATH, help="Require every cell of this matrix.")
@matrix_options
@repeatable("-k", "select", metavar="CELL_GLOB", help="Require only cells whose whole id matches.")
@option("--pairwise", is_flag=True, help="Require only the cells that `run --pairwise` selects.")
def merge(
    inputs: Sequence[Path], select: Sequence[str], pairwise: bool, offline: bool, **given: Any
) -> None:
    """Merge run directories and other tools' JUnit files into one run."""
    from harness.cli.run_summary import print_and_exit
    from harness.merge import merge_runs
    from harness.report import make_console

    asked = pop_report_options(given)
    print_and_exit(make_console(), merge_runs(inputs, asked, _expected(given, select, pairwise)))


def _expected(
    given: dict[str, Any], select: Sequence[str], pairwise: bool
) -> "Sequence[PlannedCell]":
    """Return the cells that the merged runs must have, according to `--matrix` or `--source`."""
    if given["file"] or given["source"]:
        from harness.pipeline import plan_as_written

        return plan_as_written(
            load_matrix_from_flags(given), select, offline=True, pairwise=pairwise
        ).cells
    if select or pairwise or any(given.values()):
        raise UsageError(
            "-k, --pairwise, -D and the axes say which cells to require, and need a matrix. "
            "Add --matrix FILE or --source DIR, or drop them."
        )
    return ()
