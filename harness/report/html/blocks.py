"""Makes the data for the HTML report's scripts, in blocks that they unpack on demand."""

import heapq
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter
from pathlib import Path

import msgspec

from harness.model.changes import PastRun, RunChanges
from harness.model.results import CellResult, Run
from harness.report.analysis.change_groups import ChangeGroup, cells_of, group_changes
from harness.report.analysis.debug_command import shell_command
from harness.report.analysis.evidence import describe_unbuilt, reproduce_command
from harness.report.analysis.failure_groups import FailureGroup
from harness.report.html import columns
from harness.report.html.details import case_details
from harness.report.html.diagnostics import grouped_diagnostics
from harness.report.html.grid import MARKS
from harness.report.terminal.summary import describe_toolchain
from harness.report.text import truncate_middle
from harness.results import LOGS, REDACTED, VERDICT_CODES, cell_logs

_DETAILS_PER_BLOCK = 2000
_MAX_CHANGES = 20_000
_MAX_OBJECTS = 100
_MAX_REASON = 4000


def page_blocks(
    run: Run, past: Sequence[PastRun], failures: Sequence[FailureGroup], directory: Path
) -> Iterator[tuple[str, bytes]]:
    """Yield each block with its name, one at a time so that none has to stay in memory."""
    names = columns.ReportCaseNumbering()
    logs = _logs(directory)
    cells = [_cell(run, c, names.order(c.tests), logs.get(c.id, [])) for c in run.cells]
    yield "names", _json(names.listed())
    codes = columns.verdicts(run)
    yield from zip(("verdicts", "causes"), columns.outcomes(run, codes, failures), strict=True)
    yield "seconds", columns.seconds(run)
    for number, past_run in enumerate(past):
        earlier = (past_run.cells[cell.id] for cell in run.cells if cell.id in past_run.cells)
        yield f"night-{number}", b"".join(cell.verdicts for cell in earlier)
    past_runs = [_past_run(run, past_run, names) for past_run in past]
    yield from ((f"order-{n}", columns.steps(order)) for n, order in enumerate(names.orders))
    starts = []
    details = case_details(columns.not_passed(run, codes), failures)
    while block := dict(islice(details, _DETAILS_PER_BLOCK)):
        starts.append(next(iter(block)))
        yield f"details-{starts[-1]}", _json(block)
    diagnostics, locations = grouped_diagnostics(run)
    yield "diagnostics", _json(diagnostics)
    lists = group_changes(run.changes) if run.changes else {}
    yield "changes", _json({name: _rows(groups) for name, groups in lists.items()})
    numbers = {cell.id: number for number, cell in enumerate(run.cells)}
    overview = {
        "cells": cells,
        "nights": past_runs,
        "details": starts,
        "diagnostics": locations,
        "changes": run.changes and _changes(run.changes, lists),
        "faults": [_failure_group(group, numbers) for group in failures],
        "started": run.started,
        "seconds": run.seconds,
        "source": run.source.path,
        "commit": run.source.commit,
        "objects": _slowest_objects(run),
        "verdicts": sorted(VERDICT_CODES, key=VERDICT_CODES.__getitem__),
        "marks": MARKS,
        "masked": REDACTED,
    }
    yield "run", _json(overview)


def _json(value: object) -> bytes:
    # msgspec is faster, but refuses the lone surrogates that a file's name may have.
    return json.dumps(value, separators=(",", ":"), check_circular=False).encode()


def _slowest_objects(run: Run) -> list[tuple[float, str, int]]:
    cells = enumerate(cell.compiled for cell in run.cells)
    times = ((seconds, name, number) for number, each in cells for name, seconds in each.items())
    return heapq.nlargest(_MAX_OBJECTS, times)


def _logs(directory: Path) -> dict[str, list[str]]:
    logs = {cell.name: cell_logs(directory, cell.name) for cell in directory.glob(f"{LOGS}/*")}
    return {cell: [log.relative_to(directory).as_posix() for log in logs[cell]] for cell in logs}


def _cell(run: Run, cell: CellResult, order: int, logs: list[str]) -> dict[str, object]:
    return {
        "id": cell.id,
        "axes": cell.axes,
        "status": cell.status,
        "reason": truncate_middle(cell.reason or "", _MAX_REASON),
        "notes": cell.notes,
        "toolchain": cell.toolchain and describe_toolchain(cell.toolchain),
        "devices": [str(device) for device in cell.devices],
        "machines": cell.machines,
        "seconds": cell.seconds,
        "stages": msgspec.to_builtins(cell.stages),
        "leftOut": {label.capitalize(): names for label, names in describe_unbuilt(cell).items()},
        "log": cell.log,
        "logs": logs,
        "command": reproduce_command(run, cell),
        "shell": shell_command(run, cell, str(Path(run.folder).absolute())),
        "order": order,
        "size": len(cell.tests),
    }


def _past_run(run: Run, past_run: PastRun, names: columns.ReportCaseNumbering) -> dict[str, object]:
    earlier = (past_run.cells.get(cell.id) for cell in run.cells)
    cells = [
        cell and {"status": cell.status, "order": names.past_order(cell), "size": len(cell.cases)}
        for cell in earlier
    ]
    return {"started": past_run.started, "commit": past_run.commit, "cells": cells}


def _failure_group(group: FailureGroup, numbers: dict[str, int]) -> dict[str, object]:
    return {
        "stage": group.stage,
        "title": group.title,
        "file": group.file,
        "line": group.line,
        "cells": [numbers[cell] for cell in group.cells],
        "firstIn": {numbers[cell]: title for cell, title in group.first_in.items()},
    }


def _changes(changes: RunChanges, lists: dict[str, list[ChangeGroup]]) -> dict[str, object]:
    return {
        "since": changes.since,
        "commit": changes.commit,
        "counts": {name: len(each) for name, each in lists.items()},
        "newlyBroken": [change.cell for change in changes.new_failures if change.binary is None],
        "firstSeen": changes.first_seen,
    }


def _rows(groups: Sequence[ChangeGroup]) -> list[list[object]]:
    """Return the rows of one list of changes. A case's message is left to the case's own view."""
    head = attrgetter("binary", "case", "before", "after")
    rows: list[list[object]] = []
    room = _MAX_CHANGES
    for group in groups:
        if room <= 0:
            break
        first, cells = group[0], cells_of(group)
        rows.append([cells, *head(first), "" if first.binary and first.after else first.message])
        room -= len(cells)
    return rows
