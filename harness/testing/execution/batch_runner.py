"""Runs every case of a group once, in batches, and continues after a process dies."""

import asyncio
from collections.abc import Awaitable, Mapping, Set
from dataclasses import replace

from harness.model.errors import RunStopped
from harness.model.results import CaseAttempt, CaseRunMode
from harness.scheduler.resources import await_all
from harness.testing.batching.case_queue import BatchLimits, CaseQueue
from harness.testing.batching.timing import CaseCostModel
from harness.testing.binary import CaseName
from harness.testing.execution.batch_results import BatchResultInterpreter
from harness.testing.execution.case_group import CaseGroup
from harness.testing.execution.follow_up import FailedCaseHandler
from harness.testing.execution.gpu_sharing import GroupGpuSharing
from harness.testing.process.monitor import CaseBatch
from harness.testing.recheck.failure_recheck import FailureRecheck
from harness.testing.scheduling.leasing import TestProcessLease, take_lease
from harness.testing.verdicts.attempts import AttemptLog

_RECONSIDER_SECONDS = 0.25
_LISTING = "listing"


class BatchRunner:
    """The loop that starts processes for batches of a binary's cases until all have a result."""

    def __init__(
        self, group: CaseGroup, log: AttemptLog, recheck: FailureRecheck, done: Set[CaseName]
    ) -> None:
        """Queue the cases. Those that are `done` run again only if the others need them."""
        program, is_split = group.program, group.is_split
        cases = [case for case in group.cases if case not in done] if done else group.cases
        cases = group.cases if cases and not (is_split or group.by_case) else cases
        self._group = group
        self._context = program.context
        self._log = log
        self._follow_up = FailedCaseHandler(group, log, recheck)
        self._costs = CaseCostModel(group.timings)
        width = 1 if group.is_sequential or group.framework.is_parallel else program.width
        # A case with a known conflict gets its own process. Failing that, every batch is isolated.
        victims = self._context.conflicts.victims(program.binary.name)
        affected = [case for case in cases if case in victims] if victims else []
        can_single_out = is_split or width > 1
        self._isolated = affected if can_single_out else []
        self._affected = [] if can_single_out else affected
        cases = [case for case in cases if case not in victims] if self._isolated else cases
        self._sharing = GroupGpuSharing(group, log)
        cases = self._sharing.set_aside(cases)
        first = cases[: self._sharing.cases_to_measure()]
        cases = cases[len(first) :]
        has_all = len(cases) == len(group.cases)
        shared = bool(program.gpus) and program.processes_per_gpu != 1
        limits = BatchLimits(
            width=width,
            names=group.framework.max_names,
            cores=self._context.scheduler.jobs,
            unfiltered=has_all and (group.complete or not is_split),
            can_shard=has_all and group.framework.can_shard and group.complete,
            shared_gpus=len(program.needs.devices) if shared and is_split else 0,
            fail_fast=self._context.policy.fail_fast,
            one_by_one=group.by_case and not is_split,
        )
        workload = self._context.workload
        self._queue = CaseQueue(cases, self._costs, workload, limits, self._sharing.fitting)
        self._queue.again(first)
        self._listed = asyncio.Event()
        self._vanished: set[str] = set()
        self._interpreter = BatchResultInterpreter(group, self._queue, self._follow_up)

    async def run(self, listing: Awaitable[None] | None = None) -> None:
        """Run batches, and follow up their failures, until no case is left.

        With `listing`, the cases come from an earlier run, and their results wait for the listing.
        The listing corrects the group's cases.
        """
        try:
            if listing:
                self._queue.occupy((self, _LISTING), 0.0)
                await await_all([self._amend(listing), self._run_batches()])
            self._listed.set()
            while True:
                await self._run_batches()
                while self._isolated and not self._is_halted():
                    batch = CaseBatch([self._isolated.pop(0)])
                    seconds = self._group.expected(batch.cases)
                    lease = await take_lease(self._group.program, seconds, cases=batch.cases)
                    await self._run_batch(batch, lease, only_one=self._queue.limits.width == 1)
                self._costs.commit()
                if not self._queue:
                    await self._follow_up.repeat_from_restored_files()
                    self._sharing.queue_for_own_gpu(self._queue)
                    if self._queue and not self._is_halted():
                        continue
                await self._follow_up.settle(is_last=not (self._queue or self._isolated))
                self._log.close()
                if not self._queue:
                    self._sharing.queue_for_own_gpu(self._queue)
                if not (self._queue or self._isolated):
                    return
        finally:
            self._queue.drain()
            self._follow_up.give_up()
            self._log.close()

    async def _amend(self, listing: Awaitable[None]) -> None:
        """Wait for the listing, then queue the new cases and drop those that are gone."""
        remembered = set(self._group.cases)
        self._vanished = remembered
        try:
            await listing
            self._vanished = remembered.difference(self._group.cases)
            new = [case for case in self._group.cases if case not in remembered]
            self._queue.add(self._sharing.set_aside(new))
        finally:
            self._queue.drop(self._vanished)
            self._queue.vacate((self, _LISTING))
            self._listed.set()

    def _is_halted(self) -> bool:
        """Return whether --fail-fast has a failure to confirm before anything more starts."""
        return self._context.policy.fail_fast and self._follow_up.has_work()

    async def _run_batches(self) -> None:
        queue, program = self._queue, self._group.program
        running: set[asyncio.Task[None]] = set()

        def may_start() -> bool:
            has_room = sum(not task.done() for task in running) < queue.limits.width
            return bool(queue) and has_room and not (queue.pause() or self._is_halted())

        try:
            while True:
                if may_start():
                    lease = await take_lease(
                        program,
                        queue.urgency(),
                        workers=min(program.width, len(queue)) if self._group.has_workers else 0,
                        cases=self._affected,
                        may_share_gpu=self._sharing.is_allowed,
                    )
                    if may_start():
                        # By the time the task starts, a running batch may have narrowed the queue.
                        only_one = queue.limits.width == 1
                        batch = self._run_taken(queue.take(), lease, only_one)
                        running.add(asyncio.create_task(batch))
                    else:
                        lease.release()
                elif queue and queue.pause() and not running:
                    await asyncio.sleep(queue.pause())
                elif running:
                    timeout = queue.pause() or (_RECONSIDER_SECONDS if queue else None)
                    await asyncio.wait(running, timeout=timeout, return_when="FIRST_COMPLETED")
                else:
                    return
                for task in [task for task in running if task.done()]:
                    running.remove(task)
                    task.result()
        finally:
            await await_all(running)

    async def _run_taken(self, batch: CaseBatch, lease: TestProcessLease, only_one: bool) -> None:
        try:
            await self._run_batch(batch, lease, only_one)
        finally:
            self._queue.vacate(id(batch))

    async def _run_batch(self, batch: CaseBatch, lease: TestProcessLease, only_one: bool) -> None:
        loop = asyncio.get_running_loop()
        shown: list[CaseName] = []

        def show(passes: Mapping[str, CaseAttempt]) -> None:
            if self._listed.is_set() and not self._group.program.is_mpi:
                asked = (passes.keys() & batch.cases) - self._vanished
                shown.extend(self._log.preview({case: passes[case] for case in asked}))

        def progress(passes: Mapping[str, CaseAttempt]) -> None:
            loop.call_soon_threadsafe(show, passes)

        batch = self._group.selecting(batch)
        was_listed = self._listed.is_set()
        trace = await self._group.run(batch, lease, progress=progress)
        trace.way = trace.way if was_listed else CaseRunMode.BATCH
        self._costs.record(trace)
        self._sharing.learn(trace)
        if trace.garbled or (trace.failure_outside_cases and not trace.ending.abandoned):
            self._log.retract(shown)
        await self._listed.wait()
        asked = [case for case in dict.fromkeys(batch.cases) if case not in self._vanished]
        self._interpreter.take(replace(batch, cases=asked), trace, only_one=only_one)
        if trace.ending.abandoned:
            raise RunStopped
