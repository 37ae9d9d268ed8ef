"""The compilers' errors and warnings, each line of the sources once."""

from dataclasses import dataclass, field
from functools import cache

from harness.model.results import Diagnostic, Run
from harness.report.causes import in_sources
from harness.report.text import both_ends

_PLACES = 5000
_WORDINGS = 6
_MESSAGE, _TEXT = 500, 2000


@dataclass
class _Place:
    cells: dict[int, None] = field(default_factory=dict)
    wordings: dict[str, tuple[int, Diagnostic]] = field(default_factory=dict)
    is_new: bool = False


def grouped_diagnostics(run: Run) -> tuple[list[dict[str, object]], int]:
    """Errors first, then new warnings, as many as a page holds; and how many there are."""
    places: dict[tuple[str, str, int, str], _Place] = {}
    shown = cache(lambda file: in_sources(file or "", run.source.path))
    added = run.changes.new_warnings if run.changes else ()
    new = {(change.cell, change.message.partition(": ")[0]) for change in added}
    for number, cell in enumerate(run.cells):
        for each in cell.diagnostics:
            key = each.severity, shown(each.file), each.line or 0, "" if each.line else each.message
            place = places.get(key) or places.setdefault(key, _Place())
            place.cells[number] = None
            place.is_new |= bool(new) and (cell.id, f"{each.file}:{each.line}") in new
            if len(place.wordings) < _WORDINGS:
                place.wordings.setdefault(each.message, (number, each))
    ordered = sorted(places, key=lambda key: (key[0] != "error", not places[key].is_new, key))
    return [_entry(*key[:3], places[key]) for key in ordered[:_PLACES]], len(places)


def _entry(severity: str, file: str, line: int, place: _Place) -> dict[str, object]:
    return {
        "severity": severity,
        "file": file,
        "line": line,
        "isNew": place.is_new,
        "cells": [*place.cells],
        "wordings": [
            {
                "cell": cell,
                "message": each.message[:_MESSAGE],
                "flag": each.flag,
                "text": both_ends(each.text, _TEXT),
            }
            for cell, each in place.wordings.values()
        ],
    }
