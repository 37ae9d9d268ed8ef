"""Works out how often an intermittent failure has to be looked for, and reads repeated runs."""

import re
from dataclasses import dataclass

from msgspec import structs

from harness.model.results import CaseAttempt, CaseResult
from harness.triage.experiments.experiment import ExperimentResult

CONFIDENCE = 0.999
"""A step takes a failing build for a passing one once in 1000, so a search of ten once in 100."""
FIRST_BATCH = 8
"""This many runs are made at once, and twice as many in each later batch."""
_FEWEST_PASSES = 10
_UNCONFIRMED = re.compile(r"(^|\n)unconfirmed: .*\Z")


@dataclass(frozen=True, kw_only=True)
class FailureRate:
    """How often a case was seen to fail, with nothing changed."""

    failures: int
    runs: int

    def passes_needed(self, most: int) -> int | None:
        """Return how many passes in a row show that the failure is gone, or None if over `most`.

        This is Fisher's exact test, which needs no estimate of the rate: if nothing had changed,
        the failures would seldom all have fallen before the streak.
        """
        chance, passes = 1.0, self.runs - self.failures
        for streak in range(1, most + 1):
            chance *= (passes + streak) / (self.runs + streak)
            if chance <= 1 - CONFIDENCE and streak >= _FEWEST_PASSES:
                return streak
        return None


def as_result(result: CaseResult, attempt: CaseAttempt) -> CaseResult:
    """Return the result that a case would have, had this been its only attempt."""
    return CaseResult(
        binary=result.binary,
        case=result.case,
        verdict=attempt.verdict,
        seconds=attempt.seconds,
        message=_UNCONFIRMED.sub("", attempt.message),
        output=attempt.output,
        stage=result.stage,
    )


def rounds_of(seen: ExperimentResult) -> list[ExperimentResult]:
    """Split the result of a repeated experiment into one for each time that its cases all ran."""
    count = min((len(result.attempts) for result in seen.results if result.attempts), default=1)

    def in_round(result: CaseResult, number: int) -> CaseResult:
        return as_result(result, result.attempts[number]) if result.attempts else result

    each = (tuple(in_round(result, number) for result in seen.results) for number in range(count))
    return [structs.replace(seen, results=results) for results in each]
