"""The tests that an experiment can run again, and the processes that it runs of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from harness.model.results import CaseAttempt
from harness.testing.batching.timing_cache import BinaryTimings
from harness.testing.binary import CaseName
from harness.testing.program import TestProgram
from harness.testing.scheduling.lease import TestProcessLease
from harness.testing.scheduling.timeline import TestProcessRecord
from harness.testing.verdicts.attempts import AttemptLog
from harness.testing.verdicts.case_state import FailedCaseState


@dataclass(frozen=True)
class RerunResult:
    """The attempts that one rerun process gave, by case. The key None is the process itself."""

    attempts: dict[CaseName, CaseAttempt]
    execution: TestProcessRecord


class RerunnableTest(Protocol):
    """Cases of one binary that start in the same way, or a test that is judged as a whole."""

    @property
    def program(self) -> TestProgram: ...

    @property
    def timings(self) -> BinaryTimings: ...

    @property
    def log(self) -> AttemptLog: ...

    @property
    def cases(self) -> Sequence[CaseName]: ...

    @property
    def shares_process(self) -> bool:
        """Return whether the project runs these cases together in one process."""

    def expected(self, cases: Sequence[CaseName]) -> float:
        """Estimate the seconds of one process with these cases."""

    async def observe(
        self, cases: Sequence[CaseName], lease: TestProcessLease, max_wait: float
    ) -> RerunResult:
        """Run these cases in one process, and record nothing."""


@dataclass(frozen=True, eq=False)
class RerunStep:
    """One process of an experiment."""

    test: RerunnableTest
    cases: Sequence[CaseName]

    @cached_property
    def seconds(self) -> float:
        return self.test.expected(self.cases)

    @property
    def name(self) -> str:
        only = self.cases[0] if len(self.cases) == 1 else None
        return " ".join(filter(None, [self.test.program.binary.name, only]))


@dataclass(frozen=True, eq=False)
class ConcurrentProcess:
    """A process that ran at the same time as the one that failed."""

    step: RerunStep
    execution: TestProcessRecord
    offset: float
    """The neighbour started so many seconds after the process that failed."""
    is_stand_in: bool = False
    """If true, the real neighbour belonged to another cell or run, whose files must not be used."""


@dataclass(frozen=True)
class CaseUnderRecheck:
    """A failed case that is being rechecked. The case None stands for the process itself."""

    test: RerunnableTest
    case: CaseName

    @property
    def state(self) -> FailedCaseState:
        return self.test.log[self.case]

    @property
    def origin(self) -> TestProcessRecord:
        """Return the process in which the case first failed."""
        return self.test.log.origins[self.case]


def seconds_of(steps: Sequence[RerunStep]) -> float:
    """Return the expected seconds of these steps, one after another."""
    return sum(step.seconds for step in steps)
