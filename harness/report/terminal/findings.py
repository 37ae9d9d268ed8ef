"""Formats the findings of triage for the terminal."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from harness.model.findings import TriageFinding
from harness.model.results import Run, counted, first_few, tally
from harness.report.text import one_line, quoted_line

_LABEL_WIDTH = len("reproduce: ")


def finding_facts(finding: TriageFinding) -> list[tuple[str, str]]:
    """Return the facts of a finding that are established, each with its label."""
    pair, untried = finding.bisected or finding, finding.untried
    line = f":{finding.line}" if finding.line else ""
    since = pair.first_bad and f"{pair.first_bad}; {pair.last_good} passes"
    between = f"{pair.last_good}, which passes, and {pair.first_bad}"
    repeats = f"{finding.repeats} for each pass, for {finding.confidence or 0:.1%} confidence"
    facts = {
        "shows as": finding.message if finding.message != finding.title else None,
        "file": finding.file and finding.file + line,
        "kernel": finding.kernel,
        "when": finding.condition,
        "since": None if untried else since,
        "between": f"{between}; {first_few(untried)} could not be tried" if untried else None,
        "commit": finding.first_bad_commit and finding.first_bad_commit[:10],
        "repeats": repeats if finding.repeats else None,
        "cases": first_few(finding.cases),
        "cells": first_few(finding.cells),
    }
    return [(label, value) for label, value in facts.items() if value]


def finding_paragraphs(run: Run) -> Iterator[list[Text]]:
    """Yield a paragraph for each finding of a run's triage, and then one with the totals."""
    if not (triage := run.triage):
        return
    yield from ([*_lines(finding, run)] for finding in triage.findings)
    none = "no cell is red, but the run did not finish" if run.cut_short else "no cell is red"
    kinds = tally(finding.kind for finding in triage.findings) or none
    ending = [Text(f"{counted(len(triage.findings), 'finding')}: {kinds}", "bold")]
    cut = Text("triage was cut short. Run `harness triage` again to continue.", "yellow")
    yield ending if triage.complete else [*ending, cut]


def _lines(finding: TriageFinding, run: Run) -> Iterator[Text]:
    title = one_line(finding.title)
    yield Text.assemble((finding.kind, "bold red"), f" ({finding.stage}): ", title)
    yield from (_labelled_line(label, value) for label, value in finding_facts(finding))
    yield from (quoted_line(one_line(line)) for line in finding.evidence)
    if finding.reduced:
        yield _labelled_line("reduced", str(Path(run.folder, finding.reduced)))
    if finding.reproduce:
        yield _labelled_line("reproduce", finding.reproduce)


def _labelled_line(label: str, value: str) -> Text:
    return Text.assemble((f"  {label + ':':{_LABEL_WIDTH}}", "dim"), one_line(value))
