"""Starts one test process, and enforces the time limit of the case that it is running."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

from harness.model.results import CaseAttempt
from harness.system import exit_codes, process
from harness.system.orphans import ProcessTag
from harness.system.process import CommandResult
from harness.testing.device_sanitizer.log import SanitizerLog
from harness.testing.device_sanitizer.process import SanitizedProcess
from harness.testing.device_sanitizer.tool import DeviceSanitizer
from harness.testing.process import sanitizers, wrappers
from harness.testing.process.monitor import ResultMonitor

ProgressCallback = Callable[[Mapping[str, CaseAttempt]], None]
_PROGRESS_SECONDS = 2.0
# This gives the other ranks time to finish what they can, and the launcher to say what happened.
_AFTER_DEAD_RANK_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class TestLaunch:
    """The command, environment and limits of one test process. Calling it runs the process."""

    prefix: Sequence[str]
    command: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    scratch: Path
    """This directory belongs to the process alone."""
    limit: Callable[[str | None], float]
    """This returns the seconds allowed for a case, or with None between two cases."""
    total: float = math.inf
    """The whole process may take so many seconds."""
    max_wait: float = math.inf
    """After so many seconds the process is abandoned, and gets no verdict."""
    ranks: int = 0
    """Under MPI, up to so many ranks report separately."""
    workers: int = 0
    """A framework that runs its cases in parallel by itself may start so many workers."""
    worker_envs: Sequence[Mapping[str, str]] = ()
    """For each worker, these variables select its devices."""
    keep: int = process.KEPT_BYTES
    """So many bytes of the output are kept."""
    keep_children: bool = False
    """If true, the process may leave children running."""
    wait_for_eof: bool = False
    """If true, the process has not ended while one of its children may still print."""
    unwatched: float = 0.0
    """The reports of the process are not read for so many seconds after its start."""
    on_output: Callable[[bytes], float | None] | None = None
    """This reads the output, and may return a new `total` that counts from that moment."""
    progress: ProgressCallback | None = None
    """This is called now and then with the cases that have passed meanwhile."""
    sanitizer: DeviceSanitizer | None = None
    """The process runs under this tool, which goes in front of the prefix."""
    halts_at_report: bool = False
    """If true, the process is killed as soon as that tool has reported a fault."""
    mark: ProcessTag
    stop: Event

    @property
    def is_for_windows(self) -> bool:
        return sys.platform == "win32" or self.is_under_wine

    @property
    def is_under_wine(self) -> bool:
        """Return whether Wine runs the program. Some projects use .exe on every system."""
        words = [*self.prefix, *self.command[:3]]
        loaders = ("/wine", "/wine64", self.env.get("WINELOADER") or "/wine")
        return any(f"/{word}".endswith(loaders) for word in words)

    def directories(self) -> list[Path]:
        """Return a directory for the files of each rank."""
        if not self.ranks:
            return [self.scratch]
        directories = [self.scratch / str(rank) for rank in range(self.ranks)]
        for directory in directories:
            directory.mkdir(exist_ok=True)
        return directories

    def __call__(
        self,
        arguments: Callable[[Path], Sequence[str]] = lambda directory: (),
        monitors: Sequence[ResultMonitor] = (),
    ) -> "TestProcessExit":
        """Run the process.

        `arguments` returns the framework's arguments for each rank's directory.
        """
        directories = self.directories()
        status = self.scratch / "own-status" if wrappers.hides_exit_status(self.prefix) else None
        if self.ranks:
            wrapper = wrappers.rank_wrapper(directories, [*map(arguments, directories)], self.env)
            command = [*self.prefix, *wrapper, *self.command]
        else:
            wrapper = wrappers.status_wrapper(status) if status else []
            command = [*self.prefix, *wrapper, *self.command, *arguments(self.scratch)]
        checked = SanitizedProcess(self.sanitizer, self.scratch) if self.sanitizer else None
        watch = _ProcessWatchdog(self, monitors, checked)
        outcome = process.run_process(
            checked.command(command) if checked else command,
            cwd=self.cwd,
            env=self.env,
            keep=self.keep,
            watch=watch,
            keep_children=self.keep_children,
            wait_for_eof=self.wait_for_eof,
            mark=self.mark,
        )
        watch.poll()
        device_log = None
        if checked:
            outcome, device_log = checked.conclude(outcome)
        elif status and outcome.ok:
            outcome = replace(outcome, code=wrappers.recorded_code(status) or 0)
        if outcome.code and self.is_under_wine:
            code = exit_codes.status_under_wine(outcome.code, outcome.output)
            outcome = replace(outcome, code=code)
        if outcome.ok and self.ranks and any(map(wrappers.rank_code, directories)):
            outcome = replace(outcome, code=1)
        if watch.dead_rank:
            outcome = replace(outcome, code=watch.dead_rank[1], timed_out=False)
        return TestProcessExit(
            outcome=outcome,
            abandoned=watch.abandoned,
            report=watch.report or sanitizers.report_in(outcome.output),
            exceeded_total=self.total if outcome.timed_out and watch.exceeded_total else 0.0,
            dead_rank=watch.dead_rank[0] if watch.dead_rank else None,
            busy=watch.last_busy - (watch.first_busy or watch.last_busy),
            in_case=watch.stalled_for or time.monotonic() - watch.last_step,
            device_log=device_log,
            was_halted=watch.was_halted,
            running=[case for monitor in monitors for case in monitor.running],
            cases_before_report=watch.cases_before_report,
        )


@dataclass(frozen=True, kw_only=True)
class TestProcessExit:
    """How a test process ended, and what the watchdog saw while it ran."""

    outcome: CommandResult
    abandoned: bool = False
    """If true, the run stopped or `max_wait` passed, so the outcome means nothing."""
    report: str = ""
    """This is the first line, anywhere in the output, that looks like a sanitizer's report."""
    exceeded_total: float = 0.0
    """If the process was killed for its total time, this is the limit that it exceeded."""
    dead_rank: int | None = None
    busy: float = 0.0
    """So many seconds passed from the start of the first case to the end of the last."""
    in_case: float = 0.0
    """So many seconds had passed since a case last started or ended."""
    device_log: SanitizerLog | None = None
    """This is what the device sanitizer showed, if the process ran under one."""
    was_halted: bool = False
    """If true, the process was killed for that tool's report, and not for its time."""
    running: Sequence[str] = ()
    """The process was inside these cases at its end. Workers and ranks may have one each."""
    cases_before_report: int = 0
    """So many cases had ended when that tool's log was last seen without a report."""


@dataclass
class _ProcessWatchdog:
    """The watchdog of a test process, which polls its monitors and decides when to kill it."""

    launch: TestLaunch
    monitors: Sequence[ResultMonitor]
    checked: SanitizedProcess | None
    was_halted: bool = False
    cases_before_report: int = 0
    abandoned: bool = False
    report: str = ""
    exceeded_total: bool = False
    dead_rank: tuple[int, int] | None = None
    first_busy: float | None = None
    last_busy: float = 0.0
    stalled_for: float = 0.0
    last_step: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._start = self._reported = self.last_step
        self._end = self._start + self.launch.total
        self._next_step = self._start + self.launch.limit(None)
        self._steps = self._cases = 0

    def printed(self, chunk: bytes) -> None:
        self.report = self.report or sanitizers.report_in_chunk(chunk)
        for monitor in self.monitors[:1]:
            monitor.printed(chunk)
        if self.launch.on_output and (total := self.launch.on_output(chunk)) is not None:
            self._end = time.monotonic() + total
            self._next_step = math.inf

    def is_overdue(self) -> bool:
        """Return whether the process has to be killed now."""
        if time.monotonic() < self._start + self.launch.unwatched:
            return False
        now = self.poll()
        if self.checked and self._follow_sanitizer(self.checked):
            return True
        if self.launch.progress and self.monitors and now > self._reported + _PROGRESS_SECONDS:
            self._reported = now
            self.launch.progress(self.monitors[0].new_passes())
        if now > min(self._end, self._next_step) or any(w.overflow for w in self.monitors):
            self.stalled_for = now - self.last_step
            self.exceeded_total = now > self._start + self.launch.total
            return True
        self.abandoned = self.launch.stop.is_set() or now > self._start + self.launch.max_wait
        return self.abandoned

    def _follow_sanitizer(self, checked: SanitizedProcess) -> bool:
        """Return whether to kill the process for a report of its device sanitizer."""
        if not self.launch.wait_for_eof:
            checked.end_leftovers()
        if self.launch.halts_at_report and self.monitors:
            first = self.monitors[0]
            if not checked.has_report():
                self.cases_before_report = len(first.ended)
            elif not first.finished:
                self.was_halted = bool(first.ended or first.running)
        return self.was_halted

    def poll(self) -> float:
        """Poll the monitors, move the deadline if there was progress, and return the time."""
        # The statuses are read first, so that a rank's last events are in before it counts as dead.
        ranks = self.monitors if self.launch.ranks else ()
        codes = [wrappers.rank_code(monitor.directory) for monitor in ranks]
        for monitor in self.monitors:
            monitor.poll()
        now = time.monotonic()
        if (steps := sum(monitor.steps for monitor in self.monitors)) != self._steps:
            self._steps, self.last_step = steps, now
            limit = self.launch.limit
            running = [case for monitor in self.monitors for case in monitor.running]
            self._next_step = now + max(map(limit, running), default=limit(None))
            cases = sum(len(monitor.ended) for monitor in self.monitors)
            if running or cases != self._cases:
                self._cases, self.last_busy = cases, now
                self.first_busy = self.first_busy or now
        for rank, code in enumerate(codes):
            monitor = self.monitors[rank]
            # A rank may leave the tests to the others, but not by failing.
            involved = monitor.began or (code and any(other.began for other in ranks))
            if code is not None and involved and not (monitor.finished or self.dead_rank):
                self.dead_rank = rank, code
                self._end = min(self._end, now + _AFTER_DEAD_RANK_SECONDS)
        return now
