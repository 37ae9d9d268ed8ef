"""Runs the experiments that the states of some failed cases ask for, until each is decided."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from harness.model.results import FAILING, CaseAttempt, CaseRunMode, Verdict
from harness.testing.files.snapshot import FileSnapshot
from harness.testing.recheck import trials
from harness.testing.recheck.causes import find_conflicts, remember_as_precaution
from harness.testing.recheck.circumstances import BRIEF_SECONDS, CellTestRunOrder
from harness.testing.recheck.gpu_shortage import GpuShortageCheck
from harness.testing.recheck.reproduction import FailureReproduction
from harness.testing.recheck.trials import CaseUnderRecheck, RerunnableTest, RerunStep, seconds_of
from harness.testing.scheduling.leasing import TestIsolation
from harness.testing.verdicts.attempts import ends_process
from harness.testing.verdicts.case_state import MOST_PASSES, RecheckPhase

# After so many cases of a binary have failed alone too, the rest are not tried alone.
_ALONE_IN_VAIN = 20
# For a failure that is certain, a run alone only helps to explain it, so fewer are tried.
_ALONE_TO_EXPLAIN = 5
_MEASUREMENTS = 8


@dataclass
class RecheckExperiments:
    """The experiments on those failures of a cell that can start from the same files."""

    suspects: Sequence[CaseUnderRecheck]
    history: CellTestRunOrder
    files: FileSnapshot
    _case_only: set[CaseUnderRecheck] = field(default_factory=set)
    """The binaries of these are too slow to run many times, so experiments use the case alone."""

    def __post_init__(self) -> None:
        self._shortages = GpuShortageCheck(self.history, self.files)

    async def run(self) -> None:
        """Run experiments until each failure is decided or its budget is spent."""
        await self._try_alone()
        await self._try_as_registered()
        await self._clear_earlier_tests()
        await self._measure_again()
        reproductions = await self._reproduce()
        await self._verify()
        for reproduction in reproductions:
            await find_conflicts(reproduction)
        for suspect in self.suspects:
            if suspect.state.gpu_shortage:
                suspect.test.timings.needs_own_gpu.add(suspect.case)
            if suspect.state.fails_after[1:]:
                # In another order the case could pass, and its failure would seem fixed.
                suspect.test.program.context.conflicts.add(in_order=suspect.state.fails_after[-1:])
            # The neighbours have not been ruled out, and avoiding them changes no verdict.
            is_open = suspect in self._case_only or suspect.budget.ran_out
            if is_open and suspect.state.phase in (RecheckPhase.FLAKY, RecheckPhase.UNCONFIRMED):
                remember_as_precaution(suspect)

    def _in(self, phase: RecheckPhase) -> list[CaseUnderRecheck]:
        return [suspect for suspect in self.suspects if suspect.state.phase is phase]

    def _steps_for(self, suspects: Sequence[CaseUnderRecheck]) -> list[RerunStep]:
        """Return the part of a serial run of CTest that bears on these suspects."""
        history, steps = self.history, {}
        for suspect in _one_of_each_process(suspects):
            with_neighbours = bool(suspect.state.passes_alone or suspect.state.passes)
            for step in history.earlier_steps(suspect, with_neighbours=with_neighbours):
                steps[step.test, history.place(step)] = step
        for test, own in _by_test(suspects).items():
            for step in history.own_steps(test, own):
                steps[test, history.place(step)] = step
        for step in history.needed_steps({step.test for step in steps.values()}):
            steps.setdefault((step.test, history.place(step)), step)
        return sorted(steps.values(), key=history.place)

    def _alone_steps(self, suspect: CaseUnderRecheck) -> list[RerunStep]:
        """Return the case in a process of its own, after only what it is declared to need."""
        needed = self.history.needed_steps([suspect.test])
        return [*needed, RerunStep(suspect.test, [suspect.case])]

    async def _try_alone(self) -> None:
        """Run each case in a process of its own, with no other test beside it."""
        for test, suspects in _by_test(self.suspects).items():
            in_vain = 0
            for number, suspect in enumerate(each for each in suspects if each.case in test.cases):
                is_certain = suspect.state.is_certain
                if in_vain >= (_ALONE_TO_EXPLAIN if is_certain else _ALONE_IN_VAIN):
                    break
                if not is_certain or may_be_order_dependent(suspect, self.history):
                    await self._alone(suspect, may_overdraw=number < _ALONE_IN_VAIN)
                    counts = test.shares_process or is_certain
                    in_vain += counts and not suspect.state.passes_alone

    async def _alone(self, suspect: CaseUnderRecheck, *, may_overdraw: bool) -> None:
        """Run one case alone. After a shared GPU, `may_overdraw` lets that exceed the budget."""
        test, budget, history = suspect.test, suspect.budget, self.history
        max_wait = budget.max_wait(suspect.state.attempts[0], test.program.limit(suspect.case))
        is_own_process = not test.shares_process or len(test.cases) == 1
        max_wait = math.inf if may_overdraw and _has_shared_gpu(suspect) else max_wait
        if not max_wait:
            return
        steps = self._alone_steps(suspect)
        trial = await trials.run_in_order(self.files, steps, TestIsolation.PROJECT, max_wait)
        budget.left -= trial.seconds
        if not (attempt := trial.attempt_at(suspect)):
            return
        suspect.update(suspect.state.after_alone(test.log.kept(attempt, CaseRunMode.ALONE)))
        if suspect.state.passes_alone:
            await self._check_shortage(suspect, trial)
            if test.program.wants_split and suspect.state.attempts[0].way is not CaseRunMode.WHOLE:
                suspect.update(suspect.state.verify_alone())
            return
        # The case has failed twice. Only what runs before it under CTest could still make it pass.
        has_hung = {each.verdict for each in suspect.state.attempts} == {Verdict.TIMED_OUT}
        is_as_registered = history.is_as_registered(suspect)
        if not is_as_registered and (test.program.wants_split or not has_hung):
            is_worth_trying = True
        elif history.earlier_steps(suspect, with_neighbours=False):
            is_worth_trying = seconds_of(self._steps_for([suspect])) < budget.share
        elif has_hung:
            is_worth_trying = False
        else:
            is_worth_trying = not is_own_process and test.expected(test.cases) < BRIEF_SECONDS
        if not is_worth_trying:
            suspect.update(suspect.state.confirm())

    async def _check_shortage(self, suspect: CaseUnderRecheck, trial: trials.RecheckTrial) -> None:
        """Look for a shortage of the GPU that the case shared, now that it has passed a trial."""
        attempt, state = trial.attempt_at(suspect), suspect.state
        if attempt and _has_shared_gpu(suspect) and state.is_undecided and not state.gpu_shortage:
            own = [seen.execution for step, seen in trial.observed if step.test is suspect.test]
            await self._shortages.check(suspect, attempt, own[-1])

    async def _try_as_registered(self) -> None:
        """Run the cases as the project does, in several rounds if a crash hides later cases."""
        while suspects := self._affordable(self._in(RecheckPhase.SUSPECTED)):
            trial = await self._serial_round(suspects)
            for suspect in (each for each in suspects if not each.state.passes_alone):
                if suspect.state.passes:
                    await self._check_shortage(suspect, trial)
            if len(self._in(RecheckPhase.SUSPECTED)) == len(suspects):
                for suspect in suspects:
                    if trial.seconds_left > 0:  # The project's own way never reaches this case.
                        suspect.update(suspect.state.confirm())
                    else:
                        _give_up(suspect)
            for suspect in self._in(RecheckPhase.SUSPECTED):
                # Its binary dies before it under CTest too, and it has failed alone.
                test, fails_alone = suspect.test, suspect.state.passes_alone is False
                is_behind_a_crash = test.log.fatal_cases() and not test.program.wants_split
                is_fatal = ends_process(suspect.state.attempts[-1])
                if is_behind_a_crash and fails_alone and is_fatal:
                    suspect.update(suspect.state.confirm())

    async def _clear_earlier_tests(self) -> None:
        """Check whether a case's own binary makes it fail, before earlier tests are blamed."""
        blaming = (s for s in self.suspects if s.state.fails_after[1:] and s.test.shares_process)
        for test, suspects in _by_test(blaming).items():
            steps, budget = self.history.registered_steps(test, suspects), test.program.budget
            if len(test.cases) > 1 and seconds_of(steps) < budget.left:
                trial = await trials.run_in_order(
                    self.files, steps, TestIsolation.BINARY, budget.left
                )
                budget.left -= trial.seconds
                for suspect in suspects:
                    if attempt := trial.attempt_at(suspect):
                        kept = test.log.kept(attempt, CaseRunMode.WHOLE)
                        suspect.update(suspect.state.after_binary(kept))

    async def _measure_again(self) -> None:
        """Measure the cases that failed on a full GPU again, since readings miss brief peaks."""
        for suspect in filter(_has_shared_gpu, self._in(RecheckPhase.REPRODUCING)):
            use, steps = suspect.origin.gpu_use, self._alone_steps(suspect)
            is_brief = _MEASUREMENTS * seconds_of(steps) < min(BRIEF_SECONDS, suspect.budget.left)
            if use and 2 * use.peak > use.available and suspect.state.passes_alone and is_brief:
                self._case_only.add(suspect)
                for _ in range(_MEASUREMENTS):
                    if suspect.state.phase is RecheckPhase.REPRODUCING:
                        trial = await self._serial_round([suspect], steps)
                        await self._check_shortage(suspect, trial)
                self._case_only.remove(suspect)

    async def _reproduce(self) -> list[FailureReproduction]:
        groups: dict[object, list[CaseUnderRecheck]] = {}
        # Their failures are explained, so the rest of their binaries would only cost time.
        self._case_only.update(s for s in self._in(RecheckPhase.VERIFYING) if s.state.passes_alone)
        for suspect in self._in(RecheckPhase.REPRODUCING):
            cost = seconds_of(self._steps_for([suspect]))
            if suspect.state.passes_alone and MOST_PASSES * cost > suspect.budget.left:
                self._case_only.add(suspect)
            alike = (suspect.test, suspect.origin, suspect.state.passes_alone is False)
            key = suspect if suspect in self._case_only else alike
            groups.setdefault(key, []).append(suspect)
        return [await self._reproduce_together(suspects) for suspects in groups.values()]

    async def _reproduce_together(self, suspects: list[CaseUnderRecheck]) -> FailureReproduction:
        """Rerun the process of these suspects until none of them needs another try."""
        case_only = suspects[0] in self._case_only
        reproduction = FailureReproduction(suspects, self.history, self.files, case_only)
        while left := [s for s in suspects if s.state.phase is RecheckPhase.REPRODUCING]:
            trial = await reproduction.attempt()
            is_approximate, is_cheap = reproduction.is_approximate, reproduction.is_cheap
            for suspect in left:
                if not trial:
                    _give_up(suspect)
                    continue
                if _has_shared_gpu(suspect) and (
                    other := reproduction.other_victim(suspect, trial)
                ):
                    why = f"fails when it shares its GPU, as {other} did when that was repeated"
                    suspect.update(suspect.state.after_gpu_shortage(why, is_approximate=True))
                    continue
                way = CaseRunMode.ALONE if case_only else suspect.state.attempts[0].way
                # A case that the process did not reach has not failed again.
                attempt = trial.attempt_at(suspect) or CaseAttempt(verdict=Verdict.NOT_RUN)
                kept = suspect.test.log.kept(attempt, way)
                suspect.update(suspect.state.after_reproduction(kept, is_approximate, is_cheap))
        return reproduction

    async def _verify(self) -> None:
        """Repeat the project's way until each case is excused, or has failed there too."""
        while suspects := self._affordable(self._in(RecheckPhase.VERIFYING)):
            before = [suspect.state.passes for suspect in suspects]
            if shared := [suspect for suspect in suspects if suspect not in self._case_only]:
                await self._serial_round(shared)
            for suspect in (suspect for suspect in suspects if suspect in self._case_only):
                await self._serial_round([suspect], self._alone_steps(suspect))
            for suspect, passes in zip(suspects, before, strict=True):
                if suspect.state.passes == passes:
                    _give_up(suspect)

    def _affordable(self, suspects: Sequence[CaseUnderRecheck]) -> list[CaseUnderRecheck]:
        """Give up on those whose next round would overdraw their budget, and return the rest."""
        for own in _by_test(suspects).values():
            shared = [suspect for suspect in own if suspect not in self._case_only]
            steps = self._steps_for(shared) if shared else self._alone_steps(own[0])
            # A case that hung may be quick this time.
            hung = (s.state.attempts[-1] for s in own)
            waits = sum(each.seconds for each in hung if each.verdict is Verdict.TIMED_OUT)
            is_too_long = max(seconds_of(steps) - waits, 0) >= own[0].budget.left
            if is_too_long and not any(map(_is_owed_own_gpu, own)):
                for suspect in own:
                    _give_up(suspect)
        return [suspect for suspect in suspects if suspect.state.is_undecided]

    async def _serial_round(
        self, suspects: Sequence[CaseUnderRecheck], steps: Sequence[RerunStep] | None = None
    ) -> trials.RecheckTrial:
        steps = steps or self._steps_for(suspects)
        budgets = {suspect.budget for suspect in suspects}
        # A round that will probably only confirm a failure need not stop all other cells.
        may_pass = any(each.state.passes_alone or each.state.passes for each in suspects)
        isolation = TestIsolation.PROJECT if may_pass else TestIsolation.BINARY
        is_owed = any(map(_is_owed_own_gpu, suspects))
        max_wait = math.inf if is_owed else max(budget.left for budget in budgets)
        trial = await trials.run_in_order(self.files, steps, isolation, max_wait)
        for budget in budgets:
            budget.left -= trial.seconds
        for suspect in suspects:
            is_whole = suspect.test.shares_process and suspect not in self._case_only
            way = CaseRunMode.WHOLE if is_whole or not suspect.case else CaseRunMode.ALONE
            binaries = self._binaries(suspect)
            if attempt := trial.attempt_at(suspect):
                kept = suspect.test.log.kept(attempt, way)
                suspect.update(suspect.state.after_as_registered(kept, binaries))
        is_fair = isolation is TestIsolation.PROJECT and self.files.is_exact
        if is_fair and any(suspect.state.passes for suspect in suspects):
            _report_other_failures(trial)
        return trial

    def _binaries(self, suspect: CaseUnderRecheck) -> tuple[str, ...]:
        """Return the binaries that stand to be blamed if a case that passes alone fails now."""
        state, own = suspect.state, suspect.test.program.binary.name
        if not state.passes_alone or state.passes:
            return ()
        steps = self._steps_for([suspect])
        earlier = {step.test.program.binary.name: None for step in steps}
        is_alone = len(steps) == len(self._alone_steps(suspect)) and len(steps[-1].cases) == 1
        return () if is_alone else (*(name for name in earlier if name != own), own)


def may_be_order_dependent(suspect: CaseUnderRecheck, history: CellTestRunOrder) -> bool:
    """Return whether a run alone can cheaply show that an earlier case or test breaks this one."""
    test, program = suspect.test, suspect.test.program
    is_slow = program.is_mpi or suspect.state.attempts[0].verdict is Verdict.TIMED_OUT
    if is_slow or program.context.policy.repeat > 1 or suspect.case not in test.cases:
        return False
    has_earlier_cases = test.shares_process and suspect.case != test.cases[0]
    return has_earlier_cases or bool(history.earlier_steps(suspect, with_neighbours=False))


def _report_other_failures(trial: trials.RecheckTrial) -> None:
    """Report the cases that fail in a round which clears another, since that round counts too."""
    for step, seen in trial.observed:
        log, program = step.test.log, step.test.program
        if program.related and not log.origins:
            continue  # A fixture may have a part that was not restored.
        for case, attempt in seen.attempts.items():
            is_accounted_for = case is None and log.failing()
            if attempt.verdict in FAILING and not is_accounted_for:
                log.overrule(case, attempt, seen.execution)


def _has_shared_gpu(suspect: CaseUnderRecheck) -> bool:
    """Return whether the case failed on a shared GPU, in a run that allows experiments."""
    allows_experiments = suspect.test.program.context.policy.confirm_budget > 0
    return suspect.origin.has_shared_gpu and allows_experiments


def _is_owed_own_gpu(suspect: CaseUnderRecheck) -> bool:
    """Return whether the case has yet to get the run alone that judges it, whatever that costs."""
    state = suspect.state
    if state.phase is not RecheckPhase.SUSPECTED or not _has_shared_gpu(suspect):
        return False
    return state.passes_alone is None or bool(state.gpu_shortage)


def _give_up(suspect: CaseUnderRecheck) -> None:
    if suspect.state.is_undecided:
        suspect.budget.ran_out = True
        suspect.update(suspect.state.give_up(suspect.budget.exhausted))


def _by_test(suspects: Iterable[CaseUnderRecheck]) -> dict[RerunnableTest, list[CaseUnderRecheck]]:
    groups: dict[RerunnableTest, list[CaseUnderRecheck]] = {}
    for suspect in suspects:
        groups.setdefault(suspect.test, []).append(suspect)
    return groups


def _one_of_each_process(suspects: Iterable[CaseUnderRecheck]) -> Iterable[CaseUnderRecheck]:
    """Keep one suspect of each process, since all of them had the same tests before and beside."""
    passing_last = sorted(suspects, key=lambda suspect: bool(suspect.state.passes_alone))
    return {(s.origin, None if s.test.shares_process else s.case): s for s in passing_last}.values()
