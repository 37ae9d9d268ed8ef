"""The commands `harness plan` and `harness run`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from harness.cli import options
from harness.cli.options import DEFAULT_MATRIX, flag
from harness.model.errors import UsageError
from harness.model.matrix import Matrix

if TYPE_CHECKING:
    from harness.model.results import Run
    from harness.pipeline import Plan, RunOptions


@click.command()
@options.cells
@options.shard
@options.json
def plan(json: bool, **given: Any) -> None:
    """Show what would run, with what, and why not."""
    from harness.model.results import FORMAT
    from harness.pipeline import plan as make_plan
    from harness.report import write_json
    from harness.results import SecretRedactor
    from harness.system import git

    matrix = options.pop_matrix(given)
    planned = make_plan(matrix, **given)
    redactor = SecretRedactor(os.environ.items())  # A reason may quote what a compiler printed.
    cells = tuple(redactor.record(c) if c.reason or c.notes else c for c in planned.cells)
    if json:
        head = {"format": FORMAT, "source": git.describe(matrix.project.source)}
        head |= {"errors": planned.errors, "omitted": len(planned.omitted), "shard": planned.shard}
        write_json({**head, "cells": cells}, sys.stdout.buffer)
    else:
        from harness.report import make_console, print_plan

        print_plan(make_console(), cells, planned.errors, planned.omitted)


@click.command(epilog=f"With neither MATRIX nor --source, the matrix is {DEFAULT_MATRIX}.")
@options.cells
@options.starting_dir
@options.shard
@options.testing
@flag("--last-failed", help="Only what failed in --report or the latest run.")
@options.path("--failed-in", "RUN", "Only what failed in that run directory.")
@options.reporting
@options.path("--work", "DIR", "Where cells build. Default: the cache.")
@flag("--resume", help="Finish the run in --report, or else the latest.")
@flag("--build-only", help="Run no tests.")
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
    matrix, console = options.pop_matrix(given), make_console()
    if session_cells:
        matrix = select_for_session(matrix, session_cells)
    run_options = options_from_flags(reporting=options.pop_report_options(given), **given)
    earlier = [failed_in] if failed_in else _last_runs(matrix, run_options) if last_failed else []
    # Today's subset may not be the earlier run's, and must not hide a cell that failed there.
    # Shards have to stay as they were, and are the same everywhere.
    pairwise = pairwise and (shard is not None or not earlier)
    planned, carry_out = _plan(matrix, select, cluster, offline, pairwise=pairwise, shard=shard)
    if earlier:
        look_back = not (failed_in or run_options.build_only)
        planned, named = only_failures(planned, earlier, look_back=look_back)
        run_options = replace(run_options, named=named)
        if not planned.cells:
            console.print(f"None of these cells failed in {earlier[0]}, so nothing was run.")
            return
    print_omitted(console, planned.omitted)
    with live_view(console) as view:
        result = carry_out(planned, run_options, session=session, listeners=[view])
    print_and_exit(console, result)


def _last_runs(matrix: Matrix, run_options: "RunOptions") -> list[Path]:
    """Return the directories of the runs whose failures --last-failed repeats."""
    from harness.pipeline import last_runs

    if run_options.resume:
        raise UsageError(
            "--last-failed and --resume would both mean the same run. "
            "Name the run that failed with --failed-in RUN."
        )
    return last_runs(run_options.reporting.directory, matrix.project.source)


def _plan(
    matrix: Matrix, select: Sequence[str], cluster: str | None, offline: bool, **subset: Any
) -> "tuple[Plan, partial[Run]]":
    """Return the plan, and the function that runs it here or on a cluster."""
    from harness.pipeline import execute_plan, plan_as_written, plan_on
    from harness.toolchains import PlanningHost

    if cluster is None:
        host = PlanningHost(offline=offline)
        return plan_on(host, matrix, select, **subset), partial(execute_plan, host=host)
    from harness.cluster import read_cluster_settings

    settings = read_cluster_settings(cluster)
    try:
        from harness.cluster import execute_on_cluster
    except ModuleNotFoundError as error:
        advice = "Install matrix-harness with its extra [cluster]."
        raise UsageError(f"--cluster needs {error.name}. {advice}") from None
    planned = plan_as_written(matrix, select, offline=offline, **subset)
    return planned, partial(execute_on_cluster, settings)


COMMANDS = (plan, run)
