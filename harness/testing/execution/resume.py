"""Decides which results of an interrupted run are kept, and which tests have to run again."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.cmake import SOURCE_COPY_DIR
from harness.model.results import FAILING, CaseAttempt, Verdict
from harness.results import BinaryProgress
from harness.testing.binary import Binary, CaseName
from harness.testing.ctest import tests
from harness.testing.files.snapshot import times_since
from harness.testing.files.temporary import LEFTOVER_TIMES_FILE
from harness.testing.verdicts.attempts import only_attempt

# The seconds of a binary's cases leave out the start of its process.
_START_UP_SECONDS = 0.25


def mark_binaries_that_wrote_files(earlier: Mapping[str, BinaryProgress], home: Path) -> None:
    """Mark the binaries that were running when a file in the cell's directory was last written.

    This has to come before the cell is built again, which removes those files.
    """
    times: list[float] = []
    with suppress(OSError, ValueError):
        since, *times = map(float, (home / LEFTOVER_TIMES_FILE).read_text().split())
        times += times_since([home / "build", *home.glob(f"{SOURCE_COPY_DIR}*")], since)
    times.sort()
    previous_end = 0.0
    for progress in sorted(earlier.values(), key=lambda each: each.ended):
        began = progress.began - _START_UP_SECONDS * any(progress.final)
        # Its result comes a little after its process, which may have begun as the last one ended.
        first = bisect_right(times, min(began, previous_end))
        progress.left_files = first < bisect_right(times, progress.ended)
        previous_end = progress.ended


def unusable_binaries(
    earlier: Mapping[str, BinaryProgress], binaries: Iterable[Binary]
) -> list[str]:
    """Return the binaries whose earlier results all have to be discarded."""
    registered: dict[str, list[CaseName]] = {}
    for binary in binaries:
        registered.setdefault(binary.name, []).extend(binary.cases)
    return [
        name
        for name, progress in earlier.items()
        if name not in registered
        or (registered[name] and had_other_cases(progress, registered[name]))
        or _ended_badly(progress)
    ]


def had_other_cases(progress: BinaryProgress, cases: Iterable[CaseName]) -> bool:
    """Return whether the earlier run knew other cases, as when names hold a time or address."""
    known = {*progress.final, *progress.owed} - {None}
    return bool(known and known.difference(cases))


def _ended_badly(progress: BinaryProgress) -> bool:
    """Return whether a process failed outside its cases, so that any of them may be the cause."""
    return bool(progress.owed.get(None)) and len(progress.final) + len(progress.owed) > 1


def needed_again(left: Collection[Binary], binaries: Sequence[Binary]) -> set[Binary]:
    """Return the prerequisites to rerun, whose servers and files went with the interrupted run."""
    needed = tests.with_prerequisites(left, binaries)
    cleaned = {name for binary in {*left, *needed} for name in binary.listed("FIXTURES_CLEANUP")}
    set_ups = {b for b in binaries if not cleaned.isdisjoint(b.listed("FIXTURES_SETUP"))}
    return needed | set_ups | tests.with_prerequisites(set_ups, binaries)


def earlier_failures(progress: BinaryProgress) -> dict[CaseName, CaseAttempt]:
    """Return the first failure of each case, so that one which passes now is reported as flaky."""
    results = (r for r in (*progress.final.values(), *progress.owed.values()) if r)
    return {
        result.case: attempt
        for result in results
        if result.verdict is not Verdict.PASSED
        for attempt in reversed(result.attempts or [only_attempt(result)])
        if attempt.verdict in FAILING
    }
