"""Gives every case of a cell one verdict, running as much side by side as CTest's order allows."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from harness.model.events import CasesFinished, CasesListed, Emit
from harness.model.results import CaseResult, Cause, Verdict
from harness.record.state import Progress
from harness.system.turns import together
from harness.testing import ctest, resuming
from harness.testing.binary import Binary
from harness.testing.job import Job
from harness.testing.ledger import Case
from harness.testing.memory import Memory
from harness.testing.program import Program
from harness.testing.selection import Selection
from harness.testing.stage import Stage

_RESULTS_A_LINE = 10_000


@dataclass
class Tally:
    """What a cell's status follows from."""

    verdicts: Counter[Verdict] = field(default_factory=Counter)
    red: Counter[Verdict] = field(default_factory=Counter)
    stranded: Counter[str] = field(default_factory=Counter)
    """The cases that found no device, by their message."""
    cases: dict[str, list[str]] = field(default_factory=dict)
    """By binary, in order. One that this host could not even ask has no entry."""

    def add(self, results: Sequence[CaseResult]) -> None:
        self.verdicts.update(result.verdict for result in results)
        self.red.update(result.verdict for result in results if result.is_red)
        self.stranded.update(r.message for r in results if r.cause is Cause.NO_DEVICE)
        for result in results:
            if result.case:
                self.cases.setdefault(result.binary, []).append(result.case)
            elif result.cause is not Cause.NO_DEVICE:
                self.cases.setdefault(result.binary, [])


@dataclass(kw_only=True)
class Runner:
    cell: str
    stage: Stage
    selection: Selection
    memories: Mapping[str, Memory]
    emit: Emit
    on_red: Callable[[], None]
    earlier: Mapping[str, Progress]
    """By binary, what it had shown before the run was resumed. Every name has an entry."""
    tally: Tally = field(default_factory=Tally)
    _owning: dict[str, CaseResult] = field(default_factory=dict)

    async def run(self, binaries: Sequence[Binary], *, list_only: bool = False) -> None:
        before = ctest.prerequisites(binaries)
        jobs = self._jobs(before)
        if self.selection.is_narrow:
            jobs = await self._selected(jobs)
        if any(progress.final or progress.owed for progress in self.earlier.values()):
            self._resume(jobs)
        # Each is owed a verdict from now on, even if the run ends before it is listed.
        for binary, job in jobs.items():
            if binary.cases:
                await job.announce()
            elif not job.is_done:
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
        try:
            await together(tasks.values())
        finally:
            self.tally.add([r for each in self.earlier.values() for r in each.final.values()])

    def _resume(self, jobs: Mapping[Binary, Job]) -> None:
        for name in resuming.unusable(self.earlier, jobs):
            self.forget(name)
        left = [binary for binary, job in jobs.items() if not job.is_done]
        for binary in resuming.needed_again(left, list(jobs)):
            jobs[binary].is_needed = True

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
            jobs[binary] = Job(program, self.memories[binary.name], self.earlier[binary.name], self)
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

    def forget(self, binary: str) -> None:
        self.earlier[binary].final.clear()
        self.earlier[binary].owed.clear()
        self.emit(CasesListed(cell=self.cell, binary=binary, cases=(), afresh=True))

    def preview(self, results: Sequence[CaseResult]) -> None:
        results = [r for r in self._admitted(results) if r.case not in self.earlier[r.binary].final]
        self._tell(results, provisional=True)

    def report(self, results: Sequence[CaseResult]) -> None:
        if not (results := self._admitted(results)):
            return
        for result in results:
            self.earlier[result.binary].final.pop(result.case, None)
            if not result.case:
                self._owning[result.binary] = result
        self._tell(results, provisional=self.stage.stop.is_set())
        self.tally.add(results)
        if any(result.is_red for result in results):
            self.on_red()

    def _tell(self, results: Sequence[CaseResult], *, provisional: bool) -> None:
        """In parts, since a line of the journal is held several times over as it is written."""
        for start in range(0, len(results), _RESULTS_A_LINE):
            part = tuple(results[start : start + _RESULTS_A_LINE])
            self.emit(CasesFinished(cell=self.cell, results=part, provisional=provisional))

    def _admitted(self, results: Sequence[CaseResult]) -> list[CaseResult]:
        """The first red word stands: several groups of a binary's cases may speak of the whole,
        and a resumed run may have to repeat a case."""

        def stands(binary: str, case: Case) -> bool:
            said = self.earlier[binary].final.get(case) or (not case and self._owning.get(binary))
            return bool(said and said.is_red)

        return [result for result in results if not stands(result.binary, result.case)]
