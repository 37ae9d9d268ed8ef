"""The command `harness triage`."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import option

from harness.cli.options import PATH, json_flag, name_value_pairs, repeatable, run_dir


@click.command()
@run_dir
@option(
    "--budget",
    metavar="SECONDS",
    type=float,
    default=1800,
    show_default=True,
    help="Stop after this long, and report what is known. A later triage continues from there.",
)
@option("--reduce", is_flag=True, help="Reduce compiler crashes and rejected sources, with C-Vise.")
@option("--good", metavar="REV", help="A commit that passed. Default: that of the last green run.")
@repeatable("--compiler", "compilers", metavar="C", help="A compiler to bisect, the oldest first.")
@option("--offline", is_flag=True, help="Download nothing.")
@option("-j", "--jobs", metavar="N", type=int, help="Cores for all experiments together.")
@option("--matrix", metavar="FILE", type=PATH, help="Where the run's matrix is now.")
@option("--source", metavar="DIR", type=PATH, help="Where the run's project is now.")
@repeatable(
    "-D", "define", metavar="NAME=VALUE", help="A secret define that the run did not record."
)
@option("--history", metavar="FILE", type=PATH, help="Where to look for the last green run.")
@option("--work", metavar="DIR", type=PATH, help="Where to build. Default: where the run did.")
@json_flag
def triage(define: Sequence[str], json: bool, **given: Any) -> None:
    """Find out, by experiment, why a run's cells are red.

    RUN is reports/latest by default.
    """
    from msgspec import structs

    from harness.model.results import FORMAT
    from harness.report import finding_paragraphs, make_console, one_line, write_json
    from harness.results import HTML_REPORT
    from harness.triage import TriageOptions, triage_run

    began, progress = time.monotonic(), make_console(aside=True)

    def say(line: str) -> None:
        progress.print(f"{time.monotonic() - began:4.0f} s  {one_line(line)}", style="dim")

    run, signal = triage_run(
        TriageOptions(defines=dict(name_value_pairs("-D", define)), **given), say
    )
    assert run.triage
    if json:
        write_json({"format": FORMAT, **structs.asdict(run.triage)}, sys.stdout.buffer)
    else:
        console = make_console()
        for paragraph in finding_paragraphs(run):
            console.print("", *paragraph, sep="\n")
        console.print(f"report: {Path(run.folder, HTML_REPORT)}")
    sys.exit(128 + signal if signal else 0)
