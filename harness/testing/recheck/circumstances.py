"""Works out how serial CTest would have run a failed case, and how the harness did."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from harness.model.results import CaseRunMode
from harness.testing.binary import CaseName
from harness.testing.context import CellTestContext
from harness.testing.files.snapshot import CLOCK_SECONDS
from harness.testing.program import RerunBudget
from harness.testing.recheck import trials
from harness.testing.recheck.trials import CaseUnderRecheck, RerunnableTest, RerunStep, seconds_of
from harness.testing.scheduling.timeline import TestProcessRecord

BRIEF_SECONDS = 10.0
"""An experiment that takes up to this long is not worth shortening."""
# The estimate of when a case ran within its process may be wrong by this much.
_ESTIMATE_SECONDS = 0.5
_Span = tuple[float, float]
"""These are the times at which a case began and ended."""


@dataclass
class CellTestRunOrder:
    """The history of a cell's tests: when each ran, and when the cell's files were written."""

    context: CellTestContext
    tests: Iterable[RerunnableTest]
    changes: Sequence[float]
    """The cell's files were last written at these times."""

    def __post_init__(self) -> None:
        self.longest = RerunBudget(self.context.policy.confirm_budget).share
        """A test that takes more seconds reruns for another only if that one declares it."""
        self.reruns_fixtures = not self.context.fixtures.is_external
        """If false, the fixtures stay as they are, and no prerequisite runs again."""
        self.timeline, self.cell = self.context.timeline, self.context.cell
        self.changes = sorted(self.changes)
        self._has_brief_needs: dict[RerunnableTest, bool] = {}
        self._known_places: dict[RerunnableTest, dict[CaseName, int]] = {}
        self._numbered: dict[int, list[RerunnableTest]] = {}
        self._tests: dict[str, list[RerunnableTest]] = {}
        for test in self.tests:
            self._tests.setdefault(test.program.binary.name, []).append(test)
            self._numbered.setdefault(test.program.number, []).append(test)
        self._own = self.timeline.of_cell(self.cell)
        self._has_files = bool(self.changes) or any(each.left_files for each in self._own)

    def can_restore(self, test: RerunnableTest) -> bool:
        """Return whether a test can run from the files as they were before the cell's first."""
        if not (test.program.prerequisites and self.reruns_fixtures):
            return not test.program.prerequisites
        if test not in self._has_brief_needs:
            self._has_brief_needs[test] = seconds_of(self._needs_of([test])) < BRIEF_SECONDS
        return self._has_brief_needs[test]

    def _can_replay(self, step: RerunStep) -> bool:
        is_repeatable = self.reruns_fixtures and self.can_restore(step.test)
        return is_repeatable or not step.test.program.related

    def needed_steps(self, tests: Iterable[RerunnableTest]) -> list[RerunStep]:
        """Return the fixtures and dependencies that run before these tests, in CTest's order."""
        return self._needs_of(filter(self.can_restore, tests))

    def registered_steps(
        self, test: RerunnableTest, suspects: list[CaseUnderRecheck]
    ) -> list[RerunStep]:
        """Return the test's prerequisites, and then the processes that hold these suspects."""
        return self.needed_steps([test]) + self.own_steps(test, suspects)

    def _needs_of(self, tests: Iterable[RerunnableTest]) -> list[RerunStep]:
        numbers: set[int] = set()
        new = {number for test in tests for number in test.program.prerequisites}
        while new:
            numbers |= new
            needed = (test for number in new for test in self._numbered.get(number, ()))
            new = {n for test in needed for n in test.program.prerequisites} - numbers
        found = (test for number in sorted(numbers) for test in self._numbered.get(number, ()))
        return [step for test in found for step in _as_registered(RerunStep(test, test.cases))]

    def is_as_registered(self, suspect: CaseUnderRecheck) -> bool:
        """Return whether the case's process held the same cases as when the project runs it."""
        test, count = suspect.test, len(suspect.origin.cases)
        was_batch = suspect.state.attempts[0].way is CaseRunMode.BATCH
        return (count == len(test.cases) and not was_batch) if test.shares_process else count == 1

    def differs_from_ctest(self, suspect: CaseUnderRecheck) -> bool:
        """Return whether the case ran in circumstances that differ from a serial run of CTest."""
        origin, place = suspect.origin, self._place_of(suspect)
        if origin.has_shared_gpu or not (origin.is_solitary and self.is_as_registered(suspect)):
            return True
        if not self._has_files or self.context.scheduler.jobs == 1:
            return False
        ran_before = {self.place(step): each for each, step in self._ended_before(suspect)}
        earlier = {self.place(step) for step in self._all_before(place)}
        return earlier != ran_before.keys() or any(e.left_files for e in ran_before.values())

    def place(self, step: RerunStep) -> tuple[int, int]:
        """Return where a step stands in CTest's order."""
        test = step.test
        within = 0 if test.shares_process else self._places(test).get(step.cases[0], 0)
        return test.program.number, within

    def _places(self, test: RerunnableTest) -> dict[CaseName, int]:
        if test not in self._known_places:
            self._known_places[test] = {case: n for n, case in enumerate(test.cases)}
        return self._known_places[test]

    def _place_of(self, suspect: CaseUnderRecheck) -> tuple[int, int]:
        return self.place(RerunStep(suspect.test, [suspect.case]))

    def own_steps(self, test: RerunnableTest, suspects: list[CaseUnderRecheck]) -> list[RerunStep]:
        """Return the processes in which the project runs these suspects of one test."""
        places = self._places(test)
        if not test.shares_process:
            own = {c for s in suspects for c in ([s.case] if s.case else s.origin.cases)}
            ordered = sorted(own & places.keys(), key=places.__getitem__)
            return [RerunStep(test, [case]) for case in ordered]
        fatal_cases = test.log.fatal_cases()
        whole = RerunStep(test, [case for case in test.cases if case not in fatal_cases])
        if whole.seconds < BRIEF_SECONDS or any(each.case not in places for each in suspects):
            return [whole]
        # What comes after the last suspect cannot bear on it.
        last = max(places[suspect.case] for suspect in suspects)
        cases = [case for case in whole.cases if places[case] <= last]
        framework = test.program.binary.framework
        fits_filter = framework and len(cases) <= framework.max_names
        return [RerunStep(test, cases) if fits_filter else whole]

    def earlier_steps(self, suspect: CaseUnderRecheck, *, with_neighbours: bool) -> list[RerunStep]:
        """Return the steps that CTest runs before the case, and that may leave something behind."""
        place = self._place_of(suspect)
        steps, is_shortened = self._possible_writers(suspect.test, place)
        if with_neighbours or is_shortened:
            known = {self.place(step) for step in steps}
            beside = (each.step for each in self.neighbours(suspect) if not each.is_stand_in)
            for step in (part for each in beside for part in _as_registered(each)):
                if self.place(step) < place and self.place(step) not in known:
                    steps.append(step)
        return [step for step in steps if step.seconds <= self.longest]

    def steps_before(self, test: RerunnableTest) -> list[RerunStep]:
        """Return what has to run before a test's process for it to find the files that it would."""
        writers, _ = self._possible_writers(test, (test.program.number, 0))
        writers = [step for step in writers if step.seconds <= self.longest]
        steps = [*writers, *self.needed_steps({test, *(step.test for step in writers)})]
        return sorted({(s.test, self.place(s)): s for s in steps}.values(), key=self.place)

    def _possible_writers(
        self, test: RerunnableTest, place: tuple[int, int]
    ) -> tuple[list[RerunStep], bool]:
        """Return the steps before a place that may leave files, and whether any was left out."""
        if not (self._has_files and self.can_restore(test)):
            return [], False
        steps = [step for step in self._all_before(place) if self._can_replay(step)]
        if seconds_of(steps) <= BRIEF_SECONDS:
            return steps, False
        ran = filter(None, (self._step(each) for each in self._own if self._wrote(each)))
        writers = {self.place(step) for each in ran for step in _as_registered(each)}
        return [step for step in steps if self.place(step) in writers], True

    def steps_that_ran_before(self, suspect: CaseUnderRecheck) -> list[RerunStep]:
        """Return the steps that the harness ran before the case, if they may have left files."""
        if not (self._has_files and self.can_restore(suspect.test)):
            return []
        ran = [(e, step) for e, step in self._ended_before(suspect) if self._can_replay(step)]
        if seconds_of([step for _, step in ran]) > BRIEF_SECONDS:
            ran = [(each, step) for each, step in ran if self._wrote(each)]
        return [step for _, step in ran if step.seconds <= self.longest]

    def neighbours(
        self, suspect: CaseUnderRecheck, *, case_only: bool = False, however_long: bool = False
    ) -> list[trials.OverlappingTestProcess]:
        """Return the processes that overlapped the case's process, or with `case_only` the case."""
        origin = suspect.origin
        start, end = origin.start, origin.end
        if case_only and len(origin.cases) > 1:
            start, end = self._spans(suspect.test, origin)[suspect.case]
        found = []
        for other in self.timeline.during(start, end):
            step = self._step(other) if other is not origin else None
            if not step or not (self.reruns_fixtures or _may_run_beside(step.test, suspect.test)):
                continue
            began = other.start
            if step.seconds > BRIEF_SECONDS and len(step.cases) > 1:
                spans = self._spans(step.test, other).items()
                low, high = start - _ESTIMATE_SECONDS, end + _ESTIMATE_SECONDS
                near = {case: first for case, (first, last) in spans if first < high and last > low}
                step, began = RerunStep(step.test, [*near]), min(near.values(), default=began)
            if step.cases and (however_long or step.seconds <= self.longest):
                is_stand_in = other.cell != self.cell
                found.append(trials.OverlappingTestProcess(step, other, began - start, is_stand_in))
        if not origin.is_solitary and self.timeline.during(origin.start, origin.end) == [origin]:
            # The neighbour was a test of another run, and most likely this very test.
            twin = RerunStep(suspect.test, origin.cases)
            found.append(trials.OverlappingTestProcess(twin, origin, -0.0, is_stand_in=True))
        return found

    def _spans(self, test: RerunnableTest, execution: TestProcessRecord) -> dict[CaseName, _Span]:
        """Estimate when each case of a process ran, less the start-up of the process."""
        places, startup = self._places(test), test.expected([])
        cases = sorted(places.keys() & execution.cases, key=places.__getitem__)
        times = (test.expected([case]) - startup for case in cases)
        marks = list(accumulate(times, initial=execution.start))
        return {case: (marks[n], marks[n + 1] + startup) for n, case in enumerate(cases)}

    def _wrote(self, execution: TestProcessRecord) -> bool:
        first = bisect_left(self.changes, execution.start - CLOCK_SECONDS)
        return execution.left_files or first < bisect_right(self.changes, execution.end)

    def _all_before(self, place: tuple[int, int]) -> list[RerunStep]:
        tests = (test for tests in self._tests.values() for test in tests)
        earlier = (test for test in tests if test.program.number <= place[0])
        steps = (step for test in earlier for step in _as_registered(RerunStep(test, test.cases)))
        return [step for step in steps if self.place(step) < place]

    def _ended_before(self, suspect: CaseUnderRecheck) -> list[tuple[TestProcessRecord, RerunStep]]:
        """Return the processes that ended before the case's own began.

        The case's own earlier attempts are left out, since the harness is not to blame for their
        files.
        """
        origin = suspect.origin
        ran = ((each, self._step(each)) for each in self._own if each.end <= origin.start)
        return [
            (each, step)
            for each, step in ran
            if step and (step.test is not suspect.test or suspect.case not in (None, *step.cases))
        ]

    def _step(self, execution: TestProcessRecord) -> RerunStep | None:
        """Return the step that repeats a process in this cell, whichever cell it ran in."""
        for test in self._tests.get(execution.binary, ()):
            if cases := [case for case in execution.cases if case in self._places(test)]:
                return RerunStep(test, cases)
        return None


def _as_registered(step: RerunStep) -> list[RerunStep]:
    test = step.test
    return [step] if test.shares_process else [RerunStep(test, [case]) for case in step.cases]


def _may_run_beside(other: RerunnableTest, test: RerunnableTest) -> bool:
    """Return whether `other` may run in an experiment without disturbing an unrelated fixture."""
    if other.program.binary.listed("FIXTURES_CLEANUP"):
        return False
    sets_up = other.program.binary.listed("FIXTURES_SETUP")
    return not sets_up or bool(test.program.binary.listed("FIXTURES_SETUP"))
