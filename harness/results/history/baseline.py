"""The records that the history keeps for a cell, and how each run updates the cell's baseline.

A run changes only those parts of the baseline for which it has results.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from harness.model import results as model
from harness.model.changes import MAX_DIAGNOSTICS
from harness.model.results import CellResult, CellStatus, NotRunCause, Run, Verdict
from harness.model.steps import CHECKS
from harness.results.history import fingerprints
from harness.results.history.fingerprints import DiagnosticKey
from harness.results.history.spills import KernelSnapshot, kernel_snapshot

CaseKey = tuple[str, str | None]

# History files and the HTML report store a verdict as one byte, so these numbers never change.
VERDICT_CODES = {
    Verdict.PASSED: 0,
    Verdict.SKIPPED: 1,
    Verdict.DISABLED: 2,
    Verdict.FLAKY: 3,
    Verdict.EXPECTED_FAILURE: 4,
    Verdict.UNEXPECTED_PASS: 5,
    Verdict.FAILED: 6,
    Verdict.CRASHED: 7,
    Verdict.TIMED_OUT: 8,
    Verdict.NOT_RUN: 9,
}
FORBIDDEN, UNKNOWN = 10, 11
"""These stand for a flaky case that counts as a failure, and for a case with no known verdict."""
VERDICTS: dict[int, Verdict | None] = {code: verdict for verdict, code in VERDICT_CODES.items()}
VERDICTS |= {FORBIDDEN: Verdict.FLAKY, UNKNOWN: None}
RED_CODES = frozenset({FORBIDDEN, *(VERDICT_CODES[verdict] for verdict in model.FAILING)})
NOT_RUN_CODES = frozenset(VERDICT_CODES[verdict] for verdict in model.NOT_EXERCISED)
NEVER_SEEN = UNKNOWN, UNKNOWN, 0

_UNEXPECTED = VERDICT_CODES[Verdict.UNEXPECTED_PASS]
_PARTLY_BUILT = CellStatus.BUILD_FAILED, CellStatus.INTERRUPTED
_MAX_OBJECTS = 50_000
_MAX_COMMITS = 200


class WholeCellFailure(Struct, frozen=True, kw_only=True):
    """A failure of a cell as a whole, such as a failed build, with its errors."""

    status: CellStatus
    errors: tuple[DiagnosticKey, ...]


class NewFailure(NamedTuple):
    """A case that began to fail, and its earlier verdict. With no `binary`, it is a cell."""

    binary: str | None
    case: str | None
    before: str | None


class CellBaseline(Struct, frozen=True, kw_only=True):
    """What earlier runs have established about a cell, which a new run is compared with."""

    started: float = 0.0
    """This and `commit` come from the latest run."""
    commit: str | None = None
    status: CellStatus | None = None
    breakage: WholeCellFailure | None = None
    cases: tuple[CaseKey, ...] = ()
    verdicts: bytes = b""
    """Each case has the code of its verdict in the latest run that really ran it."""
    settled: bytes = b""
    """These are like `verdicts`, without the failures that only a partial run has seen."""
    centiseconds: tuple[int, ...] = ()
    warnings: tuple[DiagnosticKey, ...] | None = None
    """This is None until a build has succeeded."""
    has_all_warnings: bool = True
    objects: tuple[str, ...] = ()
    compile_centiseconds: tuple[int, ...] = ()
    toolchain: dict[str, str] = {}
    step_errors: tuple[DiagnosticKey, ...] = ()
    """The cell's steps printed these errors. A step that is red already may get further ones."""
    new_by_commit: dict[str, tuple[NewFailure, ...]] = {}
    """The runs of each commit found these failures to be new, even if they are fixed now.

    The latest commit is last.
    """
    kernels: KernelSnapshot | None = None
    """These come from the latest run that recorded any."""


class CellRunRecord(CellBaseline, frozen=True, kw_only=True):
    """The results of one cell in one run, as the history stores them."""

    at: float
    """The cell's last stage began at this time, which a merge does not change."""
    red_steps: tuple[str, ...] = ()
    """These are the names of the matrix's steps that failed."""
    tested: bool
    complete: bool
    """If true, the record has every case of the cell."""
    narrowed: bool
    cut_short: bool

    @property
    def partial(self) -> bool:
        """Return whether the run selected only some cases, or ended early."""
        return self.narrowed or self.cut_short


def cell_record(run: Run, cell: CellResult) -> CellRunRecord | None:
    """Return the record of a cell in a run, or None if the run did not get to the cell."""
    if cell.status in model.LEFT_OUT or (cell.status is CellStatus.INTERRUPTED and not cell.tests):
        return None
    tests, source = cell.tests, run.source.path
    causes = {test.cause for test in tests}
    unfinished = cell.status is CellStatus.INTERRUPTED or NotRunCause.INTERRUPTED in causes
    breakage = _cell_failure(cell, source)
    stages = {span.stage for span in cell.stages}
    built = "build" in stages or bool(cell.diagnostics)
    # This is decided for each cell, because a merged run may have cells that were only built.
    tested = "test" in stages or any(test.is_test for test in tests)
    toolchain = {name: value for name, value in _toolchain(cell) if value}
    return CellRunRecord(
        at=run.started + (cell.stages[-1].start if cell.stages else 0),
        tested=tested,
        complete=tested and not (run.narrowed or unfinished or breakage),
        narrowed=run.narrowed,
        cut_short=unfinished or run.cut_short,
        started=run.started,
        commit=run.source.commit,
        status=cell.status,
        breakage=breakage,
        cases=tuple([(test.binary, test.case) for test in tests]),
        verdicts=bytes([FORBIDDEN if t.forbidden else VERDICT_CODES[t.verdict] for t in tests]),
        centiseconds=tuple([int(test.seconds * 100) for test in tests]),
        warnings=fingerprints.diagnostic_keys(cell, "warning", source) if built else None,
        step_errors=() if breakage else fingerprints.diagnostic_keys(cell, "error", source),
        red_steps=tuple(t.binary for t in tests if t.stage and t.stage not in CHECKS and t.is_red),
        has_all_warnings=len(cell.diagnostics) < MAX_DIAGNOSTICS,
        objects=tuple(cell.compiled),
        compile_centiseconds=tuple(int(seconds * 100) for seconds in cell.compiled.values()),
        toolchain=toolchain,
        kernels=kernel_snapshot(cell, run.source, toolchain),
    )


def _cell_failure(cell: CellResult, source: str) -> WholeCellFailure | None:
    """Return the failure of the cell as a whole, or None if it has none."""
    no_case_to_blame = cell.status is CellStatus.FAILED and not any(t.is_red for t in cell.tests)
    if cell.status not in model.BROKEN and not no_case_to_blame:
        return None
    return WholeCellFailure(status=cell.status, errors=fingerprints.error_keys(cell, source))


def _toolchain(cell: CellResult) -> Iterator[tuple[str, str | None]]:
    if toolchain := cell.toolchain:
        yield "compiler", f"{toolchain.compiler} {toolchain.version}"
        yield from (("CUDA", toolchain.cuda), ("SDK", toolchain.sdk))
    yield "device", ", ".join(sorted({device.name for device in cell.devices}))
    yield "driver", ", ".join(sorted({device.driver for device in cell.devices}))


def removed_cases(before: CellBaseline, now: CellRunRecord) -> set[CaseKey]:
    """Return the cases of the baseline that the run shows to exist no longer."""
    if not now.complete or before.cases == now.cases:
        return set()
    listed = {binary for binary, case in now.cases if case is not None}
    # A binary that could not start has not said which cases it has.
    unlisted = {
        binary
        for (binary, _), code in zip(now.cases, now.verdicts, strict=True)
        if binary not in listed and (code in RED_CODES or code == VERDICT_CODES[Verdict.NOT_RUN])
    }
    return {case for case in {*before.cases}.difference(now.cases) if case[0] not in unlisted}


def is_fixed(before: WholeCellFailure, now: CellRunRecord) -> bool:
    """Return whether a run shows that an earlier failure of the whole cell is fixed."""
    got_as_far = now.tested or before.status is not CellStatus.FAILED
    return not now.breakage and now.status is not CellStatus.INTERRUPTED and got_as_far


def new_errors(old: WholeCellFailure | None, new: WholeCellFailure) -> list[int]:
    """Return the indexes of the errors by which a cell's failure differs from an earlier one."""
    if not old or old.status is not new.status:
        return [0]
    if new.status is CellStatus.MISMATCH:
        before, now = (model.without_advice(each.errors[0].gist) for each in (old, new))
        return [0] if now != before else []
    return fingerprints.added_indexes(old.errors, new.errors)


def steps_with_new_errors(before: CellBaseline, now: CellRunRecord) -> tuple[str, ...]:
    """Return the failed steps of a run whose steps printed an error that is not known."""
    return now.red_steps if fingerprints.added_indexes(before.step_errors, now.step_errors) else ()


def is_same_failure(old: int, new: int) -> bool:
    """Return whether a failing verdict continues an earlier failure. Both are codes."""
    return old in RED_CODES and (old == _UNEXPECTED) == (new == _UNEXPECTED)


def update_baseline(before: CellBaseline, now: CellRunRecord) -> CellBaseline:
    """Return a cell's baseline after one more run."""
    cases = _updated_cases(before, now)
    verdicts, settled, centiseconds = zip(*cases.values(), strict=True) if cases else ((), (), ())
    times = dict(zip(before.objects, before.compile_centiseconds, strict=True))
    times.update(zip(now.objects, now.compile_centiseconds, strict=True))
    objects = sorted([*times][-_MAX_OBJECTS:])
    warnings, has_all_warnings = before.warnings, before.has_all_warnings
    if now.warnings is not None and now.status not in _PARTLY_BUILT:
        warnings, has_all_warnings = now.warnings, now.has_all_warnings
    elif warnings is not None and has_all_warnings:
        # A failed build has not compiled everything, so it can only add to the known warnings.
        warnings = tuple((Counter(warnings) | Counter(now.warnings or ())).elements())
    breakage = before.breakage
    if now.breakage and not now.cut_short:
        breakage = now.breakage
    elif breakage and is_fixed(breakage, now):
        breakage = None
    return CellBaseline(
        started=now.started,
        commit=now.commit,
        status=now.status,
        breakage=breakage,
        cases=tuple(cases),
        verdicts=bytes(verdicts),
        settled=bytes(settled),
        centiseconds=centiseconds,
        warnings=warnings,
        has_all_warnings=has_all_warnings,
        objects=tuple(objects),
        compile_centiseconds=tuple(times[name] for name in objects),
        toolchain=before.toolchain | now.toolchain,
        step_errors=before.step_errors if now.partial or now.breakage else now.step_errors,
        new_by_commit=_new_by_commit(before, now),
        kernels=now.kernels or before.kernels,
    )


def by_case(baseline: CellBaseline) -> dict[CaseKey, tuple[int, int, int]]:
    """Map each case to its latest verdict, its settled verdict and its time."""
    known = zip(baseline.verdicts, baseline.settled, baseline.centiseconds, strict=True)
    return dict(zip(baseline.cases, known, strict=True))


def _updated_cases(before: CellBaseline, now: CellRunRecord) -> dict[CaseKey, tuple[int, int, int]]:
    """Update the verdicts and times of a baseline's cases with those of a run."""
    cases, partial = by_case(before), now.partial
    for case in removed_cases(before, now):
        del cases[case]
    for case, code, time in zip(now.cases, now.verdicts, now.centiseconds, strict=True):
        if code in NOT_RUN_CODES:
            cases.setdefault(case, (code, code, 0))
        elif partial and code in RED_CODES:
            cases[case] = code, cases[case][1] if case in cases else UNKNOWN, time
        else:
            cases[case] = code, code, time
    return cases


def _new_by_commit(before: CellBaseline, now: CellRunRecord) -> dict[str, tuple[NewFailure, ...]]:
    """Add this run's new failures to those of its commit, and forget the oldest commits."""
    if not now.commit or not (found := [*_new_failures(before, now)]):
        return before.new_by_commit
    commits = dict(before.new_by_commit)
    failures = {each[:2]: each for each in (*found, *commits.pop(now.commit, ()))}
    commits[now.commit] = tuple(failures.values())
    return dict([*commits.items()][-_MAX_COMMITS:])


def _new_failures(before: CellBaseline, now: CellRunRecord) -> Iterator[NewFailure]:
    old = before.breakage
    if now.breakage and new_errors(old, now.breakage):
        yield NewFailure(None, None, old.status if old else before.status)
    if RED_CODES.isdisjoint(now.verdicts):
        return
    known, worse = by_case(before), steps_with_new_errors(before, now)
    for case, code in zip(now.cases, now.verdicts, strict=True):
        latest, settled, _ = known.get(case, NEVER_SEEN)
        was = latest if now.partial else settled
        if code in RED_CODES and (case[0] in worse or not is_same_failure(was, code)):
            yield NewFailure(*case, VERDICTS[was])
