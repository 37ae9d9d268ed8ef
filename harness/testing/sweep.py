"""Runs every case of a subject once, and resumes after whatever ends a process."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Set
from dataclasses import replace

from harness.model.errors import Stopped
from harness.model.results import Attempt, Way
from harness.system.turns import together
from harness.testing.binary import Case
from harness.testing.follow_up import FollowUp
from harness.testing.intake import Intake
from harness.testing.lease import Lease
from harness.testing.leasing import take_lease
from harness.testing.pace import Pace
from harness.testing.pool import Limits, Pool
from harness.testing.recheck.recheck import FailureRecheck
from harness.testing.subject import Subject
from harness.testing.verdicts.attempts import AttemptLog
from harness.testing.witness import Batch

_RECONSIDER_SECONDS = 0.25
_LISTING = "listing"


class Sweep:
    def __init__(
        self,
        subject: Subject,
        log: AttemptLog,
        recheck: FailureRecheck,
        done: Set[Case] = frozenset(),
    ) -> None:
        """The cases that are `done` run again only if the others cannot do without them."""
        program, is_split = subject.program, subject.is_split
        cases = [case for case in subject.cases if case not in done] if done else subject.cases
        cases = subject.cases if cases and not (is_split or subject.by_case) else cases
        has_all = len(cases) == len(subject.cases)
        self._subject = subject
        self._stage = program.stage
        self._log = log
        self._follow_up = FollowUp(subject, log, recheck)
        self._pace = Pace(subject.memory)
        shared = bool(program.gpus) and (program.rule.processes_per_gpu or 1) > 1
        single = subject.is_sequential or subject.framework.spreads_itself
        limits = Limits(
            width=1 if single else program.width,
            names=subject.framework.most_names,
            cores=self._stage.turns.jobs,
            unfiltered=has_all and (subject.complete or not is_split),
            can_shard=has_all and subject.framework.can_shard and subject.complete,
            shared_gpus=len(self._stage.devices or ()) if shared and is_split else 0,
            hasty=self._stage.policy.fail_fast,
            one_by_one=subject.by_case and not is_split,
        )
        # Known victims of a conflict get a process of their own, or else each process keeps apart.
        victims = self._stage.conflicts.victims(program.binary.name)
        affected = [case for case in cases if case in victims] if victims else []
        can_single_out = is_split or limits.width > 1
        self._loners = affected if can_single_out else []
        self._affected = [] if can_single_out else affected
        cases = [case for case in cases if case not in victims] if self._loners else cases
        self._pool = Pool(cases, self._pace, self._stage.load, limits)
        self._listed = asyncio.Event()
        self._vanished: set[str] = set()
        self._intake = Intake(subject, self._pool, self._follow_up)

    async def run(self, listing: Awaitable[Callable[[], None]] | None = None) -> None:
        """With `listing`, the cases are only remembered, and their results wait for it.

        It gives a function that corrects the subject.
        """
        try:
            if listing:
                self._pool.occupy((self, _LISTING), 0.0)
                await together([self._amend(listing), self._run_batches()])
            self._listed.set()
            while True:
                await self._run_batches()
                while self._loners and not self._is_halted():
                    batch = Batch([self._loners.pop(0)])
                    seconds = self._subject.expected(batch.cases)
                    lease = await take_lease(self._subject.program, seconds, cases=batch.cases)
                    await self._run_batch(batch, lease)
                self._pace.commit()
                await self._follow_up.settle(is_last=not (self._pool or self._loners))
                self._log.close()
                if not (self._pool or self._loners):
                    return
        finally:
            self._pool.drain()
            self._follow_up.give_up()
            self._log.close()

    async def _amend(self, listing: Awaitable[Callable[[], None]]) -> None:
        remembered = set(self._subject.cases)
        self._vanished = remembered
        try:
            (await listing)()
            self._vanished = remembered.difference(self._subject.cases)
            self._pool.add([case for case in self._subject.cases if case not in remembered])
        finally:
            self._pool.drop(self._vanished)
            self._pool.vacate((self, _LISTING))
            self._listed.set()

    def _is_halted(self) -> bool:
        """Under --fail-fast, a failure is confirmed before anything more is started."""
        return self._stage.policy.fail_fast and self._follow_up.has_work()

    async def _run_batches(self) -> None:
        pool, program = self._pool, self._subject.program
        running: set[asyncio.Task[None]] = set()

        def may_start() -> bool:
            busy = sum(not task.done() for task in running)
            return (
                bool(pool) and busy < pool.limits.width and not (pool.pause() or self._is_halted())
            )

        try:
            while True:
                if may_start():
                    lease = await take_lease(
                        program, pool.urgency(), workers=self._workers(), cases=self._affected
                    )
                    if may_start():
                        running.add(asyncio.create_task(self._run_taken(pool.take(), lease)))
                    else:
                        lease.release()
                elif pool and pool.pause() and not running:
                    await asyncio.sleep(pool.pause())
                elif running:
                    timeout = pool.pause() or (_RECONSIDER_SECONDS if pool else None)
                    await asyncio.wait(running, timeout=timeout, return_when="FIRST_COMPLETED")
                else:
                    return
                for task in [task for task in running if task.done()]:
                    running.remove(task)
                    task.result()
        finally:
            await together(running)

    def _workers(self) -> int:
        subject = self._subject
        if not subject.framework.spreads_itself or not subject.is_split:
            return 0
        return min(subject.program.width, len(self._pool))

    async def _run_taken(self, batch: Batch, lease: Lease) -> None:
        try:
            await self._run_batch(batch, lease)
        finally:
            self._pool.vacate(id(batch))

    async def _run_batch(self, batch: Batch, lease: Lease) -> None:
        loop = asyncio.get_running_loop()
        shown: list[Case] = []

        def progress(passes: Mapping[str, Attempt]) -> None:
            loop.call_soon_threadsafe(self._show, batch, passes, shown)

        batch = self._subject.selecting(batch)
        way = self._subject.way(batch.cases, lease.workers) if self._listed.is_set() else Way.BATCH
        only_one = self._pool.limits.width == 1
        trace = await self._subject.run(batch, lease, progress=progress)
        self._pace.record(trace)
        if trace.garbled or (not trace.ending.abandoned and (trace.problem or trace.complaint)):
            self._log.retract(shown)
        await self._listed.wait()
        asked = [case for case in dict.fromkeys(batch.cases) if case not in self._vanished]
        self._intake.take(replace(batch, cases=asked), trace, way, only_one=only_one)
        if trace.ending.abandoned:
            raise Stopped

    def _show(self, batch: Batch, passes: Mapping[str, Attempt], shown: list[Case]) -> None:
        if self._listed.is_set() and not self._subject.program.is_mpi:
            asked = (passes.keys() & batch.cases) - self._vanished
            shown += self._log.preview({case: passes[case] for case in asked})
