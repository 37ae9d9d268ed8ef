"""The command `harness compare`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import option

from harness.cli import options
from harness.cli.options import DEFAULT_MATRIX, flag, repeatable
from harness.model.errors import UsageError
from harness.model.matrix import DEFAULT_TIMEOUT


@click.command(epilog=f"With neither MATRIX nor --source, the matrix is {DEFAULT_MATRIX}.")
@option("--base", metavar="REV", help="Compare each cell at this commit with the working tree.")
@option("--cells", nargs=2, metavar="OLD NEW", help="Compare these two cells of the matrix.")
@options.selection
@options.starting_dir
@options.shard
@repeatable("--filter", metavar="GLOB", help="Only benchmarks and cases whose name matches.")
@options.labels
@option(
    "--threshold",
    metavar="PERCENT",
    default="5%",
    show_default=True,
    help="The smallest change of speed that counts.",
)
@options.number("--budget", "SECONDS", 600, "The time for all benchmarks together.")
@flag("--bisect", help="Find the commit or release with which each regression began.")
@flag("--fail-on-regression", help="Exit 1 if a benchmark is slower or a kernel spills more.")
@flag("--strict", help="Exit 3 if a cell is unavailable or a benchmark is unclear.")
@option("-j", "--jobs", metavar="N", type=int, help="Cores for all builds together.")
@options.number("--timeout", "SECONDS", DEFAULT_TIMEOUT, "The time limit for each case.")
@options.path("--report", "DIR", "The run directory. Default: a new one under reports/.")
@options.path("--work", "DIR", "Where cells build. Default: the cache.")
@options.json
def compare(
    base: str | None,
    cells: tuple[str, str] | None,
    select: Sequence[str],
    pairwise: bool,
    shard: str | None,
    offline: bool,
    threshold: str,
    budget: float,
    bisect: bool,
    fail_on_regression: bool,
    report: Path | None,
    json: bool,
    **given: Any,
) -> None:
    """Compare the kernels, binaries and benchmarks of two commits or two cells."""
    from harness.cli.run_summary import print_and_exit
    from harness.compare import CompareOptions, compare_plan, parse_threshold, select_two_cells
    from harness.pipeline import ReportOptions, options_from_flags, plan_on
    from harness.report import live_view, make_console, one_line, print_omitted, write_comparison
    from harness.toolchains import PlanningHost

    if (base is None) == (cells is None):
        raise UsageError("say what to compare. Give either --base REV or --cells OLD NEW.")
    if cells and (select or pairwise or shard):
        raise UsageError("--cells has chosen the cells. Drop -k, --pairwise and --shard.")
    matrix, console = options.pop_matrix(given), make_console(aside=json)
    reporting = ReportOptions(directory=report, has_default_history=False)
    wanted = CompareOptions(
        run=options_from_flags(reporting=reporting, build_only=True, **given),
        base=base,
        cells=select_two_cells(matrix, cells) if cells else None,
        threshold=parse_threshold(threshold),
        budget=budget,
        bisect=bisect,
        fail_on_regression=fail_on_regression,
    )
    host = PlanningHost(offline=offline)
    plan = plan_on(host, matrix, wanted.cells or select, pairwise=pairwise, shard=shard)
    print_omitted(console, plan.omitted)
    with live_view(console) as view:
        run = compare_plan(plan, wanted, host, [view], lambda line: console.print(one_line(line)))
    if json:
        write_comparison(run, sys.stdout.buffer)
    print_and_exit(console, run)


COMMANDS = (compare,)
