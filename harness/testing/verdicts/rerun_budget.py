"""The time that one binary of one cell may spend on rechecking its failures."""

from harness.model.results import CaseAttempt, Verdict


class RerunBudget:
    """The seconds that a binary may still spend on rechecks. Waiting for cores does not count."""

    def __init__(self, seconds: float) -> None:
        self.left = seconds
        self.ran_out = False
        """If true, a failure was left undecided because the time ran out."""
        self.share = seconds / 5
        """This much may be spent on attempts that are unlikely to help."""
        self.exhausted = (
            f"rerunning the test as the project does would take over the {seconds:g} s allowed. "
            "Raise --confirm-budget, or write split = false or serial = true in a [[tests]] rule."
        )

    def max_wait(self, failure: CaseAttempt, limit: float) -> float:
        """Return how long to wait for a second attempt, or 0 if it is not worth starting."""
        if failure.verdict is Verdict.TIMED_OUT:
            # The case may have hung because of a neighbour, and then ends long before its limit.
            return self.left if limit < self.left else min(self.share, self.left)
        return self.left if failure.seconds < self.left else 0.0
