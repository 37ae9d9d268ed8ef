"""Runs the processes of one experiment, from restored files."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from harness.model.results import FAILING, Attempt
from harness.system.strays import Mark
from harness.system.turns import together
from harness.testing.lease import Lease
from harness.testing.leasing import Apart, take_lease
from harness.testing.recheck.files import FileSnapshot
from harness.testing.recheck.steps import Neighbour, Observation, Step, Suspect
from harness.testing.timeline import Execution

# Two processes that began almost together have to begin in the same order again.
_CLEAR_LEAD_SECONDS = 0.03


@dataclass
class Trial:
    """What the processes of one experiment showed."""

    observed: list[tuple[Step, Observation]] = field(default_factory=list)
    seconds: float = 0.0
    is_complete: bool = True
    """False if time ran out first."""

    def attempt_at(self, suspect: Suspect) -> Attempt | None:
        """Return its worst attempt. For a binary, every one of its processes is an attempt."""
        own = (seen for step, seen in self.observed if step.test is suspect.test)
        found = [seen.attempts[suspect.case] for seen in own if suspect.case in seen.attempts]
        return min(found, key=lambda attempt: attempt.verdict not in FAILING, default=None)


class TrialRunner:
    """Runs experiments while none of the cell's own tests does."""

    def __init__(self, files: FileSnapshot) -> None:
        self.files = files

    async def in_order(self, steps: Sequence[Step], apart: Apart, patience: float) -> Trial:
        """Run the steps as serial CTest would: one after another, with one temporary folder."""
        async with self._fresh(steps) as mark:
            return await _one_by_one(steps, mark, apart, patience, shares_temporary=True)

    async def beside(
        self,
        before: Sequence[Step],
        step: Step,
        origin: Execution,
        neighbours: Sequence[Neighbour],
        *,
        shift: float,
        repeats: bool,
        patience: float,
    ) -> Trial:
        """Run `step` as in `origin`: after the steps `before` it, and beside its neighbours.

        `shift` delays it by that part of its own or a neighbour's time, whichever is shorter.
        With `repeats`, each neighbour starts again and again until the step has ended.
        """
        async with self._fresh([*before, step, *(each.step for each in neighbours)]) as mark:
            earlier = await _one_by_one(before, mark, Apart.PROJECT, patience)
            offsets = [_offset(each, step, shift) for each in neighbours]
            first, patience = min([0.0, *offsets]), patience - earlier.seconds
            # One lease for all of them, so that none has to wait for the core of another.
            quiet = await take_lease(
                step.test.program, step.seconds, Apart.PROJECT, experiment=mark
            )
            began = asyncio.get_running_loop().time()
            try:
                own = asyncio.create_task(_later(-first, step, origin, mark, patience))

                async def neighbour(each: Neighbour, delay: float) -> Observation:
                    seen = await _later(delay, each.step, each.execution, mark, patience)
                    while repeats and not own.done():
                        seen = await _later(0, each.step, each.execution, mark, patience)
                    return seen

                delays = (0 if repeats else offset - first for offset in offsets)
                await together([own, *map(neighbour, neighbours, delays)])
            finally:
                quiet.release()
            seconds = earlier.seconds + asyncio.get_running_loop().time() - began
            return Trial([(step, own.result())], seconds)

    @asynccontextmanager
    async def _fresh(self, steps: Sequence[Step]) -> AsyncIterator[Mark]:
        """Restore the files first, and at the end kill any server that a step has left."""
        await asyncio.to_thread(self.files.restore)
        may_linger = any(step.test.program.may_linger for step in steps)
        mark = Mark() if may_linger else steps[0].test.program.stage.mark
        try:
            yield mark
        finally:
            if may_linger:
                await asyncio.to_thread(mark.kill_all)


async def _one_by_one(
    steps: Sequence[Step],
    mark: Mark,
    apart: Apart,
    patience: float,
    *,
    shares_temporary: bool = False,
) -> Trial:
    trial = Trial()
    for step in steps:
        if trial.seconds >= patience:
            break
        lease = await take_lease(step.test.program, step.seconds, apart, experiment=mark)
        lease.shares_temporary = shares_temporary
        seen = await step.test.observe(step.cases, lease, patience - trial.seconds)
        trial.observed.append((step, seen))
        trial.seconds += seen.execution.seconds
    trial.is_complete = trial.seconds < patience
    return trial


def _offset(neighbour: Neighbour, step: Step, shift: float) -> float:
    shorter = min(step.seconds, neighbour.step.seconds)
    lead = max(abs(neighbour.offset), min(_CLEAR_LEAD_SECONDS, shorter / 5))
    return math.copysign(lead, neighbour.offset) - shift * shorter


async def _later(
    delay: float, step: Step, was: Execution, mark: Mark, patience: float
) -> Observation:
    await asyncio.sleep(delay)
    lease = Lease(gpus=was.gpus, workers=was.workers, variables=was.variables, experiment=mark)
    return await step.test.observe(step.cases, lease, patience - delay)
