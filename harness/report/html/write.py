"""Writes a run as one HTML page, which needs no other file and no network.

The template has the headline and the grid. The scripts draw the rest on demand from compressed
blocks of data, so that the page of a large run opens as quickly as that of a small one.
"""

import base64
import hashlib
import re
import time
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from harness.model.changes import PastRun
from harness.model.results import Run
from harness.report.analysis.evidence import reproduce_command
from harness.report.analysis.failure_groups import group_failures_by_cause
from harness.report.analysis.headline import run_headline
from harness.report.html.blocks import page_blocks
from harness.report.html.grid import MARKS, grid_of
from harness.report.html.links import links_of
from harness.report.terminal.findings import finding_facts
from harness.report.text import printable
from harness.system.files import replacing

if TYPE_CHECKING:
    from jinja2 import Template

_HERE = Path(__file__).parent
# The scripts share one scope, and the last one starts the page.
_SCRIPTS = (
    *("dom", "data", "places", "findings"),
    *("failures", "cell", "cases", "changes", "diagnostics", "time", "main"),
)
_FINDINGS = re.compile(rb"<!--findings-->.*?<!--/findings-->", re.DOTALL)
_REORDERING = re.compile("[\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]")


def write_html_report(run: Run, past: Sequence[PastRun], path: Path) -> None:
    """Write the HTML report of a run. `past` has the earlier runs to show, oldest first."""
    found = group_failures_by_cause(run)
    pieces = _template("page.html").generate(
        run=run,
        project=re.split(r"[/\\]", run.source.path.rstrip("/\\"))[-1],
        started=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.started)),
        verdict=run_headline(run),
        grid=grid_of(run),
        failure_groups=found,
        commands={cell.id: reproduce_command(run, cell) for cell in run.cells},
        data_blocks=(
            (name, _pack(data)) for name, data in page_blocks(run, past, found, path.parent)
        ),
    )
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(piece.encode() for piece in pieces)


def write_html_findings(run: Run, path: Path) -> None:
    """Put the findings of triage into the existing HTML report, or write a new report.

    The existing page is edited, because the past runs that it shows are not in the run directory.
    """
    page = path.read_bytes() if path.is_file() else b""
    if section := _FINDINGS.search(page):
        findings = _template("findings.html").render(run=run).encode()
        with replacing(path) as draft:
            draft.write_bytes(page[: section.start()] + findings + page[section.end() :])
    else:
        write_html_report(run, (), path)


@cache
def _template(name: str) -> "Template":
    # Jinja is imported here, so that a command that writes no page does not wait for it.
    import jinja2

    from harness.report.html.template_cache import TemplateBytecodeCache

    style = _asset("page.css")
    script = "\n".join(_asset(f"scripts/{each}.js") for each in _SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_csp_hash(style)}; script-src {_csp_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        bytecode_cache=TemplateBytecodeCache(),
        autoescape=True,
        finalize=_escape_invisible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shared = {"style": style, "script": script, "policy": policy, "marks": MARKS}
    environment.globals |= {"finding_facts": finding_facts, "finding_links": links_of}
    return environment.get_template(name, globals=shared)


def _asset(name: str) -> str:
    return (_HERE / name).read_text("utf-8")


def _csp_hash(text: str) -> str:
    """Return the hash by which the content security policy allows a style or a script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _pack(data: bytes) -> str:
    """Compress a block and encode it in base64, where no character can end an HTML element."""
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _escape_invisible(value: object) -> object:
    """Escape the characters of a template's value that would hide or reorder text."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return _REORDERING.sub(lambda found: ascii(found[0])[1:-1], printable(value))
