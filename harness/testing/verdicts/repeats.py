"""Makes one result of a case's results under --repeat."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness.model.results import FAILING, Attempt, CaseResult, Verdict, Way
from harness.testing.binary import Case

_TELLING = (Verdict.FLAKY, Verdict.EXPECTED_FAILURE, Verdict.PASSED)


class RepeatResults:
    """The results of each round so far, by case."""

    def __init__(self) -> None:
        self._results: dict[Case, list[CaseResult]] = {}

    def add(self, results: Sequence[CaseResult]) -> None:
        for result in results:
            self._results.setdefault(result.case, []).append(result)

    def has_red(self) -> bool:
        return any(results[-1].is_red for results in self._results.values())

    def merged(self) -> list[CaseResult]:
        return [_merge(results) for results in self._results.values()]


def _merge(results: Sequence[CaseResult]) -> CaseResult:
    """The worst round stands. A known failure needs to show only once."""
    failed = [r for r in results if r.is_red and r.verdict is not Verdict.UNEXPECTED_PASS]
    telling = [result for verdict in _TELLING for result in results if result.verdict is verdict]
    worst = [*failed, *telling, *results][0]
    attempts = tuple(
        attempt for result in results for attempt in result.attempts or [only_attempt(result)]
    )
    message = worst.message
    if worst.verdict in FAILING and failed:
        message = f"{message}\nin {len(failed)} of {len(results)} repetitions".strip()
    return replace(worst, message=message, attempts=attempts if attempts[1:] else ())


def only_attempt(result: CaseResult) -> Attempt:
    own = {Verdict.EXPECTED_FAILURE: Verdict.FAILED, Verdict.UNEXPECTED_PASS: Verdict.PASSED}
    verdict = own.get(result.verdict, result.verdict)
    attempt = Attempt(verdict=verdict, seconds=result.seconds, message=result.message)
    return replace(
        attempt,
        output=result.output if verdict in FAILING else "",
        way=Way.BATCH if result.case else Way.WHOLE,
    )
