"""The time that one binary of one cell may spend on rechecking its failures."""

from harness.model.results import Attempt, Verdict


class RerunBudget:
    """The seconds of test processes that are left. Waiting for cores does not count."""

    def __init__(self, seconds: float) -> None:
        self.left = seconds
        self.ran_out = False
        """A failure was left undecided for want of time."""
        self.share = seconds / 5
        """The part for attempts that are likely to be in vain."""
        self.exhausted = (
            f"running it as the project does would take more than the {seconds:g} s allowed. "
            "Raise --confirm-budget, or write split = false or serial = true in a [[tests]] rule."
        )

    def patience(self, failure: Attempt, limit: float) -> float:
        """Return how long to wait for a second attempt, or 0 if it is not worth starting."""
        if failure.verdict is Verdict.TIMED_OUT:
            # It may have hung for the sake of a neighbour, and then ends long before its limit.
            return self.left if limit < self.left else min(self.share, self.left)
        return self.left if failure.seconds < self.left else 0.0
