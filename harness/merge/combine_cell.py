"""Combines several runs' results for one cell. A green result never replaces a red one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from harness.merge.inputs import MergeInput
from harness.model import results
from harness.model.results import CaseResult, CellResult, CellStatus, StageSpan, Verdict, counted

_WAITING = "wait for the next of the merged runs"
_STATUS_ORDER = (
    CellStatus.CONFIGURE_FAILED,
    CellStatus.MISMATCH,
    CellStatus.BUILD_FAILED,
    CellStatus.FAILED,
    CellStatus.INTERRUPTED,
    CellStatus.PASSED,
)


class CellResultToMerge(NamedTuple):
    """One run's result for a cell."""

    source: MergeInput
    cell: CellResult


def precedence(one: CellResultToMerge) -> tuple[object, ...]:
    """Return a sort key. The first result gives the cell its status, toolchain, log and command."""
    run, cell = one.source.run, one.cell
    return (
        _STATUS_ORDER.index(cell.status) if cell.status in _STATUS_ORDER else len(_STATUS_ORDER),
        cell.status is CellStatus.EXCLUDED,
        run.build_only,  # A build must not hide that the cell's tests could not be run.
        cell.status is CellStatus.UNAVAILABLE,
        -sum(r.is_test and r.verdict not in results.NOT_EXERCISED for r in cell.tests),
        -run.started,
    )


def combine_results(inputs: Sequence[CellResultToMerge], origin: float) -> CellResult:
    """Combine a cell's results, which are in order of precedence. Time its stages from `origin`."""
    cells = [one.cell for one in inputs]
    first, tests = cells[0], _cases(inputs)
    status, reason = _conclusion(first, tests)
    built = next((cell for cell in cells if cell.diagnostics or cell.compiled), first)
    notes = [note for cell in cells for note in cell.notes]
    passed_in = [one.source.name for one in inputs if one.cell.status is CellStatus.PASSED]
    if status in results.RED and passed_in:
        notes.append(f"the cell passed in {passed_in[0]}, and is red in {inputs[0].source.name}")
    return structs.replace(
        first,
        status=status,
        reason=reason,
        notes=tuple(dict.fromkeys(notes)),
        devices=tuple(dict.fromkeys(device for cell in cells for device in cell.devices)),
        machines=tuple(machine for cell in cells for machine in cell.machines),
        stages=tuple(_stages(inputs, origin)),
        diagnostics=built.diagnostics,
        compiled=built.compiled,
        kernels=next((cell.kernels for cell in cells if cell.kernels), ()),
        # A measurement comes twice if a run is merged with a copy or an earlier merge of itself.
        coverage=tuple(dict.fromkeys(each for cell in cells for each in cell.coverage)),
        tests=tests,
    )


def _cases(inputs: Sequence[CellResultToMerge]) -> tuple[CaseResult, ...]:
    """Return the most significant result of each case, among all the runs."""
    # Without its device, a binary may have listed the wrong cases, or none.
    done = {binary for one in inputs for binary in _run_in_full(one)}
    kept: dict[tuple[str, str | None], CaseResult] = {}
    for result in (result for one in inputs for result in one.cell.tests):
        if result.cause is results.NotRunCause.NO_DEVICE and result.binary in done:
            continue
        key = result.binary, result.case
        kept[key] = min(kept.get(key, result), result, key=_significance)
    return tuple(kept.values())


def _run_in_full(one: CellResultToMerge) -> set[str]:
    """Return the binaries whose cases were all run."""
    tests = () if one.source.run.narrowed else one.cell.tests
    return {r.binary for r in tests} - {r.binary for r in tests if r.verdict is Verdict.NOT_RUN}


def _significance(result: CaseResult) -> tuple[bool, ...]:
    """Return a sort key that puts red results first, then flaky ones, then those that ran."""
    verdict = result.verdict
    return (
        not result.is_red,
        verdict is not Verdict.FLAKY,
        verdict in results.NOT_EXERCISED,
        verdict is Verdict.NOT_RUN,
    )


def _conclusion(first: CellResult, tests: Sequence[CaseResult]) -> tuple[CellStatus, str | None]:
    """Return the status and the reason of a cell with these combined case results."""
    was_built = first.status in (CellStatus.PASSED, CellStatus.BUILT, CellStatus.FAILED)
    if tests == first.tests or not was_built:
        return first.status, first.reason
    if first.status is CellStatus.FAILED:
        red, own = (sum(result.is_red for result in each) for each in (tests, first.tests))
        return first.status, first.reason if red == own else f"{counted(red, 'case')} failed"
    if count := sum(result.cause is results.NotRunCause.NO_DEVICE for result in tests):
        return CellStatus.BUILT, f"{counted(count, 'case')} had no device in any of the merged runs"
    if all(result.verdict in results.NOT_EXERCISED for result in tests if result.is_test):
        return CellStatus.BUILT, "no case ran"
    return CellStatus.PASSED, None


def _stages(inputs: Sequence[CellResultToMerge], origin: float) -> Iterator[StageSpan]:
    """Yield the stages on one timeline. Where runs overlap in time, only the first counts."""
    spans: list[StageSpan] = []
    for source, cell in inputs:
        shift = source.run.started - origin
        own = [structs.replace(span, start=span.start + shift) for span in cell.stages]
        if own and not any(s.start < _end(own[-1]) and own[0].start < _end(s) for s in spans):
            spans += own
    spans.sort(key=lambda span: span.start)
    for span, following in zip(spans, [*spans[1:], None], strict=False):
        yield span
        if following and (gap := following.start - _end(span)) > 0.01:
            yield StageSpan(stage=_WAITING, start=_end(span), seconds=gap)


def _end(span: StageSpan) -> float:
    return span.start + span.seconds
