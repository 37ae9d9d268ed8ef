"""Gives every case of a cell one verdict. Each case runs in a process of its own."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeVar

from harness.model.events import CaseFinished, CasesListed, Emit, Noted
from harness.model.matrix import TestRule
from harness.model.results import FAILING, CaseResult, Cause, Verdict, counted
from harness.system.process import KEPT_BYTES
from harness.testing import ctest
from harness.testing.binary import Binary, Judgement, Launch
from harness.testing.launch import Launcher

_T = TypeVar("_T")
_MESSAGE_CHARACTERS = 8000


@dataclass(frozen=True, kw_only=True)
class _Job:
    binary: Binary
    case: str | None
    rule: TestRule
    empty: bool = False
    """The binary was listed, and has no case."""

    @property
    def split(self) -> bool:
        """Whether the framework runs and judges it, rather than CTest's rules."""
        return bool(self.case) and _can_split(self.binary, self.rule)


@dataclass(frozen=True, kw_only=True)
class Runner:
    cell: str
    launcher: Launcher
    rule_for: Callable[[str, str | None], TestRule]
    globs: Sequence[str]
    why_no_device: str
    cpu_workers: Executor
    gpu_workers: Executor
    """Apart, so that cases waiting for a GPU do not hold up the others."""
    emit: Emit

    def run(self, binaries: Sequence[Binary]) -> list[CaseResult]:
        binaries = ctest.in_order(binaries)
        listings = _results([self.cpu_workers.submit(self._list, binary) for binary in binaries])
        jobs = [job for listing in listings for job in listing]
        if self.globs:
            jobs = self._selected(jobs)
        for job in (job for job in jobs if job.empty):
            self.emit(Noted(cell=self.cell, text=f"{job.binary.name} lists no case"))
        self._announce(jobs)
        free = [job for job in jobs if not ctest.is_constrained(job.binary)]
        results = _results([self._submit(job) for job in free])
        # One at a time and after the rest, which satisfies every lock and order that CTest has.
        unready: dict[str, CaseResult] = {}
        for job in (job for job in jobs if ctest.is_constrained(job.binary)):
            fixtures = job.binary.listed("FIXTURES_REQUIRED")
            blocker = next((unready[fixture] for fixture in fixtures if fixture in unready), None)
            result = self._finish(job, blocker)
            results.append(result)
            if result.verdict in FAILING or result.verdict is Verdict.NOT_RUN:
                unready |= dict.fromkeys(job.binary.listed("FIXTURES_SETUP"), result)
        return results

    def _list(self, binary: Binary) -> list[_Job]:
        rule = self.rule_for(binary.name, None)
        listed = None
        listable = not (binary.case or binary.properties.get("DISABLED"))
        if binary.framework and listable and _can_split(binary, rule):
            gpus = self.launcher.gpus_needed(rule) if self._has_devices(rule) else 0
            with self.launcher.ready(binary, replace(rule, gpus=gpus), split=True) as launch:
                listed = binary.framework.list_cases(launch)
        # A binary that lists nothing, or cannot list, is run whole and judged as a process.
        cases: Sequence[str | None] = listed or [binary.case]
        return [
            _Job(binary=binary, case=c, rule=self.rule_for(binary.name, c), empty=listed == [])
            for c in cases
        ]

    def _selected(self, jobs: Sequence[_Job]) -> list[_Job]:
        """What the filter asks for, and the tests and fixtures that it needs."""

        def asked(job: _Job) -> bool:
            return any(fnmatchcase(job.case or job.binary.name, glob) for glob in self.globs)

        def serves(job: _Job) -> bool:
            roles = job.binary.listed("FIXTURES_SETUP") + job.binary.listed("FIXTURES_CLEANUP")
            return job.binary.ctest_name in tests or not fixtures.isdisjoint(roles)

        def named(jobs: Iterable[_Job], name: str) -> set[str]:
            return {entry for job in jobs for entry in job.binary.listed(name)}

        tests: set[str] = set()
        fixtures: set[str] = set()
        while True:
            chosen = [job for job in jobs if asked(job) or serves(job)]
            needed = named(chosen, "DEPENDS"), named(chosen, "FIXTURES_REQUIRED")
            if needed == (tests, fixtures):
                return chosen
            tests, fixtures = needed

    def _announce(self, jobs: Iterable[_Job]) -> None:
        cases: dict[str, list[str | None]] = {}
        for job in jobs:
            cases.setdefault(job.binary.name, []).append(job.case)
        for binary, names in cases.items():
            self.emit(CasesListed(cell=self.cell, binary=binary, cases=tuple(names)))

    def _has_devices(self, rule: TestRule) -> bool:
        return self.launcher.gpus_needed(rule) <= len(self.launcher.devices or ())

    def _submit(self, job: _Job) -> Future[CaseResult]:
        on_gpu = self.launcher.gpus_needed(job.rule) and self._has_devices(job.rule)
        return (self.gpu_workers if on_gpu else self.cpu_workers).submit(self._finish, job)

    def _finish(self, job: _Job, blocker: CaseResult | None = None) -> CaseResult:
        cause, why = self._obstacle(job, blocker)
        judgement = Judgement(Verdict.NOT_RUN, why) if cause else self._judge(job)
        outcome = judgement.outcome
        red = outcome if judgement.verdict in FAILING else None
        result = CaseResult(
            binary=job.binary.name,
            case=job.case,
            verdict=judgement.verdict,
            seconds=round(outcome.seconds, 4) if outcome else 0.0,
            message=_shortened(judgement.message, _MESSAGE_CHARACTERS),
            cause=cause,
            output=_shortened(red.output, KEPT_BYTES + 100) if red else "",
        )
        self.emit(CaseFinished(cell=self.cell, result=result))
        return result

    def _obstacle(self, job: _Job, blocker: CaseResult | None) -> tuple[Cause | None, str]:
        """What keeps a case that should run from running."""
        if _is_disabled(job):
            return None, ""
        if job.binary.left_out_of_ctest and not job.rule.run:
            return Cause.UNREGISTERED, (
                "CTest knows other binaries, but not this one. To run it, add a [[tests]] rule "
                f'with when = {{ binary = "{job.binary.name}" }} and run = true.'
            )
        if job.binary.command and not self._has_devices(job.rule):
            needed = counted(self.launcher.gpus_needed(job.rule), "GPU")
            return Cause.NO_DEVICE, f"needs {needed}; {self.why_no_device}"
        if blocker:
            why = f"its fixture's set-up, {blocker.binary}, is {blocker.verdict}"
            return blocker.cause or Cause.FIXTURE, why
        return None, ""

    def _judge(self, job: _Job) -> Judgement:
        binary = job.binary
        if _is_disabled(job):
            return Judgement(Verdict.DISABLED)
        if not binary.command:
            return Judgement(
                Verdict.FAILED,
                "its program was not built, or does not exist. If it is a target that the build "
                'leaves out, write targets = ["all", "that_target"] under [project].',
            )
        for file in binary.listed("REQUIRED_FILES"):
            if not (binary.cwd / file).exists():
                return Judgement(Verdict.FAILED, f"the required file {file} does not exist")
        try:
            with self.launcher.ready(binary, job.rule, split=job.split) as launch:
                if job.split and binary.framework and job.case:
                    return binary.framework.run_case(launch, job.case)
                return _judge_whole(job, launch)
        except ctest.BadRegistration as error:
            return Judgement(Verdict.FAILED, str(error))


def _can_split(binary: Binary, rule: TestRule) -> bool:
    return bool(binary.framework) and not (binary.whole or rule.launcher)


def _judge_whole(job: _Job, launch: Launch) -> Judgement:
    """By CTest's rules, less the ways in which they take a framework's failure for a pass."""
    binary, framework = job.binary, job.binary.framework
    if not framework:
        return ctest.judge(binary, launch())
    outcome, cut_short = framework.run_whole(launch)
    if outcome.code:
        # A suite's failed set-up is printed as a skip.
        binary = binary.without_skips_of(framework)
    judgement = ctest.judge(binary, outcome)
    if judgement.verdict is Verdict.PASSED and outcome.ok:
        if cut_short:
            why = f"the process ended inside a case, with {outcome.ending}"
            return Judgement(Verdict.CRASHED, why, outcome)
        if job.empty:
            why = "it has no case. Check its filter, and that the linker keeps its test objects."
            return Judgement(Verdict.SKIPPED, why, outcome)
    return judgement


def _is_disabled(job: _Job) -> bool:
    framework = job.binary.framework
    by_name = framework and job.case and framework.is_disabled(job.case)
    return bool(by_name or job.binary.properties.get("DISABLED"))


def _shortened(text: str, most: int) -> str:
    half = most // 2
    return text if len(text) <= most else f"{text[:half]}\n[cut]\n{text[-half:]}"


def _results(futures: Sequence[Future[_T]]) -> list[_T]:
    """Waits for all, even if one raises, so that no process outlives the hold on its tree."""
    wait(futures)
    return [future.result() for future in futures]
