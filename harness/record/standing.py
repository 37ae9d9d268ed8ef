"""What runs have shown of a cell. Each run changes only what it has something to say of."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from harness.model.changes import MOST_DIAGNOSTICS
from harness.model.results import (
    BROKEN,
    FAILING,
    LEFT_OUT,
    NOT_EXERCISED,
    Cause,
    CellResult,
    Diagnostic,
    Run,
    Status,
    Verdict,
)
from harness.record.likeness import file_of, gist, quote_of

Case = tuple[str, str | None]

# History files and the HTML report store a verdict as one byte, so these numbers never change.
CODES = {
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
VERDICTS = {code: each for each, code in CODES.items()} | {FORBIDDEN: Verdict.FLAKY, UNKNOWN: None}
RED_CODES = frozenset({FORBIDDEN, *(CODES[verdict] for verdict in FAILING)})
SILENT_CODES = frozenset(CODES[verdict] for verdict in NOT_EXERCISED)
NEVER_SEEN = UNKNOWN, UNKNOWN, 0

_UNEXPECTED = CODES[Verdict.UNEXPECTED_PASS]
_MOST_OBJECTS = 50_000
_MOST_COMMITS = 200


class Said(NamedTuple):
    """A diagnostic, less all that may change while it stays the same one."""

    file: str
    gist: str
    quote: int


class Breakage(Struct, frozen=True, kw_only=True):
    """A failure of the cell as a whole."""

    status: Status
    errors: tuple[Said, ...]


class NewFailure(NamedTuple):
    """A case that turned red, or with no `binary` a cell that broke, and what it was before."""

    binary: str | None
    case: str | None
    before: str | None


class Standing(Struct, frozen=True, kw_only=True):
    started: float = 0.0
    """Of the latest run. Likewise `commit`."""
    commit: str | None = None
    status: Status | None = None
    breakage: Breakage | None = None
    cases: tuple[Case, ...] = ()
    verdicts: bytes = b""
    """For each case, from the latest run that exercised it."""
    settled: bytes = b""
    """The same, but without the failures that only a partial run has seen."""
    centiseconds: tuple[int, ...] = ()
    warnings: tuple[Said, ...] | None = None
    """None until a build has gone through."""
    has_all_warnings: bool = True
    objects: tuple[str, ...] = ()
    compile_centiseconds: tuple[int, ...] = ()
    toolchain: dict[str, str] = {}
    new_by_commit: dict[str, tuple[NewFailure, ...]] = {}
    """What runs of each commit found to be new, even if it is fixed by now. The latest is last."""


class Sighting(Standing, frozen=True, kw_only=True):
    """What one run alone has shown."""

    at: float
    """When the cell's last stage began. A merge does not change that."""
    tested: bool
    complete: bool
    """It has every case that the cell has."""
    narrowed: bool
    cut_short: bool

    @property
    def partial(self) -> bool:
        return self.narrowed or self.cut_short


def sighting(run: Run, cell: CellResult) -> Sighting | None:
    """None if the run did not get to the cell."""
    if cell.status in LEFT_OUT or (cell.status is Status.INTERRUPTED and not cell.tests):
        return None
    tests, source = cell.tests, run.source.path
    unfinished = cell.status is Status.INTERRUPTED or Cause.INTERRUPTED in {t.cause for t in tests}
    breakage = _breakage(cell, source)
    stages = {span.stage for span in cell.stages}
    built = "build" in stages or bool(cell.diagnostics)
    # Cell by cell, since a merged run may have some that were only built.
    tested = bool(tests) or "test" in stages
    return Sighting(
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
        verdicts=bytes([FORBIDDEN if test.forbidden else CODES[test.verdict] for test in tests]),
        centiseconds=tuple([int(test.seconds * 100) for test in tests]),
        warnings=tuple(_said(d, source) for d in of_severity(cell, "warning")) if built else None,
        has_all_warnings=len(cell.diagnostics) < MOST_DIAGNOSTICS,
        objects=tuple(cell.compiled),
        compile_centiseconds=tuple(int(seconds * 100) for seconds in cell.compiled.values()),
        toolchain={name: value for name, value in _toolchain(cell) if value},
    )


def of_severity(cell: CellResult, severity: str) -> list[Diagnostic]:
    return [each for each in cell.diagnostics if each.severity == severity]


def _said(diagnostic: Diagnostic, source: str) -> Said:
    file, message = file_of(diagnostic, source), _gist(diagnostic.message, source)
    return Said(file, message, quote_of(diagnostic))


# Most cells have the same warnings.
_gist = cache(gist)


def _breakage(cell: CellResult, source: str) -> Breakage | None:
    no_case_to_blame = cell.status is Status.FAILED and not any(t.is_red for t in cell.tests)
    if cell.status not in BROKEN and not no_case_to_blame:
        return None
    # All of them, since chance decides which of a parallel build's errors comes first.
    errors = [_said(each, source) for each in of_severity(cell, "error")]
    reason = Said("", gist(cell.reason or "", source), 0)
    return Breakage(status=cell.status, errors=tuple(errors or [reason]))


def _toolchain(cell: CellResult) -> Iterator[tuple[str, str | None]]:
    if toolchain := cell.toolchain:
        yield "compiler", f"{toolchain.compiler} {toolchain.version}"
        yield from (("CUDA", toolchain.cuda), ("SDK", toolchain.sdk))
    yield "device", ", ".join(sorted({device.name for device in cell.devices}))
    yield "driver", ", ".join(sorted({device.driver for device in cell.devices}))


def gone(before: Standing, now: Sighting) -> set[Case]:
    """The cases that are known to exist no more."""
    if not now.complete or before.cases == now.cases:
        return set()
    listed = {binary for binary, case in now.cases if case is not None}
    # A binary that could not start has not said which cases it has.
    unlisted = {
        binary
        for (binary, _), code in zip(now.cases, now.verdicts, strict=True)
        if binary not in listed and (code in RED_CODES or code == CODES[Verdict.NOT_RUN])
    }
    return {case for case in {*before.cases}.difference(now.cases) if case[0] not in unlisted}


def is_mended(before: Breakage, now: Sighting) -> bool:
    got_as_far = now.tested or before.status is not Status.FAILED
    return not now.breakage and now.status is not Status.INTERRUPTED and got_as_far


def is_same_breakage(old: Breakage, new: Breakage) -> bool:
    return old.status is new.status and not added(old.errors, new.errors)


def is_same_failure(old: int, new: int) -> bool:
    """Tell whether a red verdict only continues an earlier verdict. Both are codes."""
    return old in RED_CODES and (old == _UNEXPECTED) == (new == _UNEXPECTED)


def added(old: Sequence[Said], new: Sequence[Said]) -> list[int]:
    """Return the places in `new` of those that make more of their kind in their file."""
    surplus = Counter(each[:2] for each in new) - Counter(each[:2] for each in old)
    unmatched, places = Counter(old), []
    for place, each in enumerate(new):
        unmatched[each] -= 1
        if unmatched[each] < 0 and surplus[each[:2]] > 0:
            surplus[each[:2]] -= 1
            places.append(place)
    return places


def updated(before: Standing, now: Sighting) -> Standing:
    cases = _cases(before, now)
    verdicts, settled, centiseconds = zip(*cases.values(), strict=True) if cases else ((), (), ())
    times = dict(zip(before.objects, before.compile_centiseconds, strict=True))
    times.update(zip(now.objects, now.compile_centiseconds, strict=True))
    objects = sorted([*times][-_MOST_OBJECTS:])
    warnings, has_all_warnings = _warnings(before, now)
    breakage = before.breakage
    if now.breakage and not now.cut_short:
        breakage = now.breakage
    elif breakage and is_mended(breakage, now):
        breakage = None
    return Standing(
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
        new_by_commit=_new_by_commit(before, now),
    )


def by_case(standing: Standing) -> dict[Case, tuple[int, int, int]]:
    """Its verdict, its settled verdict and its time."""
    known = zip(standing.verdicts, standing.settled, standing.centiseconds, strict=True)
    return dict(zip(standing.cases, known, strict=True))


def _cases(before: Standing, now: Sighting) -> dict[Case, tuple[int, int, int]]:
    cases, partial = by_case(before), now.partial
    for case in gone(before, now):
        del cases[case]
    for case, code, time in zip(now.cases, now.verdicts, now.centiseconds, strict=True):
        if code in SILENT_CODES:
            cases.setdefault(case, (code, code, 0))
        elif partial and code in RED_CODES:
            cases[case] = code, cases[case][1] if case in cases else UNKNOWN, time
        else:
            cases[case] = code, code, time
    return cases


def _new_by_commit(before: Standing, now: Sighting) -> dict[str, tuple[NewFailure, ...]]:
    """Add this run's new failures to those of its commit, and forget the oldest commits."""
    if not now.commit or not (found := [*_new_failures(before, now)]):
        return before.new_by_commit
    commits = dict(before.new_by_commit)
    failures = {each[:2]: each for each in (*found, *commits.pop(now.commit, ()))}
    commits[now.commit] = tuple(failures.values())
    return dict([*commits.items()][-_MOST_COMMITS:])


def _new_failures(before: Standing, now: Sighting) -> Iterator[NewFailure]:
    old = before.breakage
    if now.breakage and not (old and is_same_breakage(old, now.breakage)):
        yield NewFailure(None, None, old.status if old else before.status)
    if RED_CODES.isdisjoint(now.verdicts):
        return
    known = by_case(before)
    for case, code in zip(now.cases, now.verdicts, strict=True):
        latest, settled, _ = known.get(case, NEVER_SEEN)
        was = latest if now.partial else settled
        if code in RED_CODES and not is_same_failure(was, code):
            yield NewFailure(*case, VERDICTS[was])


def _warnings(before: Standing, now: Sighting) -> tuple[tuple[Said, ...] | None, bool]:
    if now.warnings is not None and now.status not in (Status.BUILD_FAILED, Status.INTERRUPTED):
        return now.warnings, now.has_all_warnings
    if before.warnings is None or not before.has_all_warnings:
        return before.warnings, before.has_all_warnings
    # A build that failed has not compiled everything, so it can only add to them.
    return tuple((Counter(before.warnings) | Counter(now.warnings or ())).elements()), True
