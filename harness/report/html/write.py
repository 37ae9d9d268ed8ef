"""Writes a run as one HTML page, which needs no other file and no network.

The template has the headline and the grid. The scripts draw the rest on demand from compressed
blocks of data, so that the page of a large run opens as quickly as that of a small one.
"""

import base64
import re
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from harness.model.changes import PastRun
from harness.model.results import Run
from harness.report.analysis.coverage import describe_coverage
from harness.report.analysis.evidence import reproduce_command
from harness.report.analysis.failure_groups import group_failures_by_cause
from harness.report.analysis.headline import run_headline
from harness.report.html.blocks import page_blocks
from harness.report.html.grid import grid_of
from harness.system.files import replacing

_FINDINGS = re.compile(rb"<!--findings-->.*?<!--/findings-->", re.DOTALL)


def write_html_report(run: Run, past: Sequence[PastRun], path: Path) -> None:
    """Write the HTML report of a run. `past` has the earlier runs to show, oldest first."""
    from harness.report.html.templates import load_template

    found = group_failures_by_cause(run)
    blocks = page_blocks(run, past, found, path.parent)
    pieces = load_template("page.html").generate(
        run=run,
        project=re.split(r"[/\\]", run.source.path.rstrip("/\\"))[-1],
        started=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.started)),
        verdict=run_headline(run),
        coverage=describe_coverage(run),
        grid=grid_of(run),
        failure_groups=found,
        commands={cell.id: reproduce_command(run, cell) for cell in run.cells},
        data_blocks=((name, _pack(data)) for name, data in blocks),
    )
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(piece.encode() for piece in pieces)


def write_html_findings(run: Run, path: Path) -> None:
    """Put the findings of triage into the existing HTML report, or write a new report.

    The existing page is edited, because the past runs that it shows are not in the run directory.
    """
    from harness.report.html.templates import load_template

    page = path.read_bytes() if path.is_file() else b""
    if section := _FINDINGS.search(page):
        findings = load_template("findings.html").render(run=run).encode()
        with replacing(path) as draft:
            draft.write_bytes(page[: section.start()] + findings + page[section.end() :])
    else:
        write_html_report(run, (), path)


def _pack(data: bytes) -> str:
    """Compress a block and encode it in base64, where no character can end an HTML element."""
    return base64.b64encode(zlib.compress(data, 1)).decode()
