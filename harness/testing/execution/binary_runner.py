"""Takes one binary from its listing to a result for each of its cases."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from harness.model.errors import HostError
from harness.model.matrix import TestRule
from harness.model.results import FAILING, CaseResult, Verdict
from harness.results import BinaryProgress, interrupted_result
from harness.scheduler.resources import await_all
from harness.system import disk_space
from harness.system.files import digest
from harness.testing.batching.timing_cache import BinaryTimings
from harness.testing.binary import CaseName
from harness.testing.ctest import tests
from harness.testing.execution import resume
from harness.testing.execution.batch_runner import BatchRunner
from harness.testing.execution.case_group import CaseGroup
from harness.testing.execution.foreground_process import run_in_foreground
from harness.testing.execution.listing import list_binary
from harness.testing.execution.single_process import SingleProcessRunner
from harness.testing.frameworks.base import CaseListing
from harness.testing.not_run import NotRunReason, reason_not_to_run
from harness.testing.program import TestProgram
from harness.testing.recheck.failure_recheck import FailureRecheck
from harness.testing.verdicts.attempts import AttemptLog, RepeatResults, ResultCallback

# A binary that starts slowly begins on the cases that it had last time, while it is listed.
_SLOW_START = 0.05
_MOST_REMEMBERED = 20_000
_ProgramCases = tuple[TestProgram, list[CaseName]]
"""These cases run under the same rule, which the program holds."""
_UNMET = {*FAILING, Verdict.NOT_RUN, Verdict.EXPECTED_FAILURE} - {Verdict.UNEXPECTED_PASS}


class ResultSink(Protocol):
    """The receiver of a binary's list of cases and of their results."""

    def announce(self, binary: str, cases: Sequence[CaseName]) -> None:
        """Record that each of these cases is owed a verdict."""

    def forget(self, binary: str) -> None:
        """Discard the binary's results from before the run was resumed."""

    def preview(self, results: Sequence[CaseResult]) -> None:
        """Record results that may still change."""

    def report(self, results: Sequence[CaseResult]) -> None:
        """Record final results."""


@dataclass(eq=False)
class BinaryRunner:
    """The runner of one binary, which lists its cases and gets a result for each."""

    program: TestProgram
    timings: BinaryTimings
    earlier: BinaryProgress
    sink: ResultSink
    recheck: FailureRecheck

    def __post_init__(self) -> None:
        self.choose: Callable[[Sequence[str]], Sequence[str]] | None = None
        """This picks the selected cases. It is None if all cases are selected."""
        self.failed_set_up: CaseResult | None = None
        """This result keeps the tests that require the binary as a fixture from running."""
        self.is_needed = False
        """If true, the binary runs again for the sake of tests that a resumed run has left."""
        self.case_groups: list[CaseGroup] = []
        """These groups of its cases have run."""
        self._binary, self._context = self.program.binary, self.program.context
        self._done: set[CaseName] = set()
        self._listing: CaseListing | None = None
        self._is_listed = False

    @property
    def is_done(self) -> bool:
        """Return whether the binary had all of its results before the run was resumed."""
        final, owed = self.earlier.final, self.earlier.owed
        if cases := self._binary.cases:
            complete = not final.keys().isdisjoint(cases) and owed.keys().isdisjoint(cases)
        else:
            complete = bool(final) and not owed
        return complete and not self.is_needed

    @property
    def _can_list(self) -> bool:
        binary = self._binary
        is_off = binary.properties.get("DISABLED") or self.program.must_not_start
        return not (binary.cases or self.program.runs_whole or is_off)

    @property
    def lists_first(self) -> bool:
        """Return whether the binary has to be listed, and then runs as CTest would run it."""
        return self._can_list and not (self.program.wants_split or self.is_done)

    async def names(self) -> Sequence[str]:
        """Return the names of the binary's cases, or none if it cannot be listed."""
        if not self._is_listed:
            await self._list()
        return [*self._listing.cases, *self._listing.disabled] if self._listing else []

    def forget_listing(self) -> None:
        """List the binary again next time, since a test may have made the data for its cases."""
        self._is_listed = False

    async def announce(self) -> list[CaseName]:
        """List the binary, announce its selected cases, and return them."""
        names = await self.names()
        cases: list[CaseName] = [*dict.fromkeys(self.choose(names) if self.choose else names)]
        cases = cases if names else [None]
        if not self._binary.cases and resume.had_other_cases(self.earlier, cases):
            self.sink.forget(self._binary.name)
        self.sink.announce(self._binary.name, cases)
        return cases

    async def run(self, blocker: CaseResult | None) -> None:
        """Get a result for each case. `blocker` is the result of a fixture's failed set-up."""
        if (case := self._context.foreground) and case.is_in(self._binary):
            await run_in_foreground(self.program, case, blocker)
            return
        if self.is_done:
            self._skip()
            return
        repeat = 1 if tests.fixtures_served(self._binary) else self._context.policy.repeat
        if repeat == 1 and not blocker and (cached := self._cached_group()):
            await self._run_while_listing(cached)
            return
        work = self._runnable_groups(cases := await self.announce(), blocker)
        if not self.is_needed:
            # The results from before the run was resumed still count.
            self._adopt(cases)
            self._done = set(self.earlier.final)
        if repeat == 1:
            await self._run_groups(work, self._report)
            return
        rounds = RepeatResults()
        try:
            for _ in range(repeat):
                await self._run_groups(work, rounds.add)
                if self._context.policy.fail_fast and rounds.has_red():
                    break
        finally:
            self._report(rounds.merged())

    def _skip(self) -> None:
        """Adopt the results from before the run was resumed, without running anything."""
        self._adopt(self._binary.cases or self.earlier.final)
        if not self._binary.framework:
            # A test that is left may need what this one wrote, which is gone.
            self.recheck.may_lack_files = True
            self._whole(self.program, None, self._report)  # This registers it for rechecks.

    def _adopt(self, cases: Iterable[CaseName]) -> None:
        """Look for a failed set-up among the results that these cases had in the earlier run."""
        if final := self.earlier.final:
            self._note_failed_set_up([final[case] for case in cases if case in final])

    async def _list(self) -> None:
        binary, framework = self._binary, self._binary.framework
        if binary.cases:
            self._listing = CaseListing(binary.cases)
        elif self._can_list and framework:
            self._listing, seconds = await list_binary(self.program, framework)
            if self._listing:
                self._refresh_timings(self._listing, seconds)
            elif not self._context.build.cannot_run:
                self._context.note(f"{binary.name} cannot list its cases, so it gets one verdict")
        self._is_listed = True

    def _refresh_timings(self, listing: CaseListing, seconds: float) -> None:
        timings = self.timings
        timings.startup = min(seconds, math.inf if timings.startup is None else timings.startup)
        timings.command = self._digest()
        if timed := timings.cases:
            timings.cases = {case: timed[case] for case in listing.cases if case in timed}
        timings.needs_own_gpu &= {None, *listing.cases}
        if timings.lesson and timings.lesson.case not in (None, *listing.cases):
            timings.lesson = None
        if not (listing.cases or listing.disabled):
            self._context.note(f"{self._binary.name} lists no case")

    def _digest(self) -> str:
        program, env = self.program, dict(self.program.rule.env)
        return digest([program.prefix, program.command, program.binary.properties, env])

    def _cached_group(self) -> CaseGroup | None:
        """Return the cases of the last run, if they are worth starting before the listing ends."""
        program, timings = self.program, self.timings
        if self.earlier.final or any(self.earlier.owed):
            return None
        if self._is_listed or not self._can_list or program.rules.vary or program.width == 1:
            return None
        if (timings.startup or 0) < _SLOW_START or not 0 < len(timings.cases) < _MOST_REMEMBERED:
            return None
        if timings.command != self._digest() or reason_not_to_run(program, None):
            return None
        cached = self._group(program, list(timings.cases))
        has_victims = program.context.conflicts.victims(self._binary.name)
        is_batched = cached.is_split and not (cached.framework.is_parallel or has_victims)
        return cached if is_batched else None

    async def _run_while_listing(self, group: CaseGroup) -> None:
        work: list[_ProgramCases] = []

        async def listing() -> None:
            work.extend(self._runnable_groups(await self.announce(), None))
            group.cases = [case for _, cases in work for case in cases if case]
            group.listed = self._listing.cases if self._listing else None

        await BatchRunner(group, self._log(self._report), self.recheck, set()).run(listing())
        if not group.cases:
            await self._run_groups(work, self._report)

    def _runnable_groups(
        self, cases: Sequence[CaseName], blocker: CaseResult | None
    ) -> list[_ProgramCases]:
        """Report the cases that cannot run, and return the others, grouped by their settings."""
        if (listing := self._listing) and (disabled := set(listing.disabled)):
            self._report_not_run([c for c in cases if c in disabled], NotRunReason(listing.verdict))
            cases = [case for case in cases if case not in disabled]
        rules, binary = self.program.rules, self._binary
        is_guess = not (binary.ctest_names or binary.has_cases or self.program.rule.run)
        if is_guess and listing and not (listing.cases or listing.disabled):
            self._report_not_run(cases, NotRunReason(Verdict.SKIPPED, "the binary has no case"))
            return []
        groups: dict[object, _ProgramCases] = {}
        for case in cases if rules.vary else ():
            rule = rules.of(case)
            if (key := _process_settings(rule)) not in groups:
                groups[key] = replace(self.program, rule=rule), []
            groups[key][1].append(case)
        work = []
        for program, members in groups.values() if rules.vary else [(self.program, list(cases))]:
            if reason := reason_not_to_run(program, blocker):
                self._report_not_run(members, reason)
            elif members:
                work.append((program, members))
        return work

    def _report_not_run(self, cases: Sequence[CaseName], reason: NotRunReason) -> None:
        fields = {"labels": tuple(self._binary.listed("LABELS")), **vars(reason)}
        self._report([CaseResult(binary=self._binary.name, case=case, **fields) for case in cases])

    async def _run_groups(self, work: Sequence[_ProgramCases], report: ResultCallback) -> None:
        runs: list[Awaitable[None]] = []
        for program, cases in work:
            names = [case for case in cases if case is not None]
            if names and not program.runs_whole:
                group = self._group(program, names)
                self.case_groups.append(group)
                runs.append(BatchRunner(group, self._log(report), self.recheck, self._done).run())
            else:
                left = (case for case in cases if case not in self._done)
                runs.extend(self._whole(program, case, report).run() for case in left)
        listing, is_registered = self._listing, self._binary.ctest_names and not self.choose
        has_only_disabled = listing and listing.disabled and not listing.cases
        if is_registered and has_only_disabled and not reason_not_to_run(self.program, None):
            # CTest still runs it, and its main() may fail.
            runs.append(self._whole(self.program, None, partial(_report_red, report)).run())
        await await_all(runs)

    def _whole(
        self, program: TestProgram, case: CaseName, report: ResultCallback
    ) -> SingleProcessRunner:
        program = replace(program, binary=replace(self._binary, whole=True))
        empty, log = self._listing is not None and case is None, self._log(report)
        return SingleProcessRunner(program, case, self.timings, log, self.recheck, empty=empty)

    def _group(self, program: TestProgram, cases: Sequence[str]) -> CaseGroup:
        framework, no_split, rules = self._binary.framework, self.timings.lesson, program.rules
        assert framework
        if no_split and program.rule.split is None and program.wants_split:
            self._context.note(
                f"{self._binary.name} is not split, since an earlier run found that "
                f"{no_split.finding}. A rule with split = true overrules that."
            )
        listed = self._listing.cases if self._listing and not self._binary.cases else None
        if listing := self._listing:
            skipped = [c for c in listing.cases if rules.of(c).skip] if rules.vary else []
            framework = framework.for_listing(listing, skipped)
        return CaseGroup(program, framework, cases, listed, self.timings)

    def _log(self, report: ResultCallback) -> AttemptLog:
        policy, failures = self._context.policy, resume.earlier_failures(self.earlier)
        rules, budget = self.program.rules, self._context.output_budget
        preview = self.sink.preview if policy.repeat == 1 else lambda results: None
        return AttemptLog(self._binary, rules, budget, report, preview, failures, policy.retries)

    def _report(self, results: Sequence[CaseResult]) -> None:
        if red := [result.message + result.output for result in results if result.is_red]:
            try:
                disk_space.check([self._binary.cwd], "\n".join(red))
            except HostError:
                self.sink.preview([interrupted_result(each.binary, each.case) for each in results])
                raise
        self._note_failed_set_up(results)
        self.sink.report(results)

    def _note_failed_set_up(self, results: Sequence[CaseResult]) -> None:
        if self.program.awaited and not self.failed_set_up:
            self.failed_set_up = next((each for each in results if each.verdict in _UNMET), None)


def _report_red(report: ResultCallback, results: Sequence[CaseResult]) -> None:
    report([result for result in results if result.is_red or result.attempts])


def _process_settings(rule: TestRule) -> object:
    """Return the settings that have to be equal for two cases to share a process."""
    return rule.gpus, rule.processes_per_gpu, rule.serial, rule.skip or "", tuple(rule.env.items())
