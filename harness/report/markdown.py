"""Formats a run as Markdown that fits a given size.

All text from a matrix, a compiler or a test is escaped and placed in an HTML block. Markdown is not
interpreted there, so such text cannot become a link, an image or a tag.
"""

import html
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from harness.model import results as model
from harness.model.changes import RunChanges
from harness.model.comparison import Comparison
from harness.model.results import CellResult, CellStatus, Run, counted, first_few, tally
from harness.report.analysis.change_groups import ChangeGroup, cells_of, group_changes
from harness.report.analysis.comparison import (
    ComparisonTable,
    describe_comparison,
    pair_tables,
    pair_title,
)
from harness.report.analysis.coverage import describe_coverage
from harness.report.analysis.debug_command import debug_command
from harness.report.analysis.evidence import describe_unbuilt, failure_excerpt, reproduce_command
from harness.report.analysis.failure_groups import FailureGroup, group_failures_by_cause
from harness.report.analysis.headline import (
    cells_meant_to_be_tested,
    grid_by_standard,
    run_headline,
)
from harness.report.text import case_name, one_line, printable

_T = TypeVar("_T")
_MAX_ROWS = 250
_MAX_GROUPS = 50
_MAX_ITEMS = 20
_MAX_TEXT = 500
_MAX_DIFFS, _MAX_DIFF = 5, 4000
_TRUNCATED = "\n\nThe rest does not fit here. See the run's `index.html` for the full report.\n"
_STATUS_ICONS = {**dict.fromkeys(model.RED, "❌"), CellStatus.PASSED: "✅", CellStatus.EXCLUDED: ""}
_TONE_ICONS = {"red": "❌", "amber": "⚠️", "green": "✅"}


def as_markdown(run: Run, max_bytes: int) -> str:
    """Return a run as Markdown. If it is too long, end it between two blocks and say so."""
    kept: list[str] = []
    room = max_bytes - len(_TRUNCATED)
    for block in _blocks(run):
        room -= len(block.encode()) + 2
        if room < 0:
            return "\n\n".join(kept) + _TRUNCATED if max_bytes >= len(_TRUNCATED) else ""
        kept.append(block)
    return "\n\n".join(kept) + "\n\n"


def _blocks(run: Run) -> Iterator[str]:
    headline = run_headline(run)
    yield f"## {_TONE_ICONS[headline.tone]} {headline.word}"
    if headline.caveats:
        yield f"<p>{_escaped(' '.join(headline.caveats))}</p>"
    yield _totals(run)
    if run.comparison:
        yield from _comparison(run.comparison)
    if run.coverage:
        yield f"<p><b>Coverage:</b> {_escaped(describe_coverage(run))}</p>"
        yield from _list("Missing from the coverage", run.coverage.gaps, _code)
    yield from _list("Errors", run.errors, _code)
    yield from _grid(run.cells)
    if run.changes:
        yield from _changes(run.changes)
    cells, found = {cell.id: cell for cell in run.cells}, group_failures_by_cause(run)
    if found:
        yield f"### Failures: {counted(len(found), 'cause')}"
    for group in found[:_MAX_GROUPS]:
        yield from _failure_group(group, cells, run)
    if more := found[_MAX_GROUPS:]:
        yield f"And {counted(len(more), 'more cause')}, in the run's `index.html`."
    yield from _list("Not tested in full", [*_reasons(cells_meant_to_be_tested(run))], str)


def _totals(run: Run) -> str:
    verdicts = [result.verdict for cell in run.cells for result in cell.tests]
    lines = [f"{counted(len(run.cells), 'cell')}: {tally(cell.status for cell in run.cells)}"]
    lines += [f"{counted(len(verdicts), 'case')}: {tally(verdicts)}"] if verdicts else []
    return "\n".join(f"- {line.removesuffix(': ')}" for line in lines)


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f"<p><b>Comparison:</b> {describe_comparison(comparison)}</p>"
    # The summary may be cut short, so the pairs that need attention come first.
    for pair in sorted(comparison.pairs, key=lambda each: not (each.regressions or each.errors)):
        yield f"<h3>{_code(pair_title(pair))}</h3>"
        if pair.skipped:
            yield f"<p>Skipped, because {_code(pair.skipped)}</p>"
        yield from _list("Errors", pair.errors, _code)
        yield from _list("Notes", pair.notes, _code)
        for table in pair_tables(pair):
            yield from _comparison_table(table)


def _comparison_table(table: ComparisonTable) -> Iterator[str]:
    yield f"<p><b>{table.title.capitalize()}:</b> {_escaped(table.summary)}</p>"
    lines = [
        "<tr>" + "".join(f"<th>{h}</th>" for h in ("name", "result", *table.headings)) + "</tr>"
    ]
    for row in table.rows[:_MAX_GROUPS]:
        name = "<br>".join(map(_code, (row.name, *row.remarks)))
        word = f"{_TONE_ICONS.get(row.tone, '')} {row.word}".strip()
        columns = name, word, *(_escaped(one_line(value)) for value in row.values)
        lines.append("<tr>" + "".join(f"<td>{each}</td>" for each in columns) + "</tr>")
    if table.rows:
        yield "\n".join(["<table>", *lines, "</table>"])
    if more := table.rows[_MAX_GROUPS:]:
        yield f"And {len(more)} more, in the run's `index.html`."
    for row in [row for row in table.rows if row.diff][:_MAX_DIFFS]:
        # An empty line would end the HTML block.
        diff = _pre(model.truncate_text(printable(row.diff), _MAX_DIFF)).replace("\n", "&#10;")
        yield f"<details><summary>{_code(row.name)}</summary>{diff}</details>"


def _grid(cells: Sequence[CellResult]) -> Iterator[str]:
    standards, rows = grid_by_standard(cells)
    labels = list(rows)
    if labels[_MAX_ROWS:]:
        labels.sort(key=lambda label: model.RED.isdisjoint(rows[label].values()))
    lines = ["<tr><th></th>" + "".join(f"<th>{_code(std)}</th>" for std in standards) + "</tr>"]
    for label in labels[:_MAX_ROWS]:
        marks = "".join(f"<td>{_status_with_icon(rows[label].get(std))}</td>" for std in standards)
        lines.append(f"<tr><td>{_code(label)}</td>{marks}</tr>")
    if rows:
        yield "\n".join(["<table>", *lines, "</table>"])
    if more := labels[_MAX_ROWS:]:
        yield f"And {counted(len(more), 'more row')}. Rows with a red cell are shown first."


def _status_with_icon(status: CellStatus | None) -> str:
    return f"{_STATUS_ICONS.get(status, '⚠️')} {status}".strip() if status else ""


def _changes(changes: RunChanges) -> Iterator[str]:
    yield "### Changes"
    if changes.since is None:
        yield "History has no earlier run to compare with."
        return
    lists = group_changes(changes)
    since = f" (commit {_code(changes.commit[:12])})" if changes.commit else ""
    yield f"<p>{'Since' if lists else 'None since'} the last run{since}.</p>"
    for name, each in lists.items():
        title = name.replace("_", " ").capitalize()
        yield from _list(title, each, _change, folded=name != "new_failures")
    if changes.first_seen:
        yield f"<p>Cells with no earlier result: {_code(first_few(changes.first_seen))}</p>"


def _change(group: ChangeGroup) -> str:
    change = group[0]
    parts = [
        _code(case_name(change)),
        " → ".join(_code(side) for side in (change.before, change.after) if side),
        _code(change.message.partition("\n")[0]),
        _in_cells(cells_of(group)),
    ]
    return " ".join(filter(None, parts))


def _failure_group(group: FailureGroup, cells: dict[str, CellResult], run: Run) -> Iterator[str]:
    id, results = next(iter(group.cells.items()))
    cell, first = cells[id], results[0] if results else None
    location = ":".join(str(part) for part in (group.file, group.line) if part)
    yield f"<h4>{group.stage}: {_code(group.title)}</h4>"
    lines = [f"at {_code(location)}"] if location else []
    lines += [_in_cells([*group.cells])]
    if names := [*dict.fromkeys(case_name(r) for each in group.cells.values() for r in each)]:
        lines += [f"{counted(len(names), 'case')}: {_code(first_few(names))}"]
    yield f"<p>{'<br>'.join(lines)}</p>"
    yield _pre(failure_excerpt(group, cell))
    if command := reproduce_command(run, cell, None if cell.status in model.BROKEN else first):
        yield f"<p>Reproduce:</p>\n\n{_pre(command)}"
    if first and (command := debug_command(run, cell, first, None)):
        yield f"<p>Then debug:</p>\n\n{_pre(command)}"


def _reasons(cells: Sequence[CellResult]) -> Iterator[str]:
    ids: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        if cell.status in (CellStatus.UNAVAILABLE, CellStatus.INTERRUPTED, CellStatus.BUILT):
            ids.setdefault((cell.status, cell.reason or ""), []).append(cell.id)
        for label, names in describe_unbuilt(cell).items():
            ids.setdefault((label, names), []).append(cell.id)
    for (status, reason), each in ids.items():
        yield f"{status}: {_code(reason)} in {_code(first_few(each))}"


def _list(
    title: str, items: Sequence[_T], render: Callable[[_T], str], *, folded: bool = False
) -> Iterator[str]:
    """Yield a collapsible list of the first items, unless there are none."""
    shown = [render(item) for item in items[:_MAX_ITEMS]]
    if len(items) > _MAX_ITEMS:
        shown.append(f"and {len(items) - _MAX_ITEMS} more")
    if shown:
        head = f"<details{'' if folded else ' open'}><summary>{title}: {len(items)}</summary><ul>"
        yield "\n".join([head, *(f"<li>{item}</li>" for item in shown), "</ul></details>"])


def _in_cells(ids: Sequence[str]) -> str:
    return f"in {counted(len(ids), 'cell')}: {_code(first_few(ids))}"


def _code(text: str) -> str:
    line = one_line(model.truncate_text(text, _MAX_TEXT))
    return f"<code>{_escaped(line)}</code>" if text else ""


def _pre(text: str) -> str:
    return f"<pre>{_escaped(text)}</pre>"


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)
