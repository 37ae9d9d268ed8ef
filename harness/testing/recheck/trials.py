"""Runs the processes of one experiment, from restored files."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from harness.model.results import FAILING, CaseAttempt
from harness.scheduler.resources import await_all
from harness.system.orphans import ProcessTag
from harness.testing.files.snapshot import FileSnapshot
from harness.testing.recheck.steps import (
    CaseUnderRecheck,
    ConcurrentProcess,
    RerunResult,
    RerunStep,
)
from harness.testing.scheduling.lease import TestProcessLease
from harness.testing.scheduling.leasing import TestIsolation, take_lease
from harness.testing.scheduling.timeline import TestProcessRecord

# Two processes that began almost together have to begin in the same order again.
_CLEAR_LEAD_SECONDS = 0.03


@dataclass
class RecheckTrialResult:
    """The results of the processes of one recheck experiment."""

    observed: list[tuple[RerunStep, RerunResult]] = field(default_factory=list)
    seconds: float = 0.0
    is_complete: bool = True
    """This is false if time ran out before the last step."""

    def attempt_at(self, suspect: CaseUnderRecheck) -> CaseAttempt | None:
        """Return the suspect's worst attempt. For a binary, each of its processes is an attempt."""
        own = (seen for step, seen in self.observed if step.test is suspect.test)
        found = [seen.attempts[suspect.case] for seen in own if suspect.case in seen.attempts]
        return min(found, key=lambda attempt: attempt.verdict not in FAILING, default=None)


class RecheckTrialRunner:
    """The runner of recheck experiments, which is used only while the cell's own tests are idle."""

    def __init__(self, files: FileSnapshot) -> None:
        self.files = files

    async def in_order(
        self, steps: Sequence[RerunStep], isolation: TestIsolation, max_wait: float
    ) -> RecheckTrialResult:
        """Run the steps as serial CTest would: one after another, with one temporary directory."""
        async with self._fresh(steps) as mark:
            return await _one_by_one(steps, mark, isolation, max_wait, shares_temporary=True)

    async def beside(
        self,
        before: Sequence[RerunStep],
        step: RerunStep,
        origin: TestProcessRecord,
        neighbours: Sequence[ConcurrentProcess],
        *,
        shift: float,
        repeats: bool,
        max_wait: float,
    ) -> RecheckTrialResult:
        """Run `step` as in `origin`: after the steps `before` it, and beside its neighbours.

        `shift` delays it by that part of its own or a neighbour's time, whichever is shorter.
        With `repeats`, each neighbour starts again and again until the step has ended.
        """
        async with self._fresh([*before, step, *(each.step for each in neighbours)]) as mark:
            earlier = await _one_by_one(before, mark, TestIsolation.PROJECT, max_wait)
            offsets = [_offset(each, step, shift) for each in neighbours]
            first, max_wait = min([0.0, *offsets]), max_wait - earlier.seconds
            # All of them share one lease, so that none has to wait for the core of another.
            program = step.test.program
            quiet = await take_lease(program, step.seconds, TestIsolation.PROJECT, experiment=mark)
            began = asyncio.get_running_loop().time()
            try:
                own = asyncio.create_task(_later(-first, step, origin, mark, max_wait))

                async def neighbour(each: ConcurrentProcess, delay: float) -> RerunResult:
                    seen = await _later(delay, each.step, each.execution, mark, max_wait)
                    while repeats and not own.done():
                        seen = await _later(0, each.step, each.execution, mark, max_wait)
                    return seen

                delays = (0 if repeats else offset - first for offset in offsets)
                await await_all([own, *map(neighbour, neighbours, delays)])
            finally:
                quiet.release()
            seconds = earlier.seconds + asyncio.get_running_loop().time() - began
            return RecheckTrialResult([(step, own.result())], seconds)

    @asynccontextmanager
    async def _fresh(self, steps: Sequence[RerunStep]) -> AsyncIterator[ProcessTag]:
        """Restore the files first, and at the end kill any server that a step has left."""
        await asyncio.to_thread(self.files.restore)
        may_linger = any(step.test.program.may_linger for step in steps)
        mark = ProcessTag() if may_linger else steps[0].test.program.context.mark
        try:
            yield mark
        finally:
            if may_linger:
                await asyncio.to_thread(mark.kill_all)


async def _one_by_one(
    steps: Sequence[RerunStep],
    mark: ProcessTag,
    isolation: TestIsolation,
    max_wait: float,
    *,
    shares_temporary: bool = False,
) -> RecheckTrialResult:
    trial = RecheckTrialResult()
    for step in steps:
        if trial.seconds >= max_wait:
            break
        lease = await take_lease(step.test.program, step.seconds, isolation, experiment=mark)
        lease.shares_temporary = shares_temporary
        seen = await step.test.observe(step.cases, lease, max_wait - trial.seconds)
        trial.observed.append((step, seen))
        trial.seconds += seen.execution.seconds
    trial.is_complete = trial.seconds < max_wait
    return trial


def _offset(neighbour: ConcurrentProcess, step: RerunStep, shift: float) -> float:
    shorter = min(step.seconds, neighbour.step.seconds)
    lead = max(abs(neighbour.offset), min(_CLEAR_LEAD_SECONDS, shorter / 5))
    return math.copysign(lead, neighbour.offset) - shift * shorter


async def _later(
    delay: float, step: RerunStep, was: TestProcessRecord, mark: ProcessTag, max_wait: float
) -> RerunResult:
    await asyncio.sleep(delay)
    lease = TestProcessLease(
        gpus=was.gpus, workers=was.workers, variables=was.variables, experiment=mark
    )
    return await step.test.observe(step.cases, lease, max_wait - delay)
