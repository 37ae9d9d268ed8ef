"""Makes the links from a finding of triage to the views of its cells and cases."""

from dataclasses import dataclass
from urllib.parse import urlencode

from harness.model.findings import TriageFinding
from harness.model.results import Run
from harness.report.text import case_name

_MAX_CASES = 50


@dataclass(frozen=True, kw_only=True)
class FindingLinks:
    """The links from one finding to its cells and cases in the HTML report."""

    cells: dict[str, tuple[int, str]]
    """This maps each cell's id to its index in the run and the URL of its view."""
    cases: dict[str, str]
    """This maps the names of the first cases to the URLs of their views."""


def links_of(finding: TriageFinding, run: Run) -> FindingLinks:
    """Find the views of a finding's cells and cases."""
    cells = [(n, cell) for n, cell in enumerate(run.cells) if cell.id in finding.cells]
    red = {case_name(r): r for _, cell in cells for r in cell.tests if r.is_red}
    named = (red[name] for name in finding.cases[:_MAX_CASES] if name in red)
    return FindingLinks(
        cells={cell.id: (n, _url(view="cell", cell=cell.id)) for n, cell in cells},
        cases={case_name(r): _url(view="case", binary=r.binary, case=r.case) for r in named},
    )


def _url(**state: str | None) -> str:
    """Write a URL as `hashOf` in scripts/dom.js does."""
    return f"#{urlencode({name: v for name, v in state.items() if v}, errors='replace')}"
