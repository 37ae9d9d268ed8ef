"""Groups the compilers' errors and warnings by source line, for the HTML report."""

from dataclasses import dataclass, field
from functools import cache

from harness.model.results import CompilerDiagnostic, Run
from harness.report.analysis.failure_groups import relative_to_sources
from harness.report.text import truncate_middle

_MAX_LOCATIONS = 5000
_MAX_WORDINGS = 6
_MAX_MESSAGE, _MAX_TEXT = 500, 2000


@dataclass
class _DiagnosticsAtLine:
    """The diagnostics that all cells have at one source line."""

    wordings: dict[str, tuple[int, CompilerDiagnostic]] = field(default_factory=dict)
    first_messages: dict[int, str] = field(default_factory=dict)
    """This maps each cell's number to its first message at this line."""
    is_new: bool = False


def grouped_diagnostics(run: Run) -> tuple[list[dict[str, object]], int]:
    """Return as many source lines with diagnostics as the page holds, and their total.

    Errors come first, and then new warnings.
    """
    lines: dict[tuple[str, str, int, str], _DiagnosticsAtLine] = {}
    shown = cache(lambda file: relative_to_sources(file or "", run.source.path))
    added = run.changes.new_warnings if run.changes else ()
    new = {(change.cell, change.message.partition(": ")[0]) for change in added}
    for number, cell in enumerate(run.cells):
        for each in cell.diagnostics:
            key = each.severity, shown(each.file), each.line or 0, "" if each.line else each.message
            group = lines.get(key) or lines.setdefault(key, _DiagnosticsAtLine())
            group.first_messages.setdefault(number, each.message)
            group.is_new |= bool(new) and (cell.id, f"{each.file}:{each.line}") in new
            if len(group.wordings) < _MAX_WORDINGS:
                group.wordings.setdefault(each.message, (number, each))
    # Errors stay in the compilers' order, in which a cause comes before its consequences.
    ordered = [key for key in lines if key[0] == "error"]
    others = (key for key in lines if key[0] != "error")
    ordered += sorted(others, key=lambda key: (not lines[key].is_new, key))
    return [_entry(*key[:3], lines[key]) for key in ordered[:_MAX_LOCATIONS]], len(lines)


def _entry(severity: str, file: str, line: int, group: _DiagnosticsAtLine) -> dict[str, object]:
    """Return the diagnostics of one source line in the form that scripts/diagnostics.js reads."""
    firsts = group.first_messages if severity == "error" else {}
    return {
        "severity": severity,
        "file": file,
        "line": line,
        "isNew": group.is_new,
        "cells": [*group.first_messages],
        "wordings": [
            {
                "cell": cell,
                "firstIn": [number for number, text in firsts.items() if text == each.message],
                "message": each.message[:_MAX_MESSAGE],
                "flag": each.flag,
                "text": truncate_middle(each.text, _MAX_TEXT),
            }
            for cell, each in group.wordings.values()
        ],
    }
