"""Works out how serial CTest would have run a failed case, and how the harness did."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate

from harness.model.results import Way
from harness.testing.binary import Case
from harness.testing.recheck.steps import Neighbour, Rerunnable, Step, Suspect, seconds_of
from harness.testing.timeline import Execution, Timeline

BRIEF_SECONDS = 10.0
"""Up to this long, an experiment is not worth cutting down."""
# The error of a file's time, and that of a case's estimated place in its process.
_CLOCK_SECONDS = 0.02
_ESTIMATE_SECONDS = 0.5


class Circumstances:
    """The tests of one cell, when each ran, and when the cell's files were written."""

    def __init__(
        self,
        cell: str,
        tests: Iterable[Rerunnable],
        timeline: Timeline,
        changes: Sequence[float],
        longest: float,
        *,
        reruns_fixtures: bool,
    ) -> None:
        """A test that takes more than `longest` seconds runs for another's sake only if declared.

        Without `reruns_fixtures`, the fixtures stay as they are, and no test's needs run again.
        """
        self._reruns_fixtures = reruns_fixtures
        self._has_brief_needs: dict[Rerunnable, bool] = {}
        self._numbered: dict[int, list[Rerunnable]] = {}
        self._cell, self._timeline, self._longest = cell, timeline, longest
        self._changes = sorted(changes)
        self._tests: dict[str, list[Rerunnable]] = {}
        for test in tests:
            self._tests.setdefault(test.program.binary.name, []).append(test)
            self._numbered.setdefault(test.program.number, []).append(test)
        self._known_places: dict[Rerunnable, dict[Case, int]] = {}
        self._own = timeline.of_cell(cell)
        self._has_files = bool(changes) or any(each.left_files for each in self._own)

    def can_restore(self, test: Rerunnable) -> bool:
        """Tell whether a test can run from the files as they were before the cell's first."""
        if not (test.program.has_needs and self._reruns_fixtures):
            return not test.program.has_needs
        if test not in self._has_brief_needs:
            self._has_brief_needs[test] = seconds_of(self._needs_of([test])) < BRIEF_SECONDS
        return self._has_brief_needs[test]

    def _can_replay(self, step: Step) -> bool:
        is_repeatable = self._reruns_fixtures and self.can_restore(step.test)
        return is_repeatable or not step.test.program.related

    def needed_steps(self, tests: Iterable[Rerunnable]) -> list[Step]:
        """Return the fixtures and dependencies that have to run before these, in CTest's order."""
        return self._needs_of(filter(self.can_restore, tests))

    def _needs_of(self, tests: Iterable[Rerunnable]) -> list[Step]:
        numbers: set[int] = set()
        new = {number for test in tests for number in test.program.prerequisites}
        while new:
            numbers |= new
            needed = (test for number in new for test in self._numbered.get(number, ()))
            new = {n for test in needed for n in test.program.prerequisites} - numbers
        found = (test for number in sorted(numbers) for test in self._numbered.get(number, ()))
        return [step for test in found for step in _as_registered(Step(test, test.cases))]

    def is_as_registered(self, suspect: Suspect) -> bool:
        """Tell whether its process held the cases that the project gives it."""
        way = suspect.state.attempts[0].way
        if suspect.test.shares_process:
            return len(suspect.origin.cases) == len(suspect.test.cases) and way is not Way.BATCH
        return len(suspect.origin.cases) == 1

    def could_be_ours(self, suspect: Suspect) -> bool:
        """Tell whether anything that it may have met differs from a serial run of CTest."""
        origin, place = suspect.origin, self._place_of(suspect)
        if not (origin.is_solitary and self.is_as_registered(suspect)):
            return True
        if not self._has_files or suspect.test.program.stage.turns.jobs == 1:
            return False
        ran_before = {self.place(step): each for each, step in self._ended_before(suspect)}
        earlier = {self.place(step) for step in self._all_before(place)}
        return earlier != ran_before.keys() or any(e.left_files for e in ran_before.values())

    def place(self, step: Step) -> tuple[int, int]:
        """Return where a step stands in CTest's order."""
        test = step.test
        within = 0 if test.shares_process else self._places(test).get(step.cases[0], 0)
        return test.program.number, within

    def _places(self, test: Rerunnable) -> dict[Case, int]:
        if test not in self._known_places:
            self._known_places[test] = {case: n for n, case in enumerate(test.cases)}
        return self._known_places[test]

    def _place_of(self, suspect: Suspect) -> tuple[int, int]:
        return self.place(Step(suspect.test, [suspect.case]))

    def own_steps(self, test: Rerunnable, suspects: Collection[Suspect]) -> list[Step]:
        """Return the processes in which the project runs these suspects of one test."""
        places = self._places(test)
        if not test.shares_process:
            own = {c for s in suspects for c in ([s.case] if s.case else s.origin.cases)}
            return [
                Step(test, [case]) for case in sorted(own & places.keys(), key=places.__getitem__)
            ]
        deadly = test.log.deadly()
        whole = Step(test, [case for case in test.cases if case not in deadly])
        if whole.seconds < BRIEF_SECONDS or any(each.case not in places for each in suspects):
            return [whole]
        # What comes after the last suspect cannot bear on it.
        last = max(places[suspect.case] for suspect in suspects)
        cases = [case for case in whole.cases if places[case] <= last]
        framework = test.program.binary.framework
        return [Step(test, cases) if framework and len(cases) <= framework.most_names else whole]

    def earlier_steps(self, suspect: Suspect, *, with_neighbours: bool) -> list[Step]:
        """Return what CTest runs before it, as far as that may leave something behind."""
        place, steps = self._place_of(suspect), []
        if self._has_files and self.can_restore(suspect.test):
            steps = [step for step in self._all_before(place) if self._can_replay(step)]
            if seconds_of(steps) > BRIEF_SECONDS:
                ran = (step for each in self._own if self._wrote(each) for step in self._in(each))
                writers = {self.place(step) for step in ran}
                steps = [step for step in steps if self.place(step) in writers]
                with_neighbours = True
        if with_neighbours:
            known = {self.place(step) for step in steps}
            beside = (each.step for each in self.neighbours(suspect) if not each.is_stand_in)
            for step in (part for each in beside for part in _as_registered(each)):
                if self.place(step) < place and self.place(step) not in known:
                    steps.append(step)
        return [step for step in steps if step.seconds <= self._longest]

    def steps_that_ran_before(self, suspect: Suspect) -> list[Step]:
        """Return what the harness had run before it, as far as that may leave something behind."""
        if not (self._has_files and self.can_restore(suspect.test)):
            return []
        ran = [(e, step) for e, step in self._ended_before(suspect) if self._can_replay(step)]
        if seconds_of([step for _, step in ran]) > BRIEF_SECONDS:
            ran = [(each, step) for each, step in ran if self._wrote(each)]
        return [step for _, step in ran if step.seconds <= self._longest]

    def neighbours(self, suspect: Suspect, *, case_only: bool = False) -> list[Neighbour]:
        """Return the processes that ran beside its process, or with `case_only` beside its case."""
        origin = suspect.origin
        start, end = origin.start, origin.end
        if case_only and len(origin.cases) > 1:
            start, end = self._spans(suspect.test, origin)[suspect.case]
        found = []
        for other in self._timeline.during(start, end):
            step = self._step(other) if other is not origin else None
            if not step or not (self._reruns_fixtures or _may_run_beside(step.test, suspect.test)):
                continue
            began = other.start
            if step.seconds > BRIEF_SECONDS and len(step.cases) > 1:
                spans = self._spans(step.test, other).items()
                near = {
                    case: span[0]
                    for case, span in spans
                    if span[0] < end + _ESTIMATE_SECONDS and span[1] > start - _ESTIMATE_SECONDS
                }
                step, began = Step(step.test, [*near]), min(near.values(), default=began)
            if step.cases and step.seconds <= self._longest:
                found.append(Neighbour(step, other, began - start, other.cell != self._cell))
        if not origin.is_solitary and self._timeline.during(origin.start, origin.end) == [origin]:
            # It was another run's test, most likely this very one.
            found.append(
                Neighbour(Step(suspect.test, origin.cases), origin, -0.0, is_stand_in=True)
            )
        return found

    def _spans(self, test: Rerunnable, execution: Execution) -> dict[Case, tuple[float, float]]:
        """Estimate when each case of a process ran, less the start-up of the process."""
        places, startup = self._places(test), test.expected([])
        cases = sorted(places.keys() & execution.cases, key=places.__getitem__)
        times = (test.expected([case]) - startup for case in cases)
        marks = list(accumulate(times, initial=execution.start))
        return {case: (marks[n], marks[n + 1] + startup) for n, case in enumerate(cases)}

    def _wrote(self, execution: Execution) -> bool:
        first = bisect_left(self._changes, execution.start - _CLOCK_SECONDS)
        return execution.left_files or first < bisect_right(self._changes, execution.end)

    def _all_before(self, place: tuple[int, int]) -> list[Step]:
        tests = (test for tests in self._tests.values() for test in tests)
        earlier = (test for test in tests if test.program.number <= place[0])
        steps = (step for test in earlier for step in _as_registered(Step(test, test.cases)))
        return [step for step in steps if self.place(step) < place]

    def _ended_before(self, suspect: Suspect) -> list[tuple[Execution, Step]]:
        """Leave out its own earlier attempts, whose leftovers are not the harness's doing."""
        origin = suspect.origin
        ran = ((each, self._step(each)) for each in self._own if each.end <= origin.start)
        return [
            (each, step)
            for each, step in ran
            if step and (step.test is not suspect.test or suspect.case not in (None, *step.cases))
        ]

    def _step(self, execution: Execution) -> Step | None:
        """Return the same process of this cell, whichever cell it was of."""
        for test in self._tests.get(execution.binary, ()):
            if cases := [case for case in execution.cases if case in self._places(test)]:
                return Step(test, cases)
        return None

    def _in(self, execution: Execution) -> list[Step]:
        return _as_registered(step) if (step := self._step(execution)) else []


def _as_registered(step: Step) -> list[Step]:
    test = step.test
    return [step] if test.shares_process else [Step(test, [case]) for case in step.cases]


def _may_run_beside(other: Rerunnable, test: Rerunnable) -> bool:
    """Keep an experiment from setting up or cleaning up a fixture that is not its concern."""
    if other.program.binary.listed("FIXTURES_CLEANUP"):
        return False
    sets_up = (each.program.binary.listed("FIXTURES_SETUP") for each in (other, test))
    return not next(sets_up) or bool(next(sets_up))
