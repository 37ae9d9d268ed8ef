"""Takes one binary from its listing to a result for each of its cases."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from harness.model.errors import HostError, Stopped
from harness.model.matrix import TestRule
from harness.model.results import FAILING, CaseResult, Verdict
from harness.record.case_results import Progress, abandoned
from harness.system import room
from harness.system.files import digest
from harness.system.turns import together
from harness.testing import ctest, resuming
from harness.testing.binary import BadRegistration, Case
from harness.testing.frameworks.base import Listing
from harness.testing.launch import Launch
from harness.testing.leasing import take_lease
from harness.testing.memory import Memory
from harness.testing.obstacles import Obstacle, obstacle_to
from harness.testing.program import Program
from harness.testing.recheck.recheck import FailureRecheck
from harness.testing.single_process import SingleProcessRunner
from harness.testing.starting import start_process
from harness.testing.subject import Subject
from harness.testing.sweep import Sweep
from harness.testing.verdicts.attempts import AttemptLog, Report
from harness.testing.verdicts.repeats import RepeatResults

# A binary that starts slowly begins on the cases that it had last time, while it is listed.
_SLOW_START = 0.05
_MOST_REMEMBERED = 20_000
_UNMET = {*FAILING, Verdict.NOT_RUN, Verdict.EXPECTED_FAILURE} - {Verdict.UNEXPECTED_PASS}


class Desk(Protocol):
    """Where a job says what it finds."""

    def announce(self, binary: str, cases: Sequence[Case]) -> None: ...

    def forget(self, binary: str) -> None: ...

    def preview(self, results: Sequence[CaseResult]) -> None: ...

    def report(self, results: Sequence[CaseResult]) -> None: ...


class Job:
    def __init__(
        self,
        program: Program,
        memory: Memory,
        earlier: Progress,
        desk: Desk,
        recheck: FailureRecheck,
    ) -> None:
        self.choose: Callable[[Sequence[str]], Sequence[str]] | None = None
        """Narrows its cases, unless all are asked for."""
        self.setback: CaseResult | None = None
        """A result for which the tests that need it as a fixture cannot run."""
        self.is_needed = False
        """It runs again, for the sake of tests that a resumed run has left."""
        self._earlier = earlier
        self._done: set[Case] = set()
        self._program = program
        self._binary = program.binary
        self._stage = program.stage
        self._memory = memory
        self._desk = desk
        self._recheck = recheck
        self.subjects: list[Subject] = []
        """Its groups of cases that have run."""
        self._listing: Listing | None = None
        self._is_listed = False

    @property
    def is_done(self) -> bool:
        """Whether it had all of its results before the run was resumed."""
        final, owed = self._earlier.final, self._earlier.owed
        if cases := self._binary.cases:
            complete = not final.keys().isdisjoint(cases) and owed.keys().isdisjoint(cases)
        else:
            complete = bool(final) and not owed
        return complete and not self.is_needed

    @property
    def _can_list(self) -> bool:
        binary = self._binary
        return not (binary.cases or self._program.runs_whole or binary.properties.get("DISABLED"))

    @property
    def lists_first(self) -> bool:
        """Tell whether it has to be listed, and then runs as CTest would run it."""
        return self._can_list and not (self._program.wants_split or self.is_done)

    async def names(self) -> Sequence[str]:
        """Its cases, if it can tell them."""
        await self._list()
        return [*self._listing.cases, *self._listing.disabled] if self._listing else []

    def forget_listing(self) -> None:
        """What has run since may have made the data that its cases come from."""
        self._is_listed = False

    async def announce(self) -> list[Case]:
        names = await self.names()
        cases: list[Case] = [*dict.fromkeys(self.choose(names) if self.choose else names)]
        cases = cases if names else [None]
        if not self._binary.cases and resuming.had_others(self._earlier, cases):
            self._desk.forget(self._binary.name)
        self._desk.announce(self._binary.name, cases)
        return cases

    async def run(self, blocker: CaseResult | None) -> None:
        if self.is_done:
            self._skip()
            return
        repeat = 1 if ctest.fixtures_served(self._binary) else self._stage.policy.repeat
        if repeat == 1 and not blocker and (guess := self._guess()):
            await self._run_on_a_guess(guess)
            return
        work = self._without_obstacles(cases := await self.announce(), blocker)
        if not self.is_needed:
            self._take_over(cases)
        if repeat == 1:
            await self._run_groups(work, self._report)
            return
        rounds = RepeatResults()
        try:
            for _ in range(repeat):
                await self._run_groups(work, rounds.add)
                if self._stage.policy.fail_fast and rounds.has_red():
                    break
        finally:
            self._report(rounds.merged())

    def _skip(self) -> None:
        own = self._binary.cases or self._earlier.final
        self._watch([self._earlier.final[case] for case in own if case in self._earlier.final])
        if not self._binary.framework:
            # A test that is left may need what this one wrote, which is gone.
            self._recheck.may_lack_files = True
            self._whole(self._program, None, self._report)

    def _take_over(self, cases: Sequence[Case]) -> None:
        """The results that a resumed run need not get again."""
        final = self._earlier.final
        self._watch([final[case] for case in cases if case in final] if final else [])
        self._done = set(final)

    async def _list(self) -> None:
        binary, framework = self._binary, self._binary.framework
        if not self._is_listed and binary.cases:
            self._listing = Listing(binary.cases)
        elif not self._is_listed and self._can_list and framework:

            def listing(launch: Launch) -> Listing | None:
                try:
                    return framework.list_cases(launch)
                except BadRegistration:
                    return None

            lease = await take_lease(self._program, math.inf)
            started = asyncio.get_running_loop().time()
            self._listing, _ = await start_process(self._program, lease, listing, ())
            if self._stage.stop.is_set():
                raise Stopped
            if self._listing:
                self._refresh_memory(self._listing, asyncio.get_running_loop().time() - started)
            elif not self._stage.cannot_run:
                self._stage.note(f"{binary.name} cannot be listed, so it has one verdict")
        self._is_listed = True

    def _refresh_memory(self, listing: Listing, seconds: float) -> None:
        memory = self._memory
        memory.startup = min(seconds, math.inf if memory.startup is None else memory.startup)
        memory.command = self._digest()
        if timed := memory.cases:
            memory.cases = {case: timed[case] for case in listing.cases if case in timed}
        if memory.lesson and memory.lesson.case not in (None, *listing.cases):
            memory.lesson = None
        if not (listing.cases or listing.disabled):
            self._stage.note(f"{self._binary.name} lists no case")

    def _digest(self) -> str:
        binary, rule = self._binary, self._program.rule
        return digest([self._program.prefix, binary.command, binary.properties, dict(rule.env)])

    def _guess(self) -> Subject | None:
        program, memory = self._program, self._memory
        if self._earlier.final or any(self._earlier.owed):
            return None
        if self._is_listed or not self._can_list or program.rules.vary or program.width == 1:
            return None
        if (memory.startup or 0) < _SLOW_START or not 0 < len(memory.cases) < _MOST_REMEMBERED:
            return None
        if memory.command != self._digest() or obstacle_to(program, None):
            return None
        guess = self._subject(program, list(memory.cases))
        has_victims = program.stage.conflicts.victims(self._binary.name)
        is_batched = guess.is_split and not (guess.framework.spreads_itself or has_victims)
        return guess if is_batched else None

    async def _run_on_a_guess(self, subject: Subject) -> None:
        work: list[tuple[Program, list[Case]]] = []

        def correct() -> None:
            subject.cases = [case for _, cases in work for case in cases if case]
            subject.listed = self._listing.cases if self._listing else None

        async def listing() -> Callable[[], None]:
            work.extend(self._without_obstacles(await self.announce(), None))
            return correct

        await Sweep(subject, self._log(self._report), self._recheck).run(listing())
        if not subject.cases:
            await self._run_groups(work, self._report)

    def _without_obstacles(
        self, cases: Sequence[Case], blocker: CaseResult | None
    ) -> list[tuple[Program, list[Case]]]:
        """Reports the cases that cannot run. Gives the others, by how their processes start."""
        if (listing := self._listing) and (disabled := set(listing.disabled)):
            self._refuse([case for case in cases if case in disabled], Obstacle(listing.verdict))
            cases = [case for case in cases if case not in disabled]
        rules = self._program.rules
        groups: dict[object, tuple[Program, list[Case]]] = {}
        for case in cases if rules.vary else ():
            rule = rules.of(case)
            if (key := _process_settings(rule)) not in groups:
                groups[key] = replace(self._program, rule=rule), []
            groups[key][1].append(case)
        work = []
        for program, members in groups.values() if rules.vary else [(self._program, list(cases))]:
            if obstacle := obstacle_to(program, blocker):
                self._refuse(members, obstacle)
            elif members:
                work.append((program, members))
        return work

    def _refuse(self, cases: Sequence[Case], obstacle: Obstacle) -> None:
        name, labels = self._binary.name, tuple(self._binary.listed("LABELS"))
        self._report(
            [CaseResult(binary=name, case=case, labels=labels, **vars(obstacle)) for case in cases]
        )

    async def _run_groups(self, work: Sequence[tuple[Program, list[Case]]], report: Report) -> None:
        runs: list[Awaitable[None]] = []
        for program, cases in work:
            names = [case for case in cases if case is not None]
            if names and not program.runs_whole:
                subject = self._subject(program, names)
                self.subjects.append(subject)
                runs.append(Sweep(subject, self._log(report), self._recheck, self._done).run())
            else:
                left = (case for case in cases if case not in self._done)
                runs.extend(self._whole(program, case, report).run() for case in left)
        if self._has_only_disabled and not obstacle_to(self._program, None):
            # CTest still runs it, and its main() may fail.
            red_only = partial(_report_red, report)
            runs.append(self._whole(self._program, None, red_only).run())
        await together(runs)

    @property
    def _has_only_disabled(self) -> bool:
        listing = self._listing
        is_registered = bool(self._binary.ctest_names) and not self.choose
        return is_registered and bool(listing and listing.disabled and not listing.cases)

    def _whole(self, program: Program, case: Case, report: Report) -> SingleProcessRunner:
        program = replace(program, binary=replace(self._binary, whole=True))
        empty = self._listing is not None and case is None
        log = self._log(report)
        return SingleProcessRunner(program, case, self._memory, log, self._recheck, empty=empty)

    def _subject(self, program: Program, cases: Sequence[str]) -> Subject:
        framework, lesson = self._binary.framework, self._memory.lesson
        assert framework
        if lesson and program.rule.split is None and program.wants_split:
            self._stage.note(
                f"{self._binary.name} is not split, since an earlier run found that "
                f"{lesson.finding}. A rule with split = true overrules that."
            )
        listed = self._listing.cases if self._listing and not self._binary.cases else None
        return Subject(
            program=program, framework=framework, cases=cases, listed=listed, memory=self._memory
        )

    def _log(self, report: Report) -> AttemptLog:
        return AttemptLog(
            self._binary,
            self._program.rules,
            self._stage.allowance,
            report,
            preview=self._desk.preview if self._stage.policy.repeat == 1 else lambda results: None,
            earlier=resuming.failures(self._earlier),
            retries=self._stage.policy.retries,
        )

    def _report(self, results: Sequence[CaseResult]) -> None:
        if red := [result.message + result.output for result in results if result.is_red]:
            try:
                room.check([self._binary.cwd], "\n".join(red))
            except HostError:
                self._desk.preview([abandoned(result.binary, result.case) for result in results])
                raise
        self._watch(results)
        self._desk.report(results)

    def _watch(self, results: Sequence[CaseResult]) -> None:
        if self._program.awaited and not self.setback:
            self.setback = next((result for result in results if result.verdict in _UNMET), None)


def _report_red(report: Report, results: Sequence[CaseResult]) -> None:
    report([result for result in results if result.is_red or result.attempts])


def _process_settings(rule: TestRule) -> object:
    """Cases can share a process only if these are equal."""
    return rule.gpus, rule.processes_per_gpu, rule.serial, tuple(rule.env.items())
