"""Formats a comparison for the terminal."""

from collections.abc import Iterator

from rich.text import Text

from harness.model.comparison import ComparedPair
from harness.model.results import Run, truncate_text
from harness.report.analysis.comparison import ComparisonTable, pair_tables, pair_title
from harness.report.text import error_line, one_line, printable, quoted_line

_ROWS_SHOWN, _DIFFS_SHOWN, _LINES_SHOWN = 20, 3, 16
_LONGEST_LINE = 200
_STYLES = {"red": "bold red", "amber": "yellow", "green": "green", "grey": ""}


def comparison_paragraphs(run: Run) -> Iterator[list[Text]]:
    """Yield a paragraph for each pair that the run has compared."""
    for pair in run.comparison.pairs if run.comparison else ():
        if not pair.skipped:
            yield [*_pair_lines(pair)]


def _pair_lines(pair: ComparedPair) -> Iterator[Text]:
    yield Text(one_line(pair_title(pair)), "bold")
    yield from map(error_line, pair.errors)
    yield from (Text.assemble(("note: ", "yellow"), one_line(note)) for note in pair.notes)
    for table in pair_tables(pair):
        yield Text.assemble((f"{table.title}: ", "bold"), table.summary)
        yield from _table_lines(table) if table.rows else ()


def _table_lines(table: ComparisonTable) -> Iterator[Text]:
    """Yield the first rows, and all that are red. Names come last, since some are very long."""
    rows = [r for number, r in enumerate(table.rows) if number < _ROWS_SHOWN or r.tone == "red"]
    grid = [("", *table.headings), *((row.word, *map(one_line, row.values)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, each, widths)) for each in grid)
    yield Text(f"  {heading}".rstrip(), "dim")
    for number, (row, line) in enumerate(zip(rows, lines, strict=True)):
        name = truncate_text(one_line(row.name), _LONGEST_LINE)
        yield Text(f"  {line}  {name}", _STYLES[row.tone])
        yield from (quoted_line(one_line(remark)) for remark in row.remarks)
        diff = printable(row.diff).splitlines() if number < _DIFFS_SHOWN else []
        yield from (quoted_line(truncate_text(each, _LONGEST_LINE)) for each in diff[:_LINES_SHOWN])
        yield from [quoted_line("...")] * bool(diff[_LINES_SHOWN:])
    if more := len(table.rows) - len(rows):
        yield Text(f"  and {more} more, on the page")
