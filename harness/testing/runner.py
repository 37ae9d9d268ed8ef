"""Gives every case of a cell one verdict, running as much side by side as CTest's order allows."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from harness.model.events import CasesFinished, CasesListed, Emit
from harness.model.results import CaseResult, first_few
from harness.record.case_results import CaseResults, Progress
from harness.system.turns import together
from harness.testing import ctest, resuming
from harness.testing.binary import Binary, Case
from harness.testing.job import Job
from harness.testing.memory import Memory
from harness.testing.program import Program
from harness.testing.recheck.recheck import FailureRecheck
from harness.testing.selection import Selection
from harness.testing.stage import Stage
from harness.testing.subject import Subject
from harness.testing.verdicts.rerun_budget import RerunBudget

_RESULTS_A_LINE = 10_000
_FOUND = "found by an earlier run to fail in parallel"


@dataclass(kw_only=True)
class Runner:
    """Runs the binaries of one cell, and emits their results."""

    stage: Stage
    selection: Selection
    memories: Mapping[str, Memory]
    recheck: FailureRecheck
    emit: Emit
    on_red: Callable[[], None]
    earlier: Mapping[str, Progress]
    """By binary, what it had shown before the run was resumed. Every name has an entry."""
    results: CaseResults = field(default_factory=CaseResults)
    """All that the journal says of the cell's cases."""
    subjects: list[Subject] = field(default_factory=list)
    """The groups of cases that have run."""
    has_red: bool = False
    """A failure has become final in this run."""

    def __post_init__(self) -> None:
        for progress in self.earlier.values():
            done = tuple(progress.final.values())
            self.results.apply(CasesFinished(cell=self.stage.cell, results=done))

    async def run(self, binaries: Sequence[Binary], *, list_only: bool = False) -> None:
        before = ctest.prerequisites(binaries)
        jobs = self._jobs(before)
        if self.selection.is_narrow:
            jobs = await self._selected(jobs)
        if any(progress.final or progress.owed for progress in self.earlier.values()):
            self._resume(jobs)
        # Each is owed a verdict from now on, even if the run ends before it is listed.
        for binary, job in ((each, jobs[each]) for each in binaries if each in jobs):
            if binary.cases:
                await job.announce()
            elif not job.is_done:
                self.announce(binary.name, [None])
        if list_only:
            await together(job.announce() for job in jobs.values())
            return
        await self._list_first([job for binary, job in jobs.items() if not before[binary]])
        tasks: dict[Binary, asyncio.Task[None]] = {}
        cleaned = {name for binary in jobs for name in binary.listed("FIXTURES_CLEANUP")}
        in_order = self._ordering(list(jobs))

        async def in_turn(binary: Binary) -> None:
            earlier = [other for other in before[binary] if other in jobs]
            if awaited := [*earlier, *in_order[binary]]:
                await together(tasks[other] for other in awaited)
            if earlier:
                jobs[binary].forget_listing()
            required = set(binary.listed("FIXTURES_REQUIRED"))
            set_ups = (
                jobs[o] for o in earlier if not required.isdisjoint(o.listed("FIXTURES_SETUP"))
            )
            async with AsyncExitStack() as held:
                if (fixtures := binary.listed("FIXTURES_SETUP")) and not jobs[binary].is_done:
                    guard, has_cleanup = self.stage.fixtures, not cleaned.isdisjoint(fixtures)
                    await held.enter_async_context(guard.setting_up(has_cleanup=has_cleanup))
                await jobs[binary].run(next((j.setback for j in set_ups if j.setback), None))

        tasks |= {binary: asyncio.create_task(in_turn(binary)) for binary in jobs}
        await together(tasks.values())
        self.subjects = [subject for job in jobs.values() for subject in job.subjects]

    async def _list_first(self, jobs: Sequence[Job]) -> None:
        """List what runs as registered, and undo what that wrote: CTest never runs a listing."""
        if listed := [job for job in jobs if job.lists_first]:
            await together(job.names() for job in listed)
            await asyncio.to_thread(self.stage.files.restore)

    def _ordering(self, binaries: Sequence[Binary]) -> dict[Binary, list[Binary]]:
        """Return what each binary waits for so as to keep CTest's order, where that is kept."""
        waits: dict[Binary, list[Binary]] = {}
        barrier: list[Binary] = []
        since: list[Binary] = []
        holders: dict[str | None, Binary] = {}
        for binary in binaries:
            if self.stage.turns.jobs == 1 or self.stage.conflicts.runs_in_order(binary.name):
                waits[binary], barrier, since = [*barrier, *since], [binary], []
            else:
                # Tests that cannot run side by side gain nothing from another order.
                locks: list[str | None] = [*binary.listed("RESOURCE_LOCK")]
                locks += [None] if binary.properties.get("RUN_SERIAL") else []
                waits[binary] = [*barrier, *(holders[lock] for lock in locks if lock in holders)]
                holders |= dict.fromkeys(locks, binary)
                since.append(binary)
        return waits

    def _resume(self, jobs: Mapping[Binary, Job]) -> None:
        for name in resuming.unusable(self.earlier, jobs):
            self.forget(name)
        left = [binary for binary, job in jobs.items() if not job.is_done]
        # The files that a test had left are gone, and one that is left might have met them.
        writers = [binary for binary in jobs if left and self.earlier[binary.name].left_files]
        for binary in {*writers, *resuming.needed_again([*left, *writers], list(jobs))}:
            jobs[binary].is_needed = True

    def _jobs(self, before: Mapping[Binary, Sequence[Binary]]) -> dict[Binary, Job]:
        awaited = {other for others in before.values() for other in others}
        order, conflicts, jobs = ctest.serial_order(before), self.stage.conflicts, {}
        numbers = {binary: number for number, binary in enumerate(order)}
        ordered = [n for n, binary in enumerate(order) if conflicts.runs_in_order(binary.name)]
        for number, binary in enumerate(order):
            rules = self.stage.rules(binary.name)
            program = Program(
                stage=self.stage,
                binary=binary,
                rules=rules,
                rule=rules.common,
                number=number,
                budget=RerunBudget(self.stage.policy.confirm_budget),
                prerequisites=tuple(numbers[other] for other in before[binary]),
                awaited=binary in awaited,
                precedes_ordered=bool(ordered) and number <= ordered[-1],
            )
            memory, earlier = self.memories[binary.name], self.earlier[binary.name]
            jobs[binary] = Job(program, memory, earlier, self, self.recheck)
        if kept := [b.name for b in order if conflicts.victims(b.name)]:
            self.stage.note(
                f"{first_few(kept)}: {_FOUND}, and kept apart from what it conflicts with"
            )
        if kept := [order[number].name for number in ordered]:
            self.stage.note(f"{first_few(kept)}: {_FOUND}, and run in CTest's order")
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
        self._record(CasesListed(cell=self.stage.cell, binary=binary, cases=tuple(cases)))

    def forget(self, binary: str) -> None:
        self.earlier[binary].final.clear()
        self.earlier[binary].owed.clear()
        self._record(CasesListed(cell=self.stage.cell, binary=binary, cases=(), afresh=True))

    def preview(self, results: Sequence[CaseResult]) -> None:
        results = [r for r in self._admitted(results) if r.case not in self.earlier[r.binary].final]
        self._tell(results, provisional=True)

    def report(self, results: Sequence[CaseResult]) -> None:
        if not (results := self._admitted(results)):
            return
        for result in results:
            self.earlier[result.binary].final.pop(result.case, None)
        self._tell(results, provisional=self.stage.stop.is_set())
        if any(result.is_red for result in results):
            self.has_red = True
            self.on_red()

    def _tell(self, results: Sequence[CaseResult], *, provisional: bool) -> None:
        """In parts, since a line of the journal is held several times over as it is written."""
        for start in range(0, len(results), _RESULTS_A_LINE):
            part = tuple(results[start : start + _RESULTS_A_LINE])
            self._record(CasesFinished(cell=self.stage.cell, results=part, provisional=provisional))

    def _record(self, event: CasesListed | CasesFinished) -> None:
        self.results.apply(event)
        self.emit(event)

    def _admitted(self, results: Sequence[CaseResult]) -> list[CaseResult]:
        """Never overwrite a recorded failure.

        Several groups of a binary's cases may each have a result for the whole binary, and a
        resumed run may have to repeat a case.
        """
        recorded = (self.results.final(result.binary, result.case) for result in results)
        return [new for new, old in zip(results, recorded, strict=True) if not (old and old.is_red)]
