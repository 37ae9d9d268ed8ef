"""Gives every case of a cell one verdict, running as much side by side as CTest's order allows."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial

from harness.model.events import CasesFinished, CasesListed
from harness.model.results import CaseResult, first_few
from harness.results import BinaryProgress, CellCaseResults
from harness.scheduler.resources import await_all
from harness.testing.batching.timing_cache import BinaryTimings
from harness.testing.binary import Binary, CaseName
from harness.testing.context import CellTestContext
from harness.testing.ctest import tests
from harness.testing.execution import resume
from harness.testing.execution.binary_runner import BinaryRunner
from harness.testing.execution.case_group import CaseGroup
from harness.testing.execution.listing import with_real_case_names
from harness.testing.gpus.demand import GpuDemand
from harness.testing.program import RerunBudget, TestProgram
from harness.testing.recheck.failure_recheck import FailureRecheck

_RESULTS_PER_EVENT = 10_000
_FOUND = "failed in parallel in an earlier run"


class CellTestRunner:
    """The runner of all binaries of one cell, which emits their results."""

    def __init__(self, context: CellTestContext, timings: Mapping[str, BinaryTimings]) -> None:
        self.context, self.timings, self.recheck = context, timings, FailureRecheck(context)
        self._cell, self.earlier = context.cell, defaultdict(BinaryProgress, context.earlier)
        self.results = CellCaseResults()
        """This holds all that the journal says of the cell's cases."""
        self.has_red = False
        """If true, a failure has become final in this run."""
        for progress in self.earlier.values():
            done = tuple(progress.final.values())
            self.results.apply(CasesFinished(cell=context.cell, results=done))

    async def run(self, binaries: Sequence[Binary]) -> list[CaseGroup]:
        """Run each selected binary once its prerequisites have ended. Return the groups run."""
        before = tests.prerequisites(binaries)
        runners = self._runners(before)
        if repaired := await with_real_case_names([runners[b].program for b in binaries]):
            binaries, before = repaired, tests.prerequisites(repaired)
            runners = self._runners(before)
        if self.context.selection.is_narrow:
            runners = await self._selected(runners)
        if any(progress.final or progress.owed for progress in self.earlier.values()):
            self._resume(runners)
        # Each binary is owed a verdict from now on, even if the run ends before it is listed.
        for binary, runner in ((each, runners[each]) for each in binaries if each in runners):
            if binary.cases:
                await runner.announce()
            elif not runner.is_done:
                self.announce(binary.name, [None])
        if self.context.list_only:
            await await_all(runner.announce() for runner in runners.values())
            return []
        await self._list_first([runner for binary, runner in runners.items() if not before[binary]])
        tasks: dict[Binary, asyncio.Task[None]] = {}
        cleaned = {name for binary in runners for name in binary.listed("FIXTURES_CLEANUP")}
        in_order = self._ordering(list(runners))

        async def in_turn(binary: Binary) -> None:
            earlier = [other for other in before[binary] if other in runners]
            if awaited := [*earlier, *in_order[binary]]:
                await await_all(tasks[other] for other in awaited)
            if earlier:
                runners[binary].forget_listing()
            required = set(binary.listed("FIXTURES_REQUIRED"))
            set_ups = (o for o in earlier if not required.isdisjoint(o.listed("FIXTURES_SETUP")))
            async with AsyncExitStack() as held:
                if (fixtures := binary.listed("FIXTURES_SETUP")) and not runners[binary].is_done:
                    guard, has_cleanup = self.context.fixtures, not cleaned.isdisjoint(fixtures)
                    await held.enter_async_context(guard.setting_up(has_cleanup=has_cleanup))
                blockers = filter(None, (runners[other].failed_set_up for other in set_ups))
                await runners[binary].run(next(blockers, None))

        tasks |= {binary: asyncio.create_task(in_turn(binary)) for binary in runners}
        await await_all(tasks.values())
        return [group for runner in runners.values() for group in runner.case_groups]

    async def _list_first(self, runners: Sequence[BinaryRunner]) -> None:
        """List the binaries that run as registered. Undo what that wrote, as CTest never lists."""
        if listed := [runner for runner in runners if runner.lists_first]:
            await await_all(runner.names() for runner in listed)
            await asyncio.to_thread(self.context.files.restore)

    def _ordering(self, binaries: Sequence[Binary]) -> dict[Binary, list[Binary]]:
        """Return what each binary waits for so as to keep CTest's order, where that is kept."""
        context, waits = self.context, {}
        barrier: list[Binary] = []
        since: list[Binary] = []
        holders: dict[str | None, Binary] = {}
        for binary in binaries:
            if context.scheduler.jobs == 1 or context.conflicts.runs_in_order(binary.name):
                waits[binary], barrier, since = [*barrier, *since], [binary], []
            else:
                # Tests that cannot run side by side gain nothing from another order.
                locks: list[str | None] = [*binary.listed("RESOURCE_LOCK")]
                locks += [None] if binary.properties.get("RUN_SERIAL") else []
                waits[binary] = [*barrier, *(holders[lock] for lock in locks if lock in holders)]
                holders |= dict.fromkeys(locks, binary)
                since.append(binary)
        return waits

    def _resume(self, runners: Mapping[Binary, BinaryRunner]) -> None:
        for name in resume.unusable_binaries(self.earlier, runners):
            self.forget(name)
        left = [binary for binary, runner in runners.items() if not runner.is_done]
        # The files that a finished test wrote are gone, and a remaining test might have used them.
        writers = [binary for binary in runners if left and self.earlier[binary.name].left_files]
        for binary in {*writers, *resume.needed_again([*left, *writers], list(runners))}:
            runners[binary].is_needed = True

    def _runners(self, before: Mapping[Binary, Sequence[Binary]]) -> dict[Binary, BinaryRunner]:
        awaited = {other for others in before.values() for other in others}
        order, conflicts, runners = tests.serial_order(before), self.context.conflicts, {}
        numbers = {binary: number for number, binary in enumerate(order)}
        ordered = [n for n, binary in enumerate(order) if conflicts.runs_in_order(binary.name)]
        for number, binary in enumerate(order):
            context, timings = self.context, self.timings[binary.name]
            rules = context.rules(binary.name)
            program = TestProgram(
                context=self.context,
                binary=binary,
                rules=rules,
                rule=rules.common,
                number=number,
                budget=RerunBudget(self.context.policy.confirm_budget),
                demand=GpuDemand(binary.name, timings, context.gpu_meter, context.gpu_needs),
                prerequisites=tuple(numbers[other] for other in before[binary]),
                awaited=binary in awaited,
                precedes_ordered=bool(ordered) and number <= ordered[-1],
            )
            earlier = self.earlier[binary.name]
            runners[binary] = BinaryRunner(program, timings, earlier, self, self.recheck)
        if kept := [b.name for b in order if conflicts.victims(b.name)]:
            self.context.note(f"{first_few(kept)} {_FOUND}, so conflicting tests now run apart")
        if kept := [order[number].name for number in ordered]:
            self.context.note(f"{first_few(kept)} {_FOUND}, so CTest's order is now kept")
        return runners

    async def _selected(self, runners: Mapping[Binary, BinaryRunner]) -> dict[Binary, BinaryRunner]:
        """Return the selected binaries, and all the tests and fixtures that they need."""
        selection = self.context.selection
        admitted = [binary for binary in runners if selection.admits(binary)]
        chosen = {binary for binary in admitted if selection.takes_all(binary)}
        undecided = [binary for binary in admitted if binary not in chosen]
        listings = await await_all(runners[binary].names() for binary in undecided)
        partly = {
            binary
            for binary, names in zip(undecided, listings, strict=True)
            if (selection.among(binary, names) if names else selection.takes_unlisted(binary))
        }
        chosen |= tests.with_prerequisites(chosen | partly, list(runners))
        for binary in partly - chosen:
            runners[binary].choose = partial(selection.among, binary)
        kept = chosen | partly
        return {binary: runner for binary, runner in runners.items() if binary in kept}

    def announce(self, binary: str, cases: Sequence[CaseName]) -> None:
        """Record that each of these cases is owed a verdict."""
        self._record(CasesListed(cell=self._cell, binary=binary, cases=tuple(cases)))

    def forget(self, binary: str) -> None:
        """Discard the binary's results from before the run was resumed."""
        self.earlier[binary].final.clear()
        self.earlier[binary].owed.clear()
        self._record(CasesListed(cell=self._cell, binary=binary, cases=(), afresh=True))

    def preview(self, results: Sequence[CaseResult]) -> None:
        """Record results that may still change."""
        results = [r for r in self._admitted(results) if r.case not in self.earlier[r.binary].final]
        self._emit(results, provisional=True)

    def report(self, results: Sequence[CaseResult]) -> None:
        """Record final results. Once the run is stopping, they count only as provisional."""
        if not (results := self._admitted(results)):
            return
        for result in results:
            self.earlier[result.binary].final.pop(result.case, None)
        self._emit(results, provisional=self.context.stop.is_set())
        if any(result.is_red for result in results):
            self.has_red = True
            self.context.on_red()

    def _emit(self, results: Sequence[CaseResult], *, provisional: bool) -> None:
        """Emit results in parts, since a journal line is copied several times as it is written."""
        for start in range(0, len(results), _RESULTS_PER_EVENT):
            part = tuple(results[start : start + _RESULTS_PER_EVENT])
            self._record(CasesFinished(cell=self._cell, results=part, provisional=provisional))

    def _record(self, event: CasesListed | CasesFinished) -> None:
        self.results.apply(event)
        self.context.emit(event)

    def _admitted(self, results: Sequence[CaseResult]) -> list[CaseResult]:
        """Return the results that would not overwrite a recorded failure.

        Several groups of a binary's cases may each have a result for the whole binary, and a
        resumed run may have to repeat a case.
        """
        recorded = (self.results.final(result.binary, result.case) for result in results)
        return [new for new, old in zip(results, recorded, strict=True) if not (old and old.is_red)]
