"""Findings on the page, in headless Chromium."""

import pytest
from msgspec import structs

from harness.model.findings import BisectedVersions, FindingKind, TriageFinding, TriageResult
from harness.report.html.write import write_html_findings, write_html_report
from records import case, cell, run_of

expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = "<!--/findings--><img src=x onerror=alert(1)>"
RUN = run_of(cell("clang19-cxx20-cpu", case("Ir.Fold", "failed")))
FOUND = TriageFinding(
    stage="test",
    kind=FindingKind.UNDEFINED_BEHAVIOUR,
    title=HOSTILE,
    cells=("clang19-cxx20-cpu",),
    cases=("test_ir Ir.Fold",),
    when={"compiler": ("clang19",)},
    condition="clang19",
    file="src/fold.cpp",
    line=9,
    last_good="clang16",
    first_bad="clang19",
    bisected=BisectedVersions(last_good="clang18", first_bad="clang19"),
    first_bad_commit=None,
    evidence=(HOSTILE,),
    reproduce="harness run",
    reduced=None,
)


def test_the_latest_findings_are_shown_once_as_text_above_the_failures(browse, tmp_path):
    write_html_report(RUN, (), file := tmp_path / "index.html")
    for findings in ((FOUND, FOUND), (FOUND,)):
        write_html_findings(
            structs.replace(RUN, triage=TriageResult(complete=True, findings=findings)), file
        )
    page = browse(file)
    expect(page.locator("#findings h3")).to_have_text([HOSTILE])
    expect(page.locator("#findings li")).to_have_text([HOSTILE])
    expect(page.locator("#findings summary")).to_contain_text("clang19; clang18 passes")
    expect(page.locator("#view summary h3")).to_have_text(["Ir.Fold"])
    page.get_by_role("link", name="Cases").click()
    expect(page.locator("#findings")).to_be_hidden()


def test_a_finding_leads_to_its_cells_and_cases_and_is_shown_in_those_cells(page_of):
    found = structs.replace(FOUND, title="overflow", message="it differs", untried=("clang17",))
    found = structs.replace(found, bisected=None)
    cells = *RUN.cells, cell("gcc13-cxx20-cpu", case("Ir.Fold"))
    page = page_of(run_of(*cells, triage=TriageResult(complete=True, findings=(found,))))
    between = "between clang16, which passes, and clang19; clang17 could not be tried"
    expect(page.locator("#findings summary")).to_contain_text(between)
    expect(page.locator("#findings summary")).not_to_contain_text("since")
    page.locator("#findings").get_by_role("link", name="clang19-cxx20-cpu").click()
    card = page.locator("#view .card", has_text="Evidence")
    expect(card.locator("h3")).to_have_text("overflow")
    expect(card).to_contain_text("Shows asit differs")
    expect(card.get_by_role("button", name="Copy")).to_have_count(1)
    card.get_by_role("link", name="test_ir Ir.Fold").click()
    expect(page.locator("#view h2").first).to_have_text("test_ir Ir.Fold")
    page.goto(page.url.partition("#")[0] + "#view=cell&cell=gcc13-cxx20-cpu")
    expect(page.locator("#view h2")).to_have_text(["gcc13-cxx20-cpu ✓ passed"])
