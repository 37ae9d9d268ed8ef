"""Describes the processes of a recheck experiment, and runs them from restored files."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from harness.model.results import FAILING, CaseAttempt
from harness.system.orphans import ProcessTag
from harness.testing.batching.timing_cache import BinaryTimings
from harness.testing.binary import CaseName
from harness.testing.files.snapshot import FileSnapshot
from harness.testing.program import RerunBudget, TestProgram
from harness.testing.scheduling.leasing import TestIsolation, TestProcessLease, take_lease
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

    program: TestProgram
    timings: BinaryTimings
    log: AttemptLog
    shares_process: bool
    """If true, the project runs these cases together in one process."""

    @property
    def cases(self) -> Sequence[CaseName]: ...

    def expected(self, cases: Sequence[CaseName]) -> float:
        """Estimate the seconds of one process with these cases."""

    async def observe(self, cases: Sequence[CaseName], lease: TestProcessLease) -> RerunResult:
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
class OverlappingTestProcess:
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

    @property
    def budget(self) -> RerunBudget:
        return self.test.program.budget

    def update(self, state: FailedCaseState) -> None:
        self.test.log[self.case] = state


def seconds_of(steps: Sequence[RerunStep]) -> float:
    """Return the expected seconds of these steps, one after another."""
    return sum(step.seconds for step in steps)


@dataclass
class RecheckTrial:
    """One experiment from restored files, with the results of its processes so far."""

    mark: ProcessTag
    max_wait: float
    observed: list[tuple[RerunStep, RerunResult]] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def seconds_left(self) -> float:
        return self.max_wait - self.seconds

    async def run(
        self, steps: Sequence[RerunStep], isolation: TestIsolation, *, shares_temporary: bool
    ) -> None:
        """Run the steps one after another, for as long as there is time."""
        for step in steps:
            if self.seconds_left <= 0:
                break
            program = step.test.program
            lease = await take_lease(program, step.seconds, isolation, experiment=self.mark)
            lease.max_wait, lease.shares_temporary = self.seconds_left, shares_temporary
            seen = await step.test.observe(step.cases, lease)
            self.observed.append((step, seen))
            self.seconds += seen.execution.seconds

    async def run_later(self, delay: float, step: RerunStep, was: TestProcessRecord) -> RerunResult:
        """Run the step after the delay, on the devices that it had before. Record nothing."""
        await asyncio.sleep(delay)
        lease = TestProcessLease(was.gpus, was.workers, was.variables, experiment=self.mark)
        lease.max_wait = self.seconds_left - delay
        return await step.test.observe(step.cases, lease)

    def attempt_at(self, suspect: CaseUnderRecheck) -> CaseAttempt | None:
        """Return the suspect's worst attempt. For a binary, each of its processes is an attempt."""
        own = (seen for step, seen in self.observed if step.test is suspect.test)
        found = [seen.attempts[suspect.case] for seen in own if suspect.case in seen.attempts]
        return min(found, key=lambda attempt: attempt.verdict not in FAILING, default=None)


@asynccontextmanager
async def fresh_trial(
    files: FileSnapshot, steps: Sequence[RerunStep], max_wait: float
) -> AsyncIterator[RecheckTrial]:
    """Restore the files, and yield a trial for the steps. Then kill any server that they left."""
    await asyncio.to_thread(files.restore)
    may_linger = any(step.test.program.may_linger for step in steps)
    mark = ProcessTag() if may_linger else steps[0].test.program.context.mark
    try:
        yield RecheckTrial(mark, max_wait)
    finally:
        if may_linger:
            await asyncio.to_thread(mark.kill_all)


async def run_in_order(
    files: FileSnapshot, steps: Sequence[RerunStep], isolation: TestIsolation, max_wait: float
) -> RecheckTrial:
    """Run the steps as serial CTest would: one after another, with one temporary directory."""
    async with fresh_trial(files, steps, max_wait) as trial:
        await trial.run(steps, isolation, shares_temporary=True)
    return trial
