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
    wordings: dict[str, tuple[int, Diagnostic]] = field(default_factory=dict)
    firsts: dict[int, str] = field(default_factory=dict)
    """By cell, the first message that it has here."""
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
            place.firsts.setdefault(number, each.message)
            place.is_new |= bool(new) and (cell.id, f"{each.file}:{each.line}") in new
            if len(place.wordings) < _WORDINGS:
                place.wordings.setdefault(each.message, (number, each))
    # Errors stay in the compilers' order, which has a cause before what follows from it.
    ordered = [key for key in places if key[0] == "error"]
    others = (key for key in places if key[0] != "error")
    ordered += sorted(others, key=lambda key: (not places[key].is_new, key))
    return [_entry(*key[:3], places[key]) for key in ordered[:_PLACES]], len(places)


def _entry(severity: str, file: str, line: int, place: _Place) -> dict[str, object]:
    return {
        "severity": severity,
        "file": file,
        "line": line,
        "isNew": place.is_new,
        "cells": [*place.firsts],
        "wordings": [
            {
                "cell": cell,
                "firstIn": [n for n, message in place.firsts.items() if message == each.message]
                if severity == "error"
                else [],
                "message": each.message[:_MESSAGE],
                "flag": each.flag,
                "text": both_ends(each.text, _TEXT),
            }
            for cell, each in place.wordings.values()
        ],
    }
