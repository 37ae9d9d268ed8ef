"""Makes one result of a case's results under --repeat."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness.model.results import FAILING, CaseAttempt, CaseResult, CaseRunMode, Verdict
from harness.testing.binary import CaseName

_RELEVANT = (Verdict.FLAKY, Verdict.EXPECTED_FAILURE, Verdict.PASSED)


class RepeatResults:
    """The results of each case in all rounds of --repeat so far."""

    def __init__(self) -> None:
        self._results: dict[CaseName, list[CaseResult]] = {}

    def add(self, results: Sequence[CaseResult]) -> None:
        for result in results:
            self._results.setdefault(result.case, []).append(result)

    def has_red(self) -> bool:
        """Return whether the latest result of any case is a failure."""
        return any(results[-1].is_red for results in self._results.values())

    def merged(self) -> list[CaseResult]:
        """Return one result for each case."""
        return [_merge(results) for results in self._results.values()]


def _merge(results: Sequence[CaseResult]) -> CaseResult:
    """Return the result of the worst round. A known failure needs to show only once."""
    failed = [r for r in results if r.is_red and r.verdict is not Verdict.UNEXPECTED_PASS]
    relevant = [result for verdict in _RELEVANT for result in results if result.verdict is verdict]
    worst = [*failed, *relevant, *results][0]
    attempts = tuple(each for r in results for each in r.attempts or [only_attempt(r)])
    message = worst.message
    if worst.verdict in FAILING and failed:
        message = f"{message}\nin {len(failed)} of {len(results)} repetitions".strip()
    return replace(worst, message=message, attempts=attempts if attempts[1:] else ())


def only_attempt(result: CaseResult) -> CaseAttempt:
    """Return the attempt behind a result that lists no attempts."""
    own = {Verdict.EXPECTED_FAILURE: Verdict.FAILED, Verdict.UNEXPECTED_PASS: Verdict.PASSED}
    verdict = own.get(result.verdict, result.verdict)
    attempt = CaseAttempt(verdict=verdict, seconds=result.seconds, message=result.message)
    output = result.output if verdict in FAILING else ""
    return replace(
        attempt, output=output, way=CaseRunMode.BATCH if result.case else CaseRunMode.WHOLE
    )
