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
from harness.triage.bisect.releases import CUDA
from harness.triage.bisect.toolkits import bisect_toolkits
from harness.triage.bisect.versions import CompilerVersions, bisect_versions
from harness.triage.classify.builds import classify_build_failure
from harness.triage.classify.cases import classify_case_failure
from harness.triage.classify.device_builds import examine_device_build
from harness.triage.classify.device_checks import check_device_code
from harness.triage.condition import points, run_extra_cells
from harness.triage.confirm import confirm_nearest_cell
from harness.triage.deduplicate import fail_in_same_file, have_one_cause, merge_duplicates
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.intermittent import measure_failure_rate
from harness.triage.reduce.driver import reduce_sources
from harness.triage.reproduce import reproduce_failure, share_cases

_Step = Callable[[TriageContext, TriagedFailure], None]
_Test = Callable[[TriagedFailure], bool]

_STOPS_A_COMPILER = (FindingKind.COMPILER_CRASH, FindingKind.REJECTED_SOURCE)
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
        triage.runner.cache.say(f"{counted(len(self.failures), 'failure')} to look into")
        share_cases(triage, self.failures)
        triage.runner.each(partial(reproduce_failure, triage), self.failures)
        triage.runner.each(partial(_check_devices, triage), self.failures)
        self._explain(triage, lambda failure: not failure.is_intermittent)
        # Each step takes many times as long for these, so they must not hold up the others.
        self._apply(triage, measure_failure_rate, _is_intermittent_case)
        self._explain(triage, lambda failure: failure.is_intermittent)
        if self.reduce_by:
            reduce_sources(triage, self.failures, self.reduce_by)

    def _explain(self, triage: TriageContext, chosen: _Test) -> None:
        """Search for the causes of the chosen failures, as far as they reproduce."""

        def apply(step: _Step, wanted: _Test = lambda _: True) -> None:
            self._apply(triage, step, lambda f: chosen(f) and f.reproduces and wanted(f))

        apply(self._bisect_commits, lambda failure: not _has_good_cell(triage, failure))
        apply(bisect_objects, _is_unexplained)
        self.failures = merge_duplicates(triage, self.failures, fail_in_same_file)
        apply(classify_build_failure, lambda failure: bool(failure.step))
        apply(classify_case_failure, _is_unexplained)
        apply(self._bisect_commits, lambda failure: not failure.commits_searched)
        self.failures = merge_duplicates(triage, self.failures, have_one_cause)
        apply(run_extra_cells)
        apply(bisect_toolkits, _may_be_the_toolkit)
        apply(examine_device_build, lambda f: bool(f.step) and f.kind in _STOPS_A_COMPILER)
        apply(partial(bisect_versions, given=self.compilers), _is_of_built_code)
        apply(bisect_passes, _may_be_the_optimiser)
        apply(confirm_nearest_cell, lambda failure: not failure.is_intermittent)

    def _apply(self, triage: TriageContext, step: _Step, wanted: _Test) -> None:
        """Apply one step, in parallel, to each failure that is `wanted`."""
        triage.runner.each(partial(step, triage), [*filter(wanted, self.failures)])

    def _bisect_commits(self, triage: TriageContext, failure: TriagedFailure) -> None:
        failure.commits_searched = True
        if good := self.good or last_green(triage, failure, self.past):
            bisect_commits(triage, failure, good)


def _check_devices(triage: TriageContext, failure: TriagedFailure) -> None:
    failure.device_is_clean = check_device_code(triage, failure)


def _has_good_cell(triage: TriageContext, failure: TriagedFailure) -> bool:
    return bool(points(triage, failure)[1])


def _is_cuda(failure: TriagedFailure) -> bool:
    return bool(failure.reproduced_in) and failure.example.backend_kind == CUDA


def _is_open_case(failure: TriagedFailure) -> bool:
    """Return whether this is a test failure for which no experiment has shown a cause yet."""
    is_of_a_test = failure.stage == "test" and _is_of_built_code(failure)
    return is_of_a_test and failure.kind in (None, FindingKind.FLAKY)


def _is_intermittent_case(failure: TriagedFailure) -> bool:
    """Return whether a case comes and goes. The results of checks and steps cannot be repeated."""
    are_cases = bool(failure.results) and not any(result.stage for result in failure.results)
    return failure.is_intermittent and are_cases


def _is_unexplained(failure: TriagedFailure) -> bool:
    """Return whether this is a test failure that nothing has explained yet.

    A commit explains it on a CPU. In device code, it may only have run into a fault of ptxas.
    """
    return _is_open_case(failure) and (_is_cuda(failure) or not failure.is_source_change)


def _may_be_the_toolkit(failure: TriagedFailure) -> bool:
    return _is_cuda(failure) and _is_of_built_code(failure)


def _may_be_the_optimiser(failure: TriagedFailure) -> bool:
    is_open = failure.kind in _MAY_BE_THE_OPTIMISER and not failure.is_in_ptxas
    return is_open and _is_of_built_code(failure)


def _is_of_built_code(failure: TriagedFailure) -> bool:
    """Return whether a compiler's output may be the cause. For a check or a step, it is not."""
    return all(result.is_test for result in failure.results)
