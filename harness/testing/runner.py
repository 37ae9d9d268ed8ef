"""Gives every case of a cell one verdict, running as much side by side as CTest's order allows."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from harness.model.events import CasesFinished, CasesListed, Emit
from harness.model.results import CaseResult, Cause, Verdict
from harness.system.turns import together
from harness.testing import ctest
from harness.testing.binary import Binary
from harness.testing.job import Job
from harness.testing.ledger import Case
from harness.testing.memory import Memory
from harness.testing.program import Program
from harness.testing.selection import Selection
from harness.testing.stage import Stage


@dataclass
class Tally:
    """What a cell's status follows from."""

    verdicts: Counter[Verdict] = field(default_factory=Counter)
    red: Counter[Verdict] = field(default_factory=Counter)
    stranded: Counter[str] = field(default_factory=Counter)
    """The cases that found no device, by their message."""


@dataclass(kw_only=True)
class Runner:
    cell: str
    stage: Stage
    selection: Selection
    memories: Mapping[str, Memory]
    emit: Emit
    on_red: Callable[[], None]
    tally: Tally = field(default_factory=Tally)
    _owning: dict[str, CaseResult] = field(default_factory=dict)

    async def run(self, binaries: Sequence[Binary], *, list_only: bool = False) -> None:
        before = ctest.prerequisites(binaries)
        jobs = self._jobs(before)
        if self.selection.is_narrow:
            jobs = await self._selected(jobs)
        # Each is owed a verdict from now on, even if the run ends before it is listed.
        for binary, job in jobs.items():
            if binary.cases:
                await job.announce()
            else:
                self.announce(binary.name, [None])
        if list_only:
            await together(job.announce() for job in jobs.values())
            return
        tasks: dict[Binary, asyncio.Task[None]] = {}

        async def in_turn(binary: Binary) -> None:
            earlier = [other for other in before[binary] if other in jobs]
            if earlier:
                await together(tasks[other] for other in earlier)
                jobs[binary].forget_listing()
            required = set(binary.listed("FIXTURES_REQUIRED"))
            set_ups = (
                jobs[o] for o in earlier if not required.isdisjoint(o.listed("FIXTURES_SETUP"))
            )
            await jobs[binary].run(next((job.setback for job in set_ups if job.setback), None))

        tasks |= {binary: asyncio.create_task(in_turn(binary)) for binary in jobs}
        await together(tasks.values())

    def _jobs(self, before: Mapping[Binary, Sequence[Binary]]) -> dict[Binary, Job]:
        awaited = {other for others in before.values() for other in others}
        jobs = {}
        for number, binary in enumerate(before):
            rules = self.stage.rules(binary.name)
            program = Program(
                stage=self.stage,
                binary=binary,
                rules=rules,
                rule=rules.common,
                number=number,
                related=binary in awaited or bool(before[binary]),
                awaited=binary in awaited,
            )
            jobs[binary] = Job(program, self.memories[binary.name], self)
        return jobs

    async def _selected(self, jobs: Mapping[Binary, Job]) -> dict[Binary, Job]:
        """What is asked for, and all of the tests and fixtures that it needs."""
        selection = self.selection
        admitted = [binary for binary in jobs if selection.admits(binary)]
        chosen = {binary for binary in admitted if selection.takes_all(binary)}
        undecided = [binary for binary in admitted if binary not in chosen]
        listings = await together(jobs[binary].names() for binary in undecided)
        partly = {
            binary
            for binary, names in zip(undecided, listings, strict=True)
            if (selection.among(binary, names) if names else selection.takes_unlisted(binary))
        }
        chosen |= ctest.with_needs(chosen | partly, list(jobs))
        for binary in partly - chosen:
            jobs[binary].choose = partial(selection.among, binary)
        return {binary: job for binary, job in jobs.items() if binary in chosen or binary in partly}

    def announce(self, binary: str, cases: Sequence[Case]) -> None:
        self.emit(CasesListed(cell=self.cell, binary=binary, cases=tuple(cases)))

    def preview(self, results: Sequence[CaseResult]) -> None:
        if results:
            self.emit(CasesFinished(cell=self.cell, results=tuple(results)))

    def report(self, results: Sequence[CaseResult]) -> None:
        results = [result for result in results if result.case or self._may_own(result)]
        self.preview(results)
        self.tally.verdicts.update(result.verdict for result in results)
        self.tally.stranded.update(r.message for r in results if r.cause is Cause.NO_DEVICE)
        if red := [result.verdict for result in results if result.is_red]:
            self.tally.red.update(red)
            self.on_red()

    def _may_own(self, result: CaseResult) -> bool:
        """Several groups of a binary's cases may speak of the whole. The first red word stands."""
        earlier = self._owning.get(result.binary)
        if earlier and earlier.is_red:
            return False
        self._owning[result.binary] = result
        return True
