"""The command `harness run`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from harness.frontends.parameters import (
    DEFAULT_MATRIX,
    PATH,
    choosing_cells,
    load,
    reporting,
    reporting_of,
    sharding,
    testing,
)
from harness.frontends.starting_folder import starting_folder
from harness.model.errors import UsageError

if TYPE_CHECKING:
    from harness.engine.options import Options
    from harness.engine.planning import Plan
    from harness.model.matrix import Matrix
    from harness.model.results import Run


@click.command(epilog=f"With neither MATRIX nor --source, the matrix is {DEFAULT_MATRIX}.")
@choosing_cells
@starting_folder
@sharding
@testing
@option("--last-failed", is_flag=True, help="Only what failed in --report or the latest run.")
@option("--failed-in", metavar="RUN", type=PATH, help="Only what failed in that run directory.")
@reporting
@option("--work", metavar="DIR", type=PATH, help="Where cells build. Default: the cache.")
@option("--resume", is_flag=True, help="Finish the run in --report, or else the latest.")
@option("--build-only", is_flag=True, help="Run no tests.")
@option(
    "--cluster",
    metavar="WHERE",
    help="Run on Dask: a scheduler's address, slurm, or a cluster file.",
)
@option("--session", hidden=True)
@option("--session-cells", hidden=True)
def run(
    select: Sequence[str],
    pairwise: bool,
    shard: str | None,
    offline: bool,
    last_failed: bool,
    failed_in: Path | None,
    cluster: str | None,
    session: str | None,
    session_cells: str | None,
    **given: Any,
) -> None:
    """Install, configure, build and test every cell."""
    from harness.engine.options import options_from
    from harness.engine.rerun import only_failures
    from harness.frontends.ending import end_with
    from harness.matrix.selection import within
    from harness.report.live import live_view
    from harness.report.summary import print_omitted
    from harness.report.text import terminal
    from harness.system.interrupts import end_with_parent

    if session:
        end_with_parent()
    matrix = within(load(given), session_cells) if session_cells else load(given)
    options, console = options_from(reporting=reporting_of(given), **given), terminal()
    earlier = [failed_in] if failed_in else _last_runs(matrix, options) if last_failed else []
    # Today's subset may not be the earlier run's, and must not hide a cell that failed there.
    # Shards have to stay as they were, and are the same everywhere.
    pairwise = pairwise and (shard is not None or not earlier)
    planned, carry_out = _plan(matrix, select, cluster, offline, pairwise=pairwise, shard=shard)
    if earlier:
        look_back = not (failed_in or options.build_only)
        planned, named = only_failures(planned, earlier, look_back=look_back)
        options = replace(options, named=named)
        if not planned.cells:
            console.print(f"None of these cells failed in {earlier[0]}, so nothing was run.")
            return
    print_omitted(console, planned.omitted)
    with live_view(console) as view:
        result = carry_out(planned, options, session=session, listeners=[view])
    end_with(console, result)


def _last_runs(matrix: "Matrix", options: "Options") -> list[Path]:
    """Return the directories of the runs whose failures --last-failed repeats."""
    from harness.engine.rerun import last_runs

    if options.resume:
        raise UsageError(
            "--last-failed and --resume would both mean the same run. "
            "Name the run that failed with --failed-in RUN."
        )
    return last_runs(options.reporting.folder, matrix.project.source)


def _plan(
    matrix: "Matrix", select: Sequence[str], cluster: str | None, offline: bool, **part: Any
) -> "tuple[Plan, partial[Run]]":
    """Return the plan, and the function that runs it here or on a cluster."""
    from harness.engine.planning import plan_as_written, plan_on
    from harness.engine.running import execute
    from harness.toolchains.host import Host

    if cluster is not None:
        carry_out = _on_cluster(cluster)
        return plan_as_written(matrix, select, offline=offline, **part), carry_out
    host = Host(offline=offline)
    return plan_on(host, matrix, select, **part), partial(execute, host=host)


def _on_cluster(where: str) -> "partial[Run]":
    """Return the function that runs a plan on the cluster that --cluster names."""
    from harness.engine.cluster.settings import read_settings

    settings = read_settings(where)
    try:
        from harness.engine.cluster.dispatch import execute_on
    except ModuleNotFoundError as error:
        raise UsageError(
            f"--cluster needs {error.name}. Install matrix-harness with its extra [cluster]."
        ) from None
    return partial(execute_on, settings)
