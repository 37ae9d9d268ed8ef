"""Lays out the HTML report's grid: backends and standards across, and all other axes down."""

import re
from collections import Counter
from collections.abc import Mapping

from harness.model.comparison import BASE_SUFFIX
from harness.model.results import RED, CellResult, CellStatus, Run, Verdict
from harness.report.analysis.change_groups import newly_red

MARKS: dict[str, tuple[str, str]] = {
    **dict.fromkeys([*CellStatus, *Verdict], ("amber", "○")),
    **dict.fromkeys([*RED, Verdict.UNEXPECTED_PASS], ("red", "✕")),
    CellStatus.PASSED: ("green", "✓"),
    CellStatus.EXCLUDED: ("grey", "·"),
    CellStatus.UNAVAILABLE: ("grey", "∅"),
    CellStatus.INTERRUPTED: ("amber", "‖"),
    CellStatus.BUILD_FAILED: ("red", "■"),
    CellStatus.CONFIGURE_FAILED: ("red", "▲"),
    CellStatus.MISMATCH: ("red", "≠"),
    Verdict.CRASHED: ("red", "!"),
    Verdict.TIMED_OUT: ("red", "◷"),
    Verdict.FLAKY: ("amber", "~"),
    Verdict.SKIPPED: ("grey", "»"),
    Verdict.DISABLED: ("grey", "·"),
    Verdict.EXPECTED_FAILURE: ("grey", "✕"),
}
"""Each status and verdict has a colour, and a symbol for readers who cannot see the colour."""

_COLUMN_AXES = ("backend", "std")
_MAX_WIDE_COLUMNS = 4


def grid_of(run: Run) -> dict[str, object]:
    """Arrange a run's cells in rows and columns, for the table at the top of page.html."""
    placed: dict[str, dict[tuple[str, str], CellResult]] = {}
    loose = []
    names = {name: None for cell in run.cells for name in cell.axes if name not in _COLUMN_AXES}
    row_axes = [n for n in names if len({c.axes.get(n) for c in run.cells if c.axes}) > 1]
    for cell in run.cells:
        column = str(cell.axes.get("backend", "")), str(cell.axes.get("std", ""))
        label = _label(cell.axes, row_axes) + BASE_SUFFIX * cell.id.endswith(BASE_SUFFIX)
        row = placed.setdefault(label, {}) if cell.axes else None
        if row is None or row.setdefault(column, cell) is not cell:
            loose.append(cell)
    columns = sorted({column for row in placed.values() for column in row}, key=_natural_key)
    return {
        # Each backend has this many columns under it.
        "backends": Counter(backend for backend, _ in columns),
        "standards": [std for _, std in columns],
        "rows": {label: [row.get(column) for column in columns] for label, row in placed.items()},
        # These cells have no position in the table, as with those from another tool's JUnit.
        "loose": loose,
        "numbers": {cell.id: number for number, cell in enumerate(run.cells)},
        "is_dense": len(columns) > _MAX_WIDE_COLUMNS,
        "statuses": Counter(cell.status for cell in run.cells),
        "newly_red": {change.cell for change in newly_red(run.changes)},
    }


def _label(axes: Mapping[str, str | int], row_axes: list[str]) -> str:
    others = (f"{name}={axes[name]}" for name in row_axes if name in axes and name != "compiler")
    return " ".join([str(axes.get("compiler", "")), *others])


def _natural_key(column: tuple[str, str]) -> list[str]:
    """Return a sort key that puts sm90 before sm100, and C++98 before C++11."""
    backend, std = column
    return [re.sub(r"\d+", lambda number: number[0].zfill(6), backend), "" if std == "98" else std]
