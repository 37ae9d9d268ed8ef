"""The command `harness run`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from harness.cli.change_directory import starting_dir
from harness.cli.options import (
    DEFAULT_MATRIX,
    PATH,
    cell_options,
    load_matrix_from_flags,
    pop_report_options,
    report_options,
    shard_option,
    testing_options,
)
from harness.model.errors import UsageError

if TYPE_CHECKING:
    from harness.model.matrix import Matrix
    from harness.model.results import Run
    from harness.pipeline import Plan, RunOptions


@click.command(epilog=f"With neither MATRIX nor --source, the matrix is {DEFAULT_MATRIX}.")
@cell_options
@starting_dir
@shard_option
@testing_options
@option("--last-failed", is_flag=True, help="Only what failed in --report or the latest run.")
@option("--failed-in", metavar="RUN", type=PATH, help="Only what failed in that run directory.")
@report_options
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
    from harness.cli.run_summary import print_and_exit
    from harness.matrix import select_for_session
    from harness.pipeline import only_failures, options_from_flags
    from harness.report import live_view, make_console, print_omitted
    from harness.system.signals import end_with_parent

    if session:
        end_with_parent()
    matrix = (
        select_for_session(load_matrix_from_flags(given), session_cells)
        if session_cells
        else load_matrix_from_flags(given)
    )
    options, console = (
        options_from_flags(reporting=pop_report_options(given), **given),
        make_console(),
    )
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
    print_and_exit(console, result)


def _last_runs(matrix: "Matrix", options: "RunOptions") -> list[Path]:
    """Return the directories of the runs whose failures --last-failed repeats."""
    from harness.pipeline import last_runs

    if options.resume:
        raise UsageError(
            "--last-failed and --resume would both mean the same run. "
            "Name the run that failed with --failed-in RUN."
        )
    return last_runs(options.reporting.directory, matrix.project.source)


def _plan(
    matrix: "Matrix", select: Sequence[str], cluster: str | None, offline: bool, **part: Any
) -> "tuple[Plan, partial[Run]]":
    """Return the plan, and the function that runs it here or on a cluster."""
    from harness.pipeline import execute_plan, plan_as_written, plan_on
    from harness.toolchains import PlanningHost

    if cluster is not None:
        carry_out = _on_cluster(cluster)
        return plan_as_written(matrix, select, offline=offline, **part), carry_out
    host = PlanningHost(offline=offline)
    return plan_on(host, matrix, select, **part), partial(execute_plan, host=host)


def _on_cluster(where: str) -> "partial[Run]":
    """Return the function that runs a plan on the cluster that --cluster names."""
    from harness.cluster import read_cluster_settings

    settings = read_cluster_settings(where)
    try:
        from harness.cluster import execute_on_cluster
    except ModuleNotFoundError as error:
        raise UsageError(
            f"--cluster needs {error.name}. Install matrix-harness with its extra [cluster]."
        ) from None
    return partial(execute_on_cluster, settings)
