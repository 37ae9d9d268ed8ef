"""The tests that an experiment can run again, and the processes that it runs of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from harness.model.results import Attempt
from harness.testing.binary import Case
from harness.testing.lease import Lease
from harness.testing.memory import Memory
from harness.testing.program import Program
from harness.testing.timeline import Execution
from harness.testing.verdicts.attempts import AttemptLog
from harness.testing.verdicts.case_state import CaseState


@dataclass(frozen=True)
class Observation:
    """The attempts that one rerun process gave, by case. The key None is the process itself."""

    attempts: dict[Case, Attempt]
    execution: Execution


class Rerunnable(Protocol):
    """Cases of one binary that start in the same way, or a test that is judged as a whole."""

    @property
    def program(self) -> Program: ...

    @property
    def timings(self) -> Memory: ...

    @property
    def log(self) -> AttemptLog: ...

    @property
    def cases(self) -> Sequence[Case]: ...

    @property
    def shares_process(self) -> bool:
        """Return whether the project runs these cases together in one process."""

    def expected(self, cases: Sequence[Case]) -> float:
        """Estimate the seconds of one process with these cases."""

    async def observe(self, cases: Sequence[Case], lease: Lease, max_wait: float) -> Observation:
        """Run these cases in one process, and record nothing."""


@dataclass(frozen=True, eq=False)
class Step:
    """One process of an experiment."""

    test: Rerunnable
    cases: Sequence[Case]

    @cached_property
    def seconds(self) -> float:
        return self.test.expected(self.cases)

    @property
    def name(self) -> str:
        only = self.cases[0] if len(self.cases) == 1 else None
        return " ".join(filter(None, [self.test.program.binary.name, only]))


@dataclass(frozen=True, eq=False)
class Neighbour:
    """A process that ran at the same time as the one that failed."""

    step: Step
    execution: Execution
    offset: float
    """The neighbour started so many seconds after the process that failed."""
    is_stand_in: bool = False
    """If true, the real neighbour belonged to another cell or run, whose files must not be used."""


@dataclass(frozen=True)
class Suspect:
    """A failed case that is being rechecked. The case None stands for the process itself."""

    test: Rerunnable
    case: Case

    @property
    def state(self) -> CaseState:
        return self.test.log[self.case]

    @property
    def origin(self) -> Execution:
        """Return the process in which the case first failed."""
        return self.test.log.origins[self.case]


def seconds_of(steps: Sequence[Step]) -> float:
    """Return the expected seconds of these steps, one after another."""
    return sum(step.seconds for step in steps)
