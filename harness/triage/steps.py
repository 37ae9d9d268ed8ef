"""The steps of triage, in order.

Each step is applied to every failure before the next step begins. If the time budget runs out, all
failures therefore have their most useful answers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from harness.model.changes import PastRun
from harness.model.findings import FindingKind
from harness.model.results import counted
from harness.triage.bisect.commits import bisect_commits, last_green
from harness.triage.bisect.objects import bisect_objects
from harness.triage.bisect.passes import bisect_passes
from harness.triage.bisect.versions import CompilerVersions, bisect_versions
from harness.triage.classify.builds import classify_build_failure
from harness.triage.classify.cases import classify_case_failure
from harness.triage.classify.device_checks import check_device_code
from harness.triage.condition import run_extra_cells
from harness.triage.deduplicate import fail_in_same_file, have_one_cause, merge_duplicates
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.reduce.driver import reduce_sources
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
        """Apply every step to the failures. Raise RunStopped if triage has to stop first."""

        def apply(step: _Step, wanted: Callable[[TriagedFailure], bool] = lambda _: True) -> None:
            """Apply one step, in parallel, to each failure that reproduces and is `wanted`."""
            failures = [each for each in self.failures if each.reproduces and wanted(each)]
            triage.runner.each(partial(step, triage), failures)

        triage.runner.cache.say(f"{counted(len(self.failures), 'failure')} to look into")
        share_cases(triage, self.failures)
        triage.runner.each(partial(reproduce_failure, triage), self.failures)
        triage.runner.each(partial(check_device_code, triage), self.failures)
        apply(self._bisect_commits, lambda failure: not triage.good_ids(failure))
        apply(bisect_objects, _is_unexplained)
        self.failures = merge_duplicates(triage, self.failures, fail_in_same_file)
        apply(classify_build_failure, lambda failure: bool(failure.step))
        apply(classify_case_failure, _is_unexplained)
        apply(self._bisect_commits, lambda failure: not failure.commits_searched)
        self.failures = merge_duplicates(triage, self.failures, have_one_cause)
        apply(run_extra_cells)
        apply(partial(bisect_versions, given=self.compilers), _is_of_built_code)
        apply(bisect_passes, lambda f: _is_of_built_code(f) and f.kind in _MAY_BE_THE_OPTIMISER)
        if self.reduce_by:
            reduce_sources(triage, self.failures, self.reduce_by)

    def _bisect_commits(self, triage: TriageContext, failure: TriagedFailure) -> None:
        failure.commits_searched = True
        if good := self.good or last_green(triage, failure, self.past):
            bisect_commits(triage, failure, good)


def _is_unexplained(failure: TriagedFailure) -> bool:
    """Return whether this is a test failure that nothing has explained yet."""
    is_of_a_test = failure.stage == "test" and _is_of_built_code(failure)
    return is_of_a_test and not (failure.kind or failure.is_source_change)


def _is_of_built_code(failure: TriagedFailure) -> bool:
    """Return whether a compiler's output may be the cause. For a check or a step, it is not."""
    return all(result.is_test for result in failure.results)
