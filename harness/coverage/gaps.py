"""Says what is missing from a run's coverage, so that a part is never taken for the whole."""

import re
from collections.abc import Iterator

from harness.model.results import (
    BROKEN,
    NOT_EXERCISED,
    CaseResult,
    CellResult,
    CellStatus,
    NotRunCause,
    Run,
    Verdict,
    list_names,
)

_CELLS_NAMED = 4
_ENDS_PROCESS = (Verdict.CRASHED, Verdict.TIMED_OUT)
# Only the message of a known failure tells how the case ended.
_KILLED = re.compile(r"\n.*(\bSIG[A-Z]{3,}\b|no result after \d)")


def coverage_gaps(run: Run) -> Iterator[str]:
    """Yield each reason why the run has not measured all that its matrix asks for."""
    if run.cut_short:
        yield "the run was cut short, or had an error"
    if run.shard and run.shard.elsewhere:
        yield f"this is shard {run.shard.number} of {run.shard.count}. Merge the shards"
    cells: dict[str, list[str]] = {}
    for cell in run.cells:
        if cell.wants_coverage and (gap := _gap_of(cell)):
            cells.setdefault(gap, []).append(cell.id)
    yield from (f"{list_names(ids, _CELLS_NAMED)}: {gap}" for gap, ids in cells.items())


def _gap_of(cell: CellResult) -> str | None:
    if cell.status is CellStatus.EXCLUDED:
        return None
    if cell.status in (*BROKEN, CellStatus.UNAVAILABLE, CellStatus.INTERRUPTED):
        return f"the status is {cell.status}"
    if not cell.coverage:
        return "the cell did not get as far as measuring"
    if problem := next((each.problem for each in cell.coverage if each.problem), None):
        return problem
    if all(each.narrowed for each in cell.coverage):
        return "only some of the cases were asked for"
    tests = [result for result in cell.tests if result.is_test]
    if any(result.cause not in (None, NotRunCause.UNREGISTERED) for result in tests):
        return "some cases did not run"
    is_unlisted = cell.status is CellStatus.FAILED and not any(r.is_red for r in cell.tests)
    if is_unlisted or all(result.verdict in NOT_EXERCISED for result in tests):
        return "no test ran"
    if any(map(_was_killed, tests)):
        return "a test crashed or timed out, and its process wrote no counts"
    return None


def _was_killed(result: CaseResult) -> bool:
    if result.verdict is Verdict.EXPECTED_FAILURE and _KILLED.search(result.message):
        return True
    verdicts = (result.verdict, *(attempt.verdict for attempt in result.attempts))
    return any(verdict in _ENDS_PROCESS for verdict in verdicts)
