"""The command `harness merge`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import argument, option

from harness.frontends.parameters import (
    PATH,
    as_a_matrix,
    load,
    repeatable,
    reporting,
    reporting_of,
)
from harness.model.errors import UsageError

if TYPE_CHECKING:
    from harness.model.results import PlannedCell


@click.command(epilog="The flags after --matrix amend it and select from it, as they do for run.")
@argument("inputs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@reporting
@option("--matrix", "file", metavar="FILE", type=PATH, help="Require every cell of this matrix.")
@as_a_matrix
@repeatable("-k", "select", metavar="CELL_GLOB", help="Require only cells whose whole id matches.")
@option("--pairwise", is_flag=True, help="Require only the cells that `run --pairwise` selects.")
def merge(
    inputs: Sequence[Path], select: Sequence[str], pairwise: bool, offline: bool, **given: Any
) -> None:
    """Merge run directories and other tools' JUnit files into one run."""
    from harness.engine.merge import joining
    from harness.frontends.ending import end_with
    from harness.report.text import terminal

    asked = reporting_of(given)
    end_with(terminal(), joining.merge(inputs, asked, _expected(given, select, pairwise)))


def _expected(
    given: dict[str, Any], select: Sequence[str], pairwise: bool
) -> "Sequence[PlannedCell]":
    """Return the cells that the merged runs must have, according to `--matrix` or `--source`."""
    if given["file"] or given["source"]:
        from harness.engine.planning import plan_as_written

        return plan_as_written(load(given), select, offline=True, pairwise=pairwise).cells
    if select or pairwise or any(given.values()):
        raise UsageError(
            "-k, --pairwise, -D and the axes say which cells to require, and need a matrix. "
            "Add --matrix FILE or --source DIR, or drop them."
        )
    return ()
