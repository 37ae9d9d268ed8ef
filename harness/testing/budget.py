"""The time that one binary of one cell may spend on confirming its failures."""

from harness.model.results import Attempt, Verdict
from harness.testing.trace import Trace

RUN_ENDED = "the run ended first"


class Budget:
    def __init__(self, seconds: float) -> None:
        self.left = seconds
        self.share = seconds / 5
        """The part for attempts that are likely to be in vain."""
        self.excuse = (
            f"running it as the project does would take more than the {seconds:g} s allowed. "
            "Raise --confirm-budget, or write split = false or serial = true in a [[tests]] rule."
        )

    def charge(self, trace: Trace) -> Trace:
        self.left -= trace.outcome.seconds
        return trace

    def patience(self, failure: Attempt, limit: float) -> float:
        """How long to wait for a second attempt. 0 if it is not worth starting."""
        if failure.verdict is Verdict.TIMED_OUT:
            # It may have hung for the sake of a neighbour, and then ends long before its limit.
            return self.left if limit < self.left else min(self.share, self.left)
        return self.left if failure.seconds < self.left else 0.0
