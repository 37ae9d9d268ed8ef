"""A run as one page of HTML, which needs no other file and no network.

The template has the verdict and the grid. The scripts draw the rest on demand, from compressed
blocks of data, so that the size of a run does not decide how soon its page opens.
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
from harness.report.causes import faults
from harness.report.failures import reproduction
from harness.report.findings import facts_of
from harness.report.page.blocks import blocks
from harness.report.page.grid import MARKS, grid_of
from harness.report.page.links import links_of
from harness.report.text import printable
from harness.report.verdict import verdict_of
from harness.system.files import replacing

if TYPE_CHECKING:
    from jinja2 import Template

_HERE = Path(__file__).parent
# They share one scope. The last starts the page.
_SCRIPTS = (
    *("dom", "data", "places", "findings"),
    *("failures", "cell", "cases", "changes", "diagnostics", "time", "main"),
)
_FINDINGS = re.compile(rb"<!--findings-->.*?<!--/findings-->", re.DOTALL)
_REORDERING = re.compile("[\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]")


def write_page(run: Run, past: Sequence[PastRun], path: Path) -> None:
    """`past` has the oldest first."""
    found = faults(run)
    pieces = _template("page.html").generate(
        run=run,
        project=re.split(r"[/\\]", run.source.path.rstrip("/\\"))[-1],
        started=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.started)),
        verdict=verdict_of(run),
        grid=grid_of(run),
        faults=found,
        commands={cell.id: reproduction(run, cell) for cell in run.cells},
        blocks=((name, _packed(data)) for name, data in blocks(run, past, found, path.parent)),
    )
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(piece.encode() for piece in pieces)


def write_findings(run: Run, path: Path) -> None:
    """Into the page as it is, since the run folder lacks the past runs that the page shows."""
    page = path.read_bytes() if path.is_file() else b""
    if place := _FINDINGS.search(page):
        findings = _template("findings.html").render(run=run).encode()
        with replacing(path) as draft:
            draft.write_bytes(page[: place.start()] + findings + page[place.end() :])
    else:
        write_page(run, (), path)


@cache
def _template(name: str) -> "Template":
    # Here, since a command that writes no page should not wait for the import.
    import jinja2

    from harness.report.page.compiled import Compiled

    style = _asset("page.css")
    script = "\n".join(_asset(f"scripts/{each}.js") for each in _SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        bytecode_cache=Compiled(),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shared = {"style": style, "script": script, "policy": policy, "marks": MARKS}
    environment.globals |= {"facts_of": facts_of, "links_of": links_of}
    return environment.get_template(name, globals=shared)


def _asset(name: str) -> str:
    return (_HERE / name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _packed(data: bytes) -> str:
    """Base64 has no character that could end its element, whatever the data says."""
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _visible(value: object) -> object:
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return _REORDERING.sub(lambda found: ascii(found[0])[1:-1], printable(value))
