"""Which results of an interrupted run stand, and what has to run again."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from harness.model.results import FAILING, Attempt, CaseResult, Verdict
from harness.record.state import Progress
from harness.testing import ctest
from harness.testing.binary import Binary
from harness.testing.ledger import Case
from harness.testing.program import Program
from harness.testing.rounds import only_attempt

_WORTH_KEEPING_SECONDS = 1.0


def unusable(earlier: Mapping[str, Progress], binaries: Iterable[Binary]) -> list[str]:
    """The binaries none of whose results can stand."""
    registered: dict[str, list[Case]] = {}
    for binary in binaries:
        registered.setdefault(binary.name, []).extend(binary.cases)
    return [
        name
        for name, progress in earlier.items()
        if name not in registered
        or (registered[name] and had_others(progress, registered[name]))
        or _ended_badly(progress)
    ]


def had_others(progress: Progress, cases: Iterable[Case]) -> bool:
    """Names that hold a time or an address differ in each listing."""
    known = {*progress.final, *progress.owed} - {None}
    return bool(known and known.difference(cases))


def _ended_badly(progress: Progress) -> bool:
    """A process failed outside its cases, and any of them may yet have got the blame."""
    return bool(progress.owed.get(None)) and len(progress.final) + len(progress.owed) > 1


def needed_again(left: Collection[Binary], binaries: Sequence[Binary]) -> set[Binary]:
    """A fixture's servers and temporary files have gone with the interrupted run."""
    needed = ctest.with_needs(left, binaries)
    cleaned = {name for binary in {*left, *needed} for name in binary.listed("FIXTURES_CLEANUP")}
    set_ups = {b for b in binaries if not cleaned.isdisjoint(b.listed("FIXTURES_SETUP"))}
    return needed | set_ups | ctest.with_needs(set_ups, binaries)


def passes_to_keep(program: Program, progress: Progress, cases: Sequence[Case]) -> list[CaseResult]:
    """Of the cases that passed in a process which never reached its end.

    Another process has to show that the binary ends well, and what is cheap runs again.
    """
    owed = [progress.owed[case] for case in cases if case in progress.owed]
    passes = [r for r in owed if r and r.case and r.verdict is Verdict.PASSED]
    if len(passes) == len(owed) or sum(r.seconds for r in passes) < _WORTH_KEEPING_SECONDS:
        return []
    return [] if program.stage.policy.repeat > 1 or program.checks_at_exit else passes


def failures(progress: Progress) -> dict[Case, Attempt]:
    """The first of each case that has failed. Should it pass now, it is flaky."""
    results = (r for r in (*progress.final.values(), *progress.owed.values()) if r)
    return {
        result.case: attempt
        for result in results
        if result.verdict is not Verdict.PASSED
        for attempt in reversed(result.attempts or [only_attempt(result)])
        if attempt.verdict in FAILING
    }
