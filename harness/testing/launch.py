"""Starts one test process, and holds it to the time limit of whatever case it is in."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

from harness.model.results import Attempt
from harness.system import endings, process
from harness.system.process import Outcome
from harness.system.strays import Mark
from harness.testing import launchers, sanitizers
from harness.testing.witness import Witness

_PROGRESS_SECONDS = 2.0
# For the other ranks to finish what they can, and for the launcher to say what happened.
_AFTER_DEAD_RANK_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class Launch:
    """All that is settled about a process. A framework adds its arguments."""

    prefix: Sequence[str]
    command: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    scratch: Path
    """A folder that belongs to this process alone."""
    limit: Callable[[str | None], float]
    """The seconds allowed for a case; for None, between cases."""
    total: float = math.inf
    """The seconds allowed for the whole process."""
    patience: float = math.inf
    """After this long the process is given up, which is no verdict on it."""
    ranks: int = 0
    """How many may report apart, under MPI."""
    workers: int = 0
    """How many a framework that spreads its cases by itself may start."""
    seats: Sequence[Mapping[str, str]] = ()
    """For each worker, the variables that give it its devices."""
    keep: int = process.KEPT_BYTES
    linger: bool = False
    hear_out: bool = False
    unwatched: float = 0.0
    """For this long after its start, what it reports is not read."""
    on_output: Callable[[bytes], float | None] | None = None
    """May return a new `total`, which counts from that moment."""
    progress: Callable[[Mapping[str, Attempt]], None] | None = None
    mark: Mark
    stop: Event

    @property
    def is_for_windows(self) -> bool:
        return sys.platform == "win32" or self.is_under_wine

    @property
    def is_under_wine(self) -> bool:
        """The name of the program says nothing: some projects end theirs in .exe everywhere."""
        words = [*self.prefix, *self.command[:3]]
        loaders = ("/wine", "/wine64", self.env.get("WINELOADER") or "/wine")
        return any(f"/{word}".endswith(loaders) for word in words)

    def folders(self) -> list[Path]:
        """One for each rank's files."""
        if not self.ranks:
            return [self.scratch]
        folders = [self.scratch / str(rank) for rank in range(self.ranks)]
        for folder in folders:
            folder.mkdir(exist_ok=True)
        return folders

    def __call__(
        self,
        arguments: Callable[[Path], Sequence[str]] = lambda folder: (),
        witnesses: Sequence[Witness] = (),
    ) -> "Ending":
        """`arguments` is asked for each of the `folders`."""
        folders = self.folders()
        if self.ranks:
            wrapper = launchers.by_rank(
                folders, [arguments(folder) for folder in folders], self.env
            )
            command = [*self.prefix, *wrapper, *self.command]
        else:
            command = [*self.prefix, *self.command, *arguments(self.scratch)]
        watch = _Watch(self, witnesses)
        outcome = process.run(
            command,
            cwd=self.cwd,
            env=self.env,
            keep=self.keep,
            watch=watch,
            keep_children=self.linger,
            wait_for_eof=self.hear_out,
            mark=self.mark,
        )
        watch.look()
        if outcome.code and self.is_under_wine:
            outcome = replace(outcome, code=endings.restored(outcome.code, outcome.output))
        if outcome.ok and self.ranks and any(map(launchers.rank_code, folders)):
            outcome = replace(outcome, code=1)
        if watch.dead_rank:
            outcome = replace(outcome, code=watch.dead_rank[1], timed_out=False)
        return Ending(
            outcome=outcome,
            abandoned=watch.abandoned,
            report=watch.report or sanitizers.report_in(outcome.output),
            exceeded_total=self.total if outcome.timed_out and watch.exceeded_total else 0.0,
            dead_rank=watch.dead_rank[0] if watch.dead_rank else None,
            busy=watch.last_busy - (watch.first_busy or watch.last_busy),
            in_case=watch.stalled_for or time.monotonic() - watch.last_step,
        )


@dataclass(frozen=True, kw_only=True)
class Ending:
    outcome: Outcome
    abandoned: bool = False
    """The run stopped, or patience ran out. The outcome then says nothing."""
    report: str = ""
    """The first line of what looks like a sanitizer's report, from anywhere in the output."""
    exceeded_total: float = 0.0
    """The limit for the whole process, if it was ended for that."""
    dead_rank: int | None = None
    busy: float = 0.0
    """From the start of the first case to the end of the last."""
    in_case: float = 0.0
    """Since a case last started or ended."""


@dataclass
class _Watch:
    launch: Launch
    witnesses: Sequence[Witness]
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
        for witness in self.witnesses[:1]:
            witness.printed(chunk)
        if self.launch.on_output and (total := self.launch.on_output(chunk)) is not None:
            self._end = time.monotonic() + total
            self._next_step = math.inf

    def is_overdue(self) -> bool:
        if time.monotonic() < self._start + self.launch.unwatched:
            return False
        now = self.look()
        if self.launch.progress and self.witnesses and now > self._reported + _PROGRESS_SECONDS:
            self._reported = now
            self.launch.progress(self.witnesses[0].news())
        if now > min(self._end, self._next_step) or any(w.overflow for w in self.witnesses):
            self.stalled_for = now - self.last_step
            self.exceeded_total = now > self._start + self.launch.total
            return True
        self.abandoned = self.launch.stop.is_set() or now > self._start + self.launch.patience
        return self.abandoned

    def look(self) -> float:
        # Read before the witnesses, so that a rank's last words are in before it counts as dead.
        ranks = self.witnesses if self.launch.ranks else ()
        codes = [launchers.rank_code(witness.folder) for witness in ranks]
        for witness in self.witnesses:
            witness.poll()
        now = time.monotonic()
        if (steps := sum(witness.steps for witness in self.witnesses)) != self._steps:
            self._steps, self.last_step = steps, now
            limit = self.launch.limit
            running = [case for witness in self.witnesses for case in witness.running]
            self._next_step = now + max(map(limit, running), default=limit(None))
            cases = sum(len(witness.ended) for witness in self.witnesses)
            if running or cases != self._cases:
                self._cases, self.last_busy = cases, now
                self.first_busy = self.first_busy or now
        for rank, code in enumerate(codes):
            witness = self.witnesses[rank]
            # A rank may leave the tests to the others, but not by failing.
            involved = witness.began or (code and any(other.began for other in ranks))
            if code is not None and involved and not (witness.finished or self.dead_rank):
                self.dead_rank = rank, code
                self._end = min(self._end, now + _AFTER_DEAD_RANK_SECONDS)
        return now
