"""A run in a few words. Green is for one that ran all that it should, and found nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from harness.model.results import (
    INCOMPLETE,
    LEFT_OUT,
    RED,
    Cause,
    CellResult,
    EmptySelection,
    Run,
    Status,
    counted,
    tally,
)
from harness.record.state import falls_short
from harness.report.text import one_line

_CELLS_NAMED = 4
_SHORTFALLS = {
    Status.INTERRUPTED: "did not finish",
    Status.UNAVAILABLE: "could not be built here",
    Status.BUILT: "built, with tests that did not run",
}
_ADVICE = {
    EmptySelection.NO_MATCH: "Give one glob per --filter, over whole names such as 'Suite.*'",
    EmptySelection.NONE_SELECTED: "Check the labels, or that the cases that failed still exist",
}


@dataclass(frozen=True, kw_only=True)
class RunVerdict:
    tone: str
    """`red`, `amber` or `green`."""
    word: str
    extent: str
    caveats: tuple[str, ...]


def verdict_of(run: Run) -> RunVerdict:
    statuses = Counter(cell.status for cell in run.cells)
    red, cells = sum(statuses[status] for status in RED), counted(len(run.cells), "cell")
    caveats = tuple(_caveats(run, statuses))
    word, tone = _word_and_tone(run, statuses, red, in_part=bool(caveats))
    extent = f"{red} of {cells} red" if red else f"{statuses[Status.PASSED]} of {cells} passed"
    return RunVerdict(tone=tone, word=word, extent=extent, caveats=caveats)


def _word_and_tone(run: Run, counts: Counter[Status], red: int, in_part: bool) -> tuple[str, str]:
    tone = "red" if red or run.errors else "amber"
    if run.signalled:
        return "Interrupted", tone
    if run.errors or run.cut_short:
        return "Incomplete", tone
    if red or run.exit_code:
        return "Failed" if red or run.exit_code == 1 else "Incomplete", tone
    if counts[Status.PASSED]:
        return ("Passed in part", tone) if in_part else ("Passed", "green")
    return "Built, not passed" if counts[Status.BUILT] else "Nothing ran", tone


def _caveats(run: Run, statuses: Counter[Status]) -> Iterator[str]:
    if run.exit_code == INCOMPLETE:
        why = why_incomplete(run)
        yield why[0].upper() + why[1:]
    if excused := excuse(run):
        yield f"{excused}."
    for status, shortfall in _SHORTFALLS.items():
        if statuses[status]:
            yield f"{counted(statuses[status], 'cell')} {shortfall}."
    if run.shard:
        yield f"This is shard {run.shard.number} of {run.shard.count}, not the whole matrix."
    if run.narrowed:
        yield "Only some of the cases were asked for."


def excuse(run: Run) -> str | None:
    """Why red cells have not made the run fail, if that is so."""
    red = sum(cell.status in RED for cell in run.cells)
    if run.fail_on_new and red and run.exit_code in (0, INCOMPLETE):
        return f"--fail-on-new excused {counted(red, 'red cell')}: no failure is new"
    return None


def why_incomplete(run: Run) -> str:
    results = any(cell.tests for cell in run.cells)
    if all(cell.status in LEFT_OUT for cell in run.cells):
        return "every cell is excluded or unavailable, so nothing was built."
    for reason, advice in _ADVICE.items():
        if not results and any(cell.reason == reason for cell in run.cells):
            return f"{reason}. {advice}."
    if not results and not any(cell.status is Status.UNAVAILABLE for cell in run.cells):
        return "no cell has a test. Turn the project's tests on with -D, or use --build-only."
    if not results:
        return "a cell is unavailable, and no test ran."
    short = [cell for cell in run.cells if falls_short(cell, needs_case=run.strict_needs_case)]
    named = [f"{cell.id} {_shortfall(cell)}" for cell in short[:_CELLS_NAMED]]
    named += [f"and {len(short) - _CELLS_NAMED} more"] if short[_CELLS_NAMED:] else []
    return one_line(f"--strict asks that every cell is tested in full, but {'; '.join(named)}.")


def _shortfall(cell: CellResult) -> str:
    if cell.status is Status.UNAVAILABLE:
        return "is unavailable"
    if cell.ran_no_case:
        return f"ran no case ({tally(result.verdict for result in cell.tests) or cell.reason})"
    causes = [r.cause for r in cell.tests if r.cause and r.cause is not Cause.UNREGISTERED]
    return f"did not run {counted(len(causes), 'case')} ({tally(causes)})"
