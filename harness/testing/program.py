"""A binary under its rules: what a process of it needs, and how one is started."""

import math
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from harness.matrix.rules import CaseRules
from harness.model.matrix import TestRule
from harness.model.results import Attempt
from harness.system.files import contains
from harness.system.process import KEPT_BYTES
from harness.system.turns import Needs, Turn
from harness.testing import launchers, properties, sanitizers
from harness.testing.binary import Binary
from harness.testing.frameworks import FRAMEWORKS
from harness.testing.launch import Launch
from harness.testing.stage import Stage

_T = TypeVar("_T")
_UNCOUNTED_RANKS = 64
_LEAK_CHECKERS = (b"__asan_init", b"__lsan_init", b"liblsan.so")
_IGNORED = (
    *(prefix for framework in FRAMEWORKS for prefix in framework.ignored_variables),
    *("PYTEST_ADDOPTS", "PYTEST_XDIST_WORKER", "PYTEST_CURRENT_TEST"),
)


def inheritable(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(_IGNORED)}


class Apart(Enum):
    """What may not run beside a process, in any cell."""

    NO = "nothing"
    BINARY = "the same binary"
    PROJECT = "any test"


@dataclass(frozen=True, kw_only=True)
class Program:
    stage: Stage
    binary: Binary
    rules: CaseRules
    rule: TestRule
    """The one that its processes run under."""
    number: int
    """Its place in CTest's order."""
    related: bool = False
    """It has fixtures or dependencies, or is one."""
    awaited: bool = False

    @cached_property
    def prefix(self) -> list[str]:
        own, registered = self.rule.launcher or (), self.binary.prefix
        if not registered and "".join(self.binary.command[:1]).endswith(".exe"):
            registered = self.stage.emulator  # CMake adds it only where a test names a target.
        # A rule's mpirun takes the place of a registered one.
        both = launchers.is_mpi(own) and launchers.is_mpi(registered)
        return launchers.made_strict([*own, *(() if both else registered)])

    @cached_property
    def is_mpi(self) -> bool:
        return launchers.is_mpi([*self.prefix, *self.binary.command[:1]])

    @cached_property
    def checks_at_exit(self) -> bool:
        """Whether a leak checker is in it, or a checker in front of it."""
        inside = contains(Path(self.binary.command[0]), _LEAK_CHECKERS)
        return inside or launchers.has_checker(self.prefix)

    @property
    def runs_whole(self) -> bool:
        binary = self.binary
        return not binary.framework or binary.whole or launchers.may_leave_host(self.prefix)

    @property
    def gpus(self) -> int:
        if self.stage.devices is None:
            return 0
        return 1 if self.rule.gpus is None else self.rule.gpus

    @property
    def has_devices(self) -> bool:
        return self.gpus <= len(self.stage.devices or ())

    @cached_property
    def width(self) -> int:
        """How many of its processes can run at once."""
        needs = self._needs
        if needs.serial or needs.exclusive:
            return 1
        width = self.stage.turns.jobs // needs.cores
        if needs.gpus:
            width = min(width, len(needs.devices) // needs.gpus * needs.processes_per_gpu)
        return max(width, 1)

    @cached_property
    def _needs(self) -> Needs:
        binary = self.binary
        ranks = launchers.rank_count([*self.prefix, *binary.command]) if self.is_mpi else None
        locks = [f"lock {name}" for name in binary.listed("RESOURCE_LOCK")]
        return Needs(
            cores=max(binary.properties.get("PROCESSORS", 1), ranks or 1),
            serial=bool(self.rule.serial or binary.properties.get("RUN_SERIAL")),
            # Their ranks meet on a fixed port more often than not.
            exclusive=(*dict.fromkeys(locks), *(["mpi"] if self.is_mpi else [])),
            devices=self.stage.devices or (),
            gpus=self.gpus if self.has_devices else 0,
            processes_per_gpu=self.rule.processes_per_gpu or 1,
        )

    def limit(self, case: str | None) -> float:
        registered = self.binary.properties.get("TIMEOUT")
        default = self.stage.policy.timeout if registered is None else registered or math.inf
        return self.rules.of(case).timeout or default

    async def turn(self, seconds: float, apart: Apart = Apart.NO, *, workers: int = 0) -> Turn:
        """The longest go first, but what others wait for, or needs a GPU, goes before them."""
        needs, policy = self._needs, self.stage.policy
        own = () if self.runs_whole else (f"binary {self.binary.name}",)
        urgent = policy.fail_fast and apart is not Apart.NO
        rank = 2 * self.awaited + bool(needs.gpus) + 4 * urgent
        if apart is Apart.PROJECT and not urgent:
            rank, seconds = -1, 0
        elif seconds == math.inf:
            rank = 4  # A listing makes work for the other cores.
        elif self.stage.turns.jobs == 1:
            rank, seconds = 4 * urgent, 0  # No order is quicker than another, and CTest's is safe.
        asked = replace(
            needs,
            serial=needs.serial or apart is Apart.PROJECT,
            shared=own if apart is Apart.NO else (),
            exclusive=needs.exclusive + (own if apart is Apart.BINARY else ()),
            workers=max(workers, 1),
            urgent=urgent,
        )
        return await self.stage.turns.take(asked, (-rank, -seconds, self.number))

    async def start(
        self,
        turn: Turn,
        act: Callable[[Launch], _T],
        *,
        patience: float = math.inf,
        workers: int = 0,
        progress: Callable[[Mapping[str, Attempt]], None] | None = None,
    ) -> tuple[_T, bool]:
        """Uses the turn up. True means that no other test ran beside the process."""

        def blocking() -> _T:
            scratch = Path(tempfile.mkdtemp(prefix="", dir=self.stage.scratch))
            try:
                return act(self._launch(turn, scratch, patience, workers, progress))
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

        try:
            return await self.stage.turns.call(blocking), turn.is_solitary()
        finally:
            turn.release()

    def _launch(
        self,
        turn: Turn,
        scratch: Path,
        patience: float,
        workers: int,
        progress: Callable[[Mapping[str, Attempt]], None] | None,
    ) -> Launch:
        binary, whole = self.binary, self.runs_whole
        ranks = (
            self.is_mpi and not whole and (launchers.rank_count(self.prefix) or _UNCOUNTED_RANKS)
        )
        matched = whole and any(map(binary.listed, properties.OUTPUT_PROPERTIES))
        # Only CTest's own limit is meant for the whole of a framework's process.
        timed_whole = whole and "TIMEOUT" in binary.properties and not self.rule.timeout
        after_match = properties.timeout_after_match(binary)
        return Launch(
            prefix=self.prefix,
            command=binary.command,
            cwd=binary.cwd,
            env=self._environment(turn, scratch),
            scratch=scratch,
            limit=self.limit,
            total=self.limit(None) if timed_whole else math.inf,
            patience=patience,
            ranks=ranks,
            workers=workers,
            seats=self._seats(turn),
            keep=properties.MATCHED_BYTES if matched else KEPT_BYTES,
            hear_out=matched,
            # It may start a server for later tests.
            linger=self.awaited or not binary.framework,
            on_output=after_match,
            progress=progress,
            mark=self.stage.mark,
            stop=self.stage.stop,
        )

    def _seats(self, turn: Turn) -> list[Mapping[str, str]]:
        return [self.stage.selecting(seat.split(",")) for seat in turn.gpus]

    def _environment(self, turn: Turn, scratch: Path) -> dict[str, str]:
        env = {**self.stage.env, **next(iter(self._seats(turn)), self.stage.selecting(()))}
        # Tests that were written to run one after another share temporary names. Related ones
        # may mean to.
        temporary = (self.stage.scratch if self.related else scratch) / "tmp"
        temporary.mkdir(exist_ok=True)
        env |= {"TMPDIR": str(temporary), "TEST_TMPDIR": f"{temporary}/"}
        if sys.platform == "win32":
            env |= dict.fromkeys(("TMP", "TEMP"), str(temporary))
        env["PWD"] = str(self.binary.cwd)
        env = properties.environment(self.binary, env) | dict(self.rule.env)
        return sanitizers.environment(env, on_device=self.stage.devices is not None)
