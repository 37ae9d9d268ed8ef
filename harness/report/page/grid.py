"""Lays cells out: backends and standards across, compilers and every other axis down."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from harness.model.results import RED, CellResult, Run, Status, Verdict
from harness.report.change_groups import newly_red

MARKS: dict[str, tuple[str, str]] = {
    **dict.fromkeys([*Status, *Verdict], ("amber", "○")),
    **dict.fromkeys([*RED, Verdict.UNEXPECTED_PASS], ("red", "✕")),
    Status.PASSED: ("green", "✓"),
    Status.EXCLUDED: ("grey", "·"),
    Status.UNAVAILABLE: ("grey", "∅"),
    Status.INTERRUPTED: ("amber", "‖"),
    Status.BUILD_FAILED: ("red", "■"),
    Status.CONFIGURE_FAILED: ("red", "▲"),
    Status.MISMATCH: ("red", "≠"),
    Verdict.CRASHED: ("red", "!"),
    Verdict.TIMED_OUT: ("red", "◷"),
    Verdict.FLAKY: ("amber", "~"),
    Verdict.SKIPPED: ("grey", "»"),
    Verdict.DISABLED: ("grey", "·"),
    Verdict.EXPECTED_FAILURE: ("grey", "✕"),
}
"""The tone of each status and verdict, and a sign for those who do not see it."""

_ACROSS = ("backend", "std")
_ROOM_FOR_WORDS = 4


@dataclass(frozen=True, kw_only=True)
class Grid:
    backends: dict[str, int]
    """With the number of columns under each."""
    standards: list[str]
    rows: dict[str, list[CellResult | None]]
    loose: list[CellResult]
    """Those with no place of their own, such as cells from foreign JUnit."""
    numbers: dict[str, int]
    """Each cell's place in the run."""
    is_dense: bool
    statuses: Counter[Status]
    newly_red: set[str]


def grid_of(run: Run) -> Grid:
    placed: dict[str, dict[tuple[str, str], CellResult]] = {}
    loose = []
    names = {name: None for cell in run.cells for name in cell.axes if name not in _ACROSS}
    down = [n for n in names if len({c.axes.get(n) for c in run.cells if c.axes}) > 1]
    for cell in run.cells:
        column = str(cell.axes.get("backend", "")), str(cell.axes.get("std", ""))
        row = placed.setdefault(_label(cell.axes, down), {}) if cell.axes else None
        if row is None or row.setdefault(column, cell) is not cell:
            loose.append(cell)
    columns = sorted({column for row in placed.values() for column in row}, key=_natural)
    return Grid(
        backends=Counter(backend for backend, _ in columns),
        standards=[std for _, std in columns],
        rows={label: [row.get(column) for column in columns] for label, row in placed.items()},
        loose=loose,
        numbers={cell.id: number for number, cell in enumerate(run.cells)},
        is_dense=len(columns) > _ROOM_FOR_WORDS,
        statuses=Counter(cell.status for cell in run.cells),
        newly_red={change.cell for change in newly_red(run.changes)},
    )


def _label(axes: Mapping[str, str | int], down: list[str]) -> str:
    others = (f"{name}={axes[name]}" for name in down if name in axes and name != "compiler")
    return " ".join([str(axes.get("compiler", "")), *others])


def _natural(column: tuple[str, str]) -> list[str]:
    """So that sm90 comes before sm100."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(6), each) for each in column]
