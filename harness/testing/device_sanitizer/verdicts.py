"""Corrects the verdicts of a process by what compute-sanitizer showed of it."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from harness.matrix import CaseRules
from harness.model.device_faults import UNCHECKED
from harness.model.results import (
    FAILING,
    NOT_EXERCISED,
    CaseAttempt,
    CaseResult,
    NotRunCause,
    Verdict,
)
from harness.testing.device_sanitizer.log import SanitizerLog

_NEVER_ATTACHED = "needs compute-sanitizer to attach, and it saw no CUDA call in any GPU test"
NO_CUDA_CALL = (
    f"{UNCHECKED}, since it saw no CUDA call. If the test needs no GPU, "
    "write gpus = 0 in a [[tests]] rule"
)


def unusable(log: SanitizerLog) -> CaseAttempt | None:
    """Return the attempt of every case in a process that the tool has failed to check."""
    if log.refusal:
        message = f"needs compute-sanitizer, which refuses this device or driver ({log.refusal})"
    elif log.problem and not log.reports:
        message = f"needs compute-sanitizer, which could not check it ({log.problem})"
    else:
        return None
    return CaseAttempt(verdict=Verdict.NOT_RUN, message=message)


def failed_by(log: SanitizerLog, attempt: CaseAttempt) -> CaseAttempt:
    """Return the attempt as a failure that names the log's faults, before its own message."""
    own = [attempt.message] if attempt.verdict in FAILING and attempt.message else []
    message = "\n".join([*map(str, log.reports), *own])
    output = f"{attempt.output.rstrip()}\n{log.text}".strip()
    return replace(attempt, verdict=Verdict.FAILED, message=message, output=output)


def unchecked(attempt: CaseAttempt, why: str) -> CaseAttempt:
    """Return an attempt that the tool did not see. A failure stands, but a pass does not."""
    if attempt.verdict is Verdict.PASSED:
        return replace(attempt, verdict=Verdict.SKIPPED, message=why)
    is_failure = attempt.verdict in FAILING
    return replace(attempt, output=f"{UNCHECKED}\n{attempt.output}") if is_failure else attempt


def if_never_attached(
    results: Sequence[CaseResult], rules: Callable[[str], CaseRules]
) -> list[CaseResult]:
    """Return the unchecked cases as not run, if the tool has checked no test of the whole cell.

    The tests that need no GPU must not make such a cell pass.
    """
    ran = (result for result in results if result.verdict not in NOT_EXERCISED)
    if any(rules(result.binary).of(result.case).gpus != 0 for result in ran):
        return []
    verdict, cause = Verdict.NOT_RUN, NotRunCause.NO_DEVICE
    return [
        replace(each, verdict=verdict, cause=cause, message=_why_not_run(each))
        for each in results
        if each.message.startswith(UNCHECKED)
    ]


def _why_not_run(result: CaseResult) -> str:
    why = result.message.removeprefix(UNCHECKED)
    return (
        _NEVER_ATTACHED
        if result.message == NO_CUDA_CALL
        else f"needs the tool, and ran without it{why}"
    )


def unchecked_notes(results: Iterable[CaseResult]) -> list[str]:
    """Return a note on each test that may use the GPU, and had to run without the tool."""
    left_out = (r for r in results if r.message.startswith(UNCHECKED) and r.message != NO_CUDA_CALL)
    return [*dict.fromkeys(f"{result.binary}: {result.message}" for result in left_out)]


def judge_whole(log: SanitizerLog, attempt: CaseAttempt) -> CaseAttempt:
    """Return the verdict of a test that is one process, whatever CTest's rules made of it."""
    if instead := unusable(log):
        return replace(instead, seconds=attempt.seconds, output=attempt.output)
    if log.reports:
        return failed_by(log, attempt)
    return unchecked(attempt, NO_CUDA_CALL) if log.never_attached and not log.summary else attempt
