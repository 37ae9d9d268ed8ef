"""Runs every case of a subject once, in batches, and resumes after whatever ends a process."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from harness.model.errors import Stopped
from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.system.turns import Turn, together
from harness.testing.confirm import Confirmation
from harness.testing.ledger import Ledger, Report
from harness.testing.memory import Lesson
from harness.testing.pace import Pace
from harness.testing.pool import Limits, Pool
from harness.testing.program import Apart
from harness.testing.subject import Subject
from harness.testing.trace import Trace, ended_badly
from harness.testing.witness import Batch

_RECONSIDER_SECONDS = 0.25
_LISTING = "listing"


class Sweep:
    def __init__(self, subject: Subject, ledger: Ledger, preview: Report | None) -> None:
        program = subject.program
        self._subject = subject
        self._stage = program.stage
        self._ledger = ledger
        self._preview = preview
        self._confirmation = Confirmation(subject, ledger)
        self._pace = Pace(subject.memory)
        loners = set(subject.memory.loners if program.rule.split is None else ())
        loners = set(subject.cases) if subject.by_case and subject.is_unsplit else loners
        self._loners = [case for case in subject.cases if case in loners]
        shared = bool(program.gpus) and (program.rule.processes_per_gpu or 1) > 1
        single = subject.is_unsplit or subject.framework.spreads_itself
        limits = Limits(
            width=1 if single else program.width,
            names=subject.framework.most_names,
            cores=self._stage.turns.jobs,
            unfiltered=subject.complete or subject.is_unsplit,
            can_shard=subject.framework.can_shard and subject.complete,
            shared_gpus=len(self._stage.devices or ()) if shared else 0,
            hasty=self._stage.policy.fail_fast,
        )
        cases = [case for case in subject.cases if case not in loners] if loners else subject.cases
        self._pool = Pool(cases, self._pace, self._stage.load, limits)
        self._listed = asyncio.Event()
        self._vanished: set[str] = set()
        self._unsure: dict[str, Attempt] = {}
        self._false_start: Attempt | None = None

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
                    turn = await self._subject.program.turn(self._pace.startup, Apart.BINARY)
                    await self._run_batch(Batch([self._loners.pop(0)]), turn, 0)
                self._pace.commit()
                await self._confirmation.settle()
                self._ledger.close()
                if not (self._pool or self._loners):
                    return
        finally:
            self._pool.drain()
            self._confirmation.give_up()
            self._ledger.close()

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
        return self._stage.policy.fail_fast and self._confirmation.has_work()

    async def _run_batches(self) -> None:
        pool, program = self._pool, self._subject.program
        running: set[asyncio.Task[None]] = set()

        def may_start() -> bool:
            busy = sum(not task.done() for task in running)
            return bool(pool) and busy < pool.width() and not self._is_halted()

        try:
            while True:
                if may_start():
                    workers = self._workers()
                    turn = await program.turn(pool.urgency(), workers=workers)
                    if may_start():
                        batch = pool.take()
                        running.add(asyncio.create_task(self._run_taken(batch, turn, workers)))
                    else:
                        turn.release()
                elif running:
                    timeout = _RECONSIDER_SECONDS if pool else None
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
        if not subject.framework.spreads_itself or subject.is_unsplit:
            return 0
        return min(subject.program.width, len(self._pool))

    async def _run_taken(self, batch: Batch, turn: Turn, workers: int) -> None:
        try:
            await self._run_batch(batch, turn, workers)
        finally:
            self._pool.vacate(id(batch))

    async def _run_batch(self, batch: Batch, turn: Turn, workers: int) -> None:
        loop = asyncio.get_running_loop()

        def progress(passes: Mapping[str, Attempt]) -> None:
            loop.call_soon_threadsafe(self._show, batch, passes)

        batch = self._subject.selecting(batch)
        way = self._subject.way(batch.cases, workers) if self._listed.is_set() else Way.BATCH
        only_one = self._pool.limits.width == 1
        trace = await self._subject.run(batch, turn, workers=workers, progress=progress)
        self._pace.record(trace)
        await self._listed.wait()
        asked = [case for case in dict.fromkeys(batch.cases) if case not in self._vanished]
        if self._subject.deaf:
            self._narrow(Lesson(None, "its main() ignores a filter"))
        if trace.ended or trace.finished or trace.garbled or trace.ending.abandoned:
            self._absorb(asked, trace, way, by_shard=bool(batch.shard))
            if only_one:
                self._forgive_false_start()
        elif asked:
            self._absorb_false_start(asked, trace, way, only_one=only_one)
        if trace.ending.abandoned:
            raise Stopped

    def _show(self, batch: Batch, passes: Mapping[str, Attempt]) -> None:
        if self._preview and self._listed.is_set() and not self._subject.program.is_mpi:
            asked = (passes.keys() & batch.cases) - self._vanished
            self._preview(self._ledger.preview({case: passes[case] for case in asked}))

    def _narrow(self, lesson: Lesson | None = None) -> None:
        self._pool.limits = replace(self._pool.limits, width=1)
        self._subject.memory.lesson = self._subject.memory.lesson or lesson

    def _absorb(self, asked: Sequence[str], trace: Trace, way: Way, *, by_shard: bool) -> None:
        """Each case gets a result, or goes back to the pool in a smaller batch than this one."""
        wanted = set(asked)
        results = {case: attempt for case, attempt in trace.ended.items() if case in wanted}
        if trace.ending.abandoned:
            sure = {c: a for c, a in results.items() if c not in trace.unsure and not trace.garbled}
            self._enter(sure, trace, way)
        elif trace.garbled and asked[1:]:
            self._pool.again(asked, parts=2)
        else:
            missing = [case for case in asked if case not in results]
            if asked[1:]:
                self._hold_back(results, trace, len(asked))
            if trace.finished and not by_shard:
                why = "the binary was asked for this case, and did not run it"
                results |= dict.fromkeys(missing, Attempt(verdict=Verdict.FAILED, message=why))
            elif self._subject.deaf and (asked[1:] or not by_shard) and self._can_shard():
                self._pool.again(missing, parts=len(missing) or 1)
            elif len(missing) < len(asked) or (by_shard and trace.finished and asked[1:]):
                self._pool.add(missing)
            elif missing[1:]:
                self._pool.again(missing, parts=2)
            else:
                results |= dict.fromkeys(missing, ended_badly(trace.outcome, "before the case"))
            self._enter(results, trace, way)

    def _can_shard(self) -> bool:
        return self._subject.framework.can_shard and bool(self._subject.listed)

    def _hold_back(self, results: dict[str, Attempt], trace: Trace, asked: int) -> None:
        """Takes out the results that this process cannot vouch for, and runs those cases again."""
        unsure = [case for case in results if case in trace.unsure] if trace.unsure else []
        for case in unsure:
            self._unsure.setdefault(case, results[case])
        again = set(unsure)
        if self._subject.program.gpus:
            # After a fault on the device, every later CUDA call of the process fails.
            odd = [c for c, attempt in results.items() if attempt.verdict is not Verdict.PASSED]
            odd = [case for case in odd if case not in trace.unstarted]
            first = next((n for n, c in enumerate(odd) if results[c].verdict in FAILING), len(odd))
            again.update(odd[first + 1 :])
            for case in odd[first + 1 :]:
                self._unsure.pop(case, None)
        if self._stage.checks_leaks and not (trace.finished or trace.problem):
            # Leaks are looked for at an exit that this process did not reach.
            again.update(c for c, attempt in results.items() if attempt.verdict is Verdict.PASSED)
        if held := [case for case in results if case in again]:
            self._pool.again(held, parts=2 if trace.finished or len(held) == asked else 1)
            for case in held:
                del results[case]

    def _absorb_false_start(
        self, asked: Sequence[str], trace: Trace, way: Way, *, only_one: bool
    ) -> None:
        """The process ended before its first case, and so would any other, but for its siblings."""
        if trace.outcome.ok and not trace.began:
            why = "the binary exited with 0 before it ran any case"
            skipped = Attempt(verdict=Verdict.SKIPPED, message=why, output=trace.outcome.output)
            self._ledger.add(((case, skipped) for case in asked), way)
            return
        death, trace.problem = trace.problem or ended_badly(trace.outcome), None
        if only_one:
            self._false_start = None
            cases = dict.fromkeys([*asked, *self._pool.drain()], death)
            self._enter(cases, trace, way)
        else:
            self._false_start = self._false_start or death
            self._pool.add(asked)
            self._narrow()

    def _forgive_false_start(self) -> None:
        if self._false_start and None not in self._ledger.entries:
            finding = "it starts only while no other process of it runs"
            self._ledger.accuse(None, self._false_start, Way.BATCH, doubt="")
            self._ledger.excuse(None, finding)
            self._narrow(Lesson(None, finding))
        self._false_start = None

    def _enter(self, results: dict[str, Attempt], trace: Trace, way: Way) -> None:
        for case in self._unsure.keys() & results.keys() if self._unsure else ():
            earlier = self._unsure.pop(case)
            if results[case].verdict is not Verdict.SKIPPED:
                self._ledger.add([(case, earlier)], Way.BATCH)
            if results[case].verdict is Verdict.PASSED:
                self._ledger.entries[case].finding = "passes on a second run"
        self._confirmation.enter(results, trace, way)
