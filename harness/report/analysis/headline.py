"""Sums up a run at a glance, in a headline and a grid.

The headline is green only if the run did all that it should, and passed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from harness.model import results as model
from harness.model.comparison import Comparison
from harness.model.results import CellResult, CellStatus, NoCasesReason, NotRunCause, Run, counted
from harness.report.analysis.comparison import describe_comparison
from harness.report.text import one_line
from harness.results import fails_strict

_GridRows = dict[str, dict[str, CellStatus]]
"""This maps each row's label to its cells' statuses, by C++ standard."""

_CELLS_NAMED = 4
_SHORTFALLS = {
    CellStatus.INTERRUPTED: "did not finish",
    CellStatus.UNAVAILABLE: "could not be built on this machine",
    CellStatus.BUILT: "built, with tests that did not run",
}
_ADVICE = {
    NoCasesReason.NO_MATCH: "Give one glob per --filter, over whole names such as 'Suite.*'",
    NoCasesReason.NONE_SELECTED: "Check the labels, or that the cases that failed still exist",
}


@dataclass(frozen=True, kw_only=True)
class RunHeadline:
    """The headline of a run's report, such as "Failed, 2 of 8 cells red", with its caveats."""

    tone: str
    """This is `red`, `amber` or `green`."""
    word: str
    extent: str
    caveats: tuple[str, ...]


def run_headline(run: Run) -> RunHeadline:
    """Return the headline for a run."""
    if run.comparison and run.build_only:
        return _comparison_headline(run, run.comparison)
    statuses = Counter(cell.status for cell in run.cells)
    red, cells = sum(statuses[status] for status in model.RED), counted(len(run.cells), "cell")
    caveats = tuple(_caveats(run, statuses))
    word, tone = _word_and_tone(run, statuses, in_part=bool(caveats))
    extent = f"{red} of {cells} red" if red else f"{statuses[CellStatus.PASSED]} of {cells} passed"
    return RunHeadline(tone=tone, word=word, extent=extent, caveats=caveats)


def _comparison_headline(run: Run, comparison: Comparison) -> RunHeadline:
    if run.signalled:
        word, tone = "Interrupted", "amber"
    elif comparison.regression_count:
        word, tone = "Regressed", "red"
    elif run.exit_code:
        word, tone = "Incomplete", "red"
    elif comparison.is_partial:
        word, tone = "Compared in part", "amber"
    else:
        word, tone = "Compared", "green"
    caveats = ["Only some of the benchmarks and cases were asked for."] * run.narrowed
    if run.shard:
        caveats.append(f"This is shard {run.shard.number} of {run.shard.count}.")
    extent = describe_comparison(comparison)
    return RunHeadline(tone=tone, word=word, extent=extent, caveats=tuple(caveats))


def cells_meant_to_be_tested(run: Run) -> list[CellResult]:
    """Return the run's cells, without those that a comparison has built and had no need to test."""
    is_comparison = run.comparison and run.build_only
    return [cell for cell in run.cells if not (is_comparison and cell.status is CellStatus.BUILT)]


def _word_and_tone(run: Run, counts: Counter[CellStatus], in_part: bool) -> tuple[str, str]:
    red = not model.RED.isdisjoint(counts)
    tone = "red" if red or run.errors else "amber"
    if run.signalled:
        return "Interrupted", tone
    if run.errors or run.cut_short:
        return "Incomplete", tone
    if red or run.exit_code:
        return "Failed" if red or run.exit_code == 1 else "Incomplete", tone
    if counts[CellStatus.PASSED]:
        return ("Passed in part", tone) if in_part else ("Passed", "green")
    return "Built, not passed" if counts[CellStatus.BUILT] else "Nothing ran", tone


def _caveats(run: Run, statuses: Counter[CellStatus]) -> Iterator[str]:
    if run.exit_code == model.INCOMPLETE:
        why = why_incomplete(run)
        yield why[0].upper() + why[1:]
    if excused := fail_on_new_note(run):
        yield f"{excused}."
    for status, shortfall in _SHORTFALLS.items():
        if statuses[status]:
            yield f"{counted(statuses[status], 'cell')} {shortfall}."
    if run.shard:
        yield f"This is shard {run.shard.number} of {run.shard.count}, not the whole matrix."
    if run.narrowed:
        yield "Only some of the cases were asked for."


def fail_on_new_note(run: Run) -> str | None:
    """Say why the red cells did not make the run fail, or return None if that is not the case."""
    red = sum(cell.status in model.RED for cell in run.cells)
    if run.fail_on_new and red and run.exit_code in (0, model.INCOMPLETE):
        return f"--fail-on-new excused {counted(red, 'red cell')}: no failure is new"
    return None


def why_incomplete(run: Run) -> str:
    """Say why a run without failures has the exit code for an incomplete run."""
    if (comparison := run.comparison) and not all(pair.skipped for pair in comparison.pairs):
        if not comparison.is_complete:
            return "something could not be compared, as the errors say."
        if run.build_only:
            return (
                "--strict requires every cell to be available, and every benchmark to be decided."
            )
    has_results = any(cell.tests for cell in run.cells)
    if all(cell.status in model.LEFT_OUT for cell in run.cells):
        return "every cell is excluded or unavailable, so nothing was built."
    for reason, advice in _ADVICE.items():
        if not has_results and any(cell.reason == reason for cell in run.cells):
            return f"{reason}. {advice}."
    if not has_results and not any(cell.status is CellStatus.UNAVAILABLE for cell in run.cells):
        return "no cell has a test. Turn on any that the project has with -D, or use --build-only."
    if not has_results:
        return "no test ran, and at least one cell is unavailable. `harness plan` says why."
    short = [cell for cell in run.cells if fails_strict(cell, needs_case=run.strict_needs_case)]
    named = [f"{cell.id} {_shortfall(cell)}" for cell in short[:_CELLS_NAMED]]
    named += [f"and {len(short) - _CELLS_NAMED} more"] if short[_CELLS_NAMED:] else []
    return one_line(f"--strict requires every cell to be tested in full, but {'; '.join(named)}.")


def _shortfall(cell: CellResult) -> str:
    """Say why `--strict` objects to a cell."""
    if cell.status is CellStatus.UNAVAILABLE:
        return "is unavailable"
    if cell.below_default_minimum:
        return "has a compiler below the default minimum"
    if cell.ran_no_case:
        verdicts = model.tally(result.verdict for result in cell.tests if result.is_test)
        return f"ran no case ({verdicts or cell.reason})"
    if any(each.problem for each in cell.coverage):
        return "could not measure its coverage"
    causes = [r.cause for r in cell.tests if r.cause and r.cause is not NotRunCause.UNREGISTERED]
    return f"did not run {counted(len(causes), 'case')} ({model.tally(causes)})"


def grid_by_standard(cells: Iterable[CellResult]) -> tuple[list[str], _GridRows]:
    """Lay cells out as a grid. Return its columns, the C++ standards, and its rows."""
    rows: _GridRows = {}
    for cell in cells:
        std = f"cxx{cell.axes['std']}" if "std" in cell.axes else ""
        label = cell.id.replace(f"-{std}-", " ", 1) if std else cell.id
        rows.setdefault(one_line(label), {})[std] = cell.status
    standards = {std for row in rows.values() for std in row}
    return sorted(standards, key=lambda std: (std != "cxx98", std)), rows
