"""Makes the links from a finding of triage to the views of its cells and cases."""

from urllib.parse import urlencode

from harness.model.findings import TriageFinding
from harness.model.results import Run
from harness.report.text import case_name

_MAX_CASES = 50


def cell_links(finding: TriageFinding, run: Run) -> list[tuple[str, int, str]]:
    """Return the id of each of a finding's cells, its index in the run and the URL of its view."""
    cells = ((number, cell.id) for number, cell in enumerate(run.cells) if cell.id in finding.cells)
    return [(id, number, _url(view="cell", cell=id)) for number, id in cells]


def case_links(finding: TriageFinding, run: Run) -> dict[str, str]:
    """Map the names of a finding's first cases to the URLs of their views."""
    cells = (cell for cell in run.cells if cell.id in finding.cells)
    red = {case_name(r): r for cell in cells for r in cell.tests if r.is_red}
    named = (red[name] for name in finding.cases[:_MAX_CASES] if name in red)
    return {case_name(r): _url(view="case", binary=r.binary, case=r.case) for r in named}


def _url(**state: str | None) -> str:
    """Write a URL as `hashOf` in scripts/dom.js does."""
    return f"#{urlencode({name: v for name, v in state.items() if v}, errors='replace')}"
