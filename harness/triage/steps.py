"""The steps of triage, in order.

Each step is applied to every failure before the next step begins. If the time budget runs out, all
failures therefore have their most useful answers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from harness.model.changes import PastRun
from harness.model.errors import RunStopped
from harness.model.findings import FindingKind
from harness.model.results import counted
from harness.triage.bisect.commits import bisect_commits, last_green
from harness.triage.bisect.objects import bisect_objects
from harness.triage.bisect.passes import bisect_passes
from harness.triage.bisect.versions import CompilerVersions, bisect_versions
from harness.triage.classify.builds import classify_build_failure
from harness.triage.classify.cases import classify_case_failure
from harness.triage.condition import run_extra_cells
from harness.triage.deduplicate import fail_in_same_file, have_one_cause, merge_duplicates
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.reduce.driver import is_reducible, reduce_source
from harness.triage.reproduce import reproduce_failure, share_cases

_Step = Callable[[TriageContext, TriagedFailure], None]

_MAY_BE_THE_OPTIMISER = (FindingKind.COMPILER_CRASH, FindingKind.WRONG_CODE, None)


@dataclass(kw_only=True)
class TriageSteps:
    """The sequence of triage steps, and the failures that it is applied to."""

    failures: list[TriagedFailure]
    good: str | None
    """This is the commit that the user knows to be good."""
    past: Sequence[PastRun]
    compilers: CompilerVersions
    """If the user lists compilers, they replace the versions that can be installed."""
    reduce_by: float | None
    """Reductions must end by this time. It is None if the user asked for none."""

    def run(self, triage: TriageContext) -> None:
        """Apply every step to the failures. Raise Stopped if time runs out or a signal arrives."""
        triage.say(f"{counted(len(self.failures), 'failure')} to look into")
        share_cases(triage, self.failures)
        triage.runner.each(lambda failure: reproduce_failure(triage, failure), self.failures)
        self._apply(triage, self._bisect_commits, lambda failure: not triage.good_ids(failure))
        self._apply(triage, bisect_objects, _is_unexplained)
        self._merge(triage, fail_in_same_file)
        self._apply(triage, classify_build_failure, lambda failure: bool(failure.job))
        self._apply(triage, classify_case_failure, _is_unexplained)
        self._apply(triage, self._bisect_commits, lambda failure: not failure.commits_searched)
        self._merge(triage, have_one_cause)
        self._apply(triage, run_extra_cells)
        self._apply(triage, partial(bisect_versions, given=self.compilers))
        self._apply(triage, bisect_passes, lambda failure: failure.kind in _MAY_BE_THE_OPTIMISER)
        if self.reduce_by:
            self._reduce(triage, self.reduce_by)

    def _apply(
        self,
        triage: TriageContext,
        step: _Step,
        wanted: Callable[[TriagedFailure], bool] = lambda _: True,
    ) -> None:
        """Apply one step, in parallel, to each failure that reproduces and is `wanted`."""
        failures = [failure for failure in self.failures if failure.reproduces and wanted(failure)]
        triage.runner.each(lambda failure: step(triage, failure), failures)

    def _merge(
        self, triage: TriageContext, are_same: Callable[[TriagedFailure, TriagedFailure], bool]
    ) -> None:
        self.failures = merge_duplicates(self.failures, [*triage.results], are_same)

    def _bisect_commits(self, triage: TriageContext, failure: TriagedFailure) -> None:
        failure.commits_searched = True
        if good := self.good or last_green(triage, failure, self.past):
            bisect_commits(triage, failure, good)

    def _reduce(self, triage: TriageContext, deadline: float) -> None:
        """Reduce the failing sources one at a time, because each reduction uses all the cores."""
        failures = [failure for failure in self.failures if is_reducible(failure)]
        in_time = True
        for done, failure in enumerate(failures):
            in_time &= reduce_source(triage, failure, deadline, shared_by=len(failures) - done)
        if not in_time:
            raise RunStopped


def _is_unexplained(failure: TriagedFailure) -> bool:
    """Return whether this is a test failure that nothing has explained yet."""
    return failure.stage == "test" and not (failure.kind or failure.is_source_change)
