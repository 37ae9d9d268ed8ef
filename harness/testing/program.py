"""A binary under its rules: what a process of it needs, and how one is started."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from harness.matrix.rules import CaseRules
from harness.model.matrix import TestRule
from harness.model.results import Attempt
from harness.system.files import contains
from harness.system.process import KEPT_BYTES
from harness.system.strays import Mark
from harness.system.turns import Needs, Priority
from harness.testing import launchers, properties, sanitizers
from harness.testing.binary import Binary, Case
from harness.testing.frameworks import FRAMEWORKS
from harness.testing.launch import Launch
from harness.testing.lease import Lease
from harness.testing.process_folders import TEMPORARY, ProcessFolders
from harness.testing.resources import COUNT, ResourceRequest, request_of
from harness.testing.stage import Stage
from harness.testing.timeline import Execution
from harness.testing.verdicts.rerun_budget import RerunBudget

_T = TypeVar("_T")
_UNCOUNTED_RANKS = 64
# Most processes with one case end sooner, and following them would cost more than they do.
_UNWATCHED_SECONDS = 0.03
_CONFLICTS = "known conflicts"
_LEAK_CHECKERS = (b"__asan_init", b"__lsan_init", b"liblsan.so")
_IGNORED = (
    *(prefix for framework in FRAMEWORKS for prefix in framework.ignored_variables),
    *("PYTEST_ADDOPTS", "PYTEST_XDIST_WORKER", "PYTEST_CURRENT_TEST", COUNT),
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
    budget: RerunBudget
    has_needs: bool = False
    """It requires a fixture or depends on another test."""
    awaited: bool = False
    """Another test has such a need of it."""
    precedes_ordered: bool = False
    """It is, or comes before, a test that was found to rely on CTest's order."""

    @property
    def related(self) -> bool:
        return self.has_needs or self.awaited

    @property
    def may_linger(self) -> bool:
        """Tell whether it may leave a server running for later tests."""
        return self.awaited or not self.binary.framework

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
    def wants_split(self) -> bool:
        """Tell whether the user asked for splitting, or CTest has no way of its own to run it."""
        if self.rule.split is None:
            return self.stage.policy.split or not self.binary.ctest_names
        return self.rule.split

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

    @cached_property
    def _folders(self) -> ProcessFolders:
        return ProcessFolders(self.stage.scratch)

    def limit(self, case: str | None) -> float:
        registered = self.binary.properties.get("TIMEOUT")
        default = self.stage.policy.timeout if registered is None else registered or math.inf
        return self.rules.of(case).timeout or default

    def total_limit(self, cases: Iterable[Case]) -> float:
        """Return CTest's TIMEOUT for a process with these cases, unless a rule sets their own."""
        limit = self.binary.properties.get("TIMEOUT")
        overruled = self.rule.timeout or (
            limit and self.rules.vary and any(self.rules.of(case).timeout for case in cases)
        )
        return math.inf if overruled or not limit else float(limit)

    @cached_property
    def resources(self) -> ResourceRequest | None:
        """Read the resource file when it is first needed, since a fixture may write it."""
        return request_of(self.binary)

    async def turn(
        self,
        seconds: float,
        apart: Apart = Apart.NO,
        *,
        workers: int = 0,
        cases: Sequence[Case] = (),
        experiment: Mark | None = None,
    ) -> Lease:
        """Wait until a process of about that many seconds may start. `cases` are those known."""
        take = partial(self._take, seconds, apart, workers, cases, experiment)
        return await (take() if experiment else self.stage.gate.admit(take))

    async def _take(
        self,
        seconds: float,
        apart: Apart,
        workers: int,
        cases: Sequence[Case],
        experiment: Mark | None,
    ) -> Lease:
        urgent = self.stage.policy.fail_fast and (apart is Apart.PROJECT or bool(experiment))
        needs = replace(self._locked(apart, cases), workers=max(workers, 1), urgent=urgent)
        with ExitStack() as held:
            # A listing, which is the only process of unknown length, uses no resource.
            request = self.resources if seconds < math.inf else None
            variables = await self.stage.resources.take(request, held) if request else {}
            turn = await self.stage.turns.take(needs, self._priority(seconds, needs, apart))
            held.callback(turn.release)
            return Lease(
                gpus=turn.gpus,
                workers=min(workers, turn.workers),
                variables=variables,
                is_solitary=turn.is_solitary,
                held=held.pop_all(),
                experiment=experiment,
            )

    def _locked(self, apart: Apart, cases: Sequence[Case]) -> Needs:
        """Return its needs, with the locks that keep it from what it must not run beside."""
        needs, name, conflicts = self._needs, self.binary.name, self.stage.conflicts
        shared, exclusive = [], list(needs.exclusive)
        if apart is Apart.BINARY:
            exclusive.append(f"binary {name}")
        elif not self.runs_whole:
            shared.append(f"binary {name}")
        if (victims := conflicts.victims(name)) and not victims.isdisjoint([None, *cases]):
            exclusive.append(_CONFLICTS)
        elif conflicts.is_neighbour(name):
            shared.append(_CONFLICTS)
        serial = needs.serial or apart is Apart.PROJECT
        return replace(needs, serial=serial, shared=tuple(shared), exclusive=tuple(exclusive))

    def _priority(self, seconds: float, needs: Needs, apart: Apart) -> Priority:
        """Put the longest first, but what others wait for, or needs a GPU, before them."""
        rank = 2 * self.awaited + bool(needs.gpus) + 4 * needs.urgent
        if apart is Apart.PROJECT and not needs.urgent:
            rank, seconds = -1, 0
        elif seconds == math.inf:
            rank = 4  # A listing makes work for the other cores.
        return -rank, -seconds, self.number

    async def start(
        self,
        lease: Lease,
        act: Callable[[Launch], _T],
        cases: Sequence[Case],
        *,
        patience: float = math.inf,
        progress: Callable[[Mapping[str, Attempt]], None] | None = None,
    ) -> tuple[_T, Execution]:
        """Use the lease up for a process with these cases, and put it on the run's timeline."""
        # A server that it leaves may still use its folder, so that one is not handed out again.
        folders = ProcessFolders(self.stage.scratch) if self.may_linger else self._folders
        execution = Execution(
            cell=self.stage.cell,
            binary=self.binary.name,
            cases=cases,
            gpus=lease.gpus,
            workers=lease.workers,
            variables=lease.variables,
        )

        def blocking() -> _T:
            scratch = folders.take()
            try:
                return act(self._launch(lease, scratch, cases, patience, progress))
            finally:
                execution.left_files = folders.give_back(scratch)

        try:
            if lease.experiment:
                # An experiment may run more processes at once than the run has cores.
                with ThreadPoolExecutor(1) as thread:
                    return await asyncio.wrap_future(thread.submit(blocking)), execution
            self.stage.timeline.executions.append(execution)
            return await self.stage.turns.call(blocking), execution
        finally:
            execution.end, execution.is_solitary = time.time(), lease.is_solitary()
            lease.release()

    def _launch(
        self,
        lease: Lease,
        scratch: Path,
        cases: Sequence[Case],
        patience: float,
        progress: Callable[[Mapping[str, Attempt]], None] | None,
    ) -> Launch:
        binary, whole = self.binary, self.runs_whole
        ranks = (
            self.is_mpi and not whole and (launchers.rank_count(self.prefix) or _UNCOUNTED_RANKS)
        )
        matched = whole and any(map(binary.listed, properties.OUTPUT_PROPERTIES))
        # Discovered cases that share a process each have the TIMEOUT to themselves.
        is_one_test = len(cases) == 1 or (cases and not binary.cases)
        seats = [self.stage.selecting(seat.split(",")) for seat in lease.gpus]
        return Launch(
            prefix=self.prefix,
            command=binary.command,
            cwd=binary.cwd,
            env=self._environment(lease, seats, scratch),
            scratch=scratch,
            limit=self.limit,
            total=self.total_limit(cases) if is_one_test else math.inf,
            patience=patience,
            ranks=ranks,
            workers=lease.workers,
            seats=seats,
            keep=properties.MATCHED_BYTES if matched else KEPT_BYTES,
            hear_out=matched,
            unwatched=_UNWATCHED_SECONDS if len(cases) == 1 else 0.0,
            linger=self.may_linger,
            on_output=properties.timeout_after_match(binary),
            progress=progress,
            mark=lease.experiment or self.stage.mark,
            stop=self.stage.stop,
        )

    def _environment(
        self, lease: Lease, seats: Sequence[Mapping[str, str]], scratch: Path
    ) -> dict[str, str]:
        # The ids in a resource file count all of the host's GPUs.
        sees_all = seats and lease.variables and self.resources and self.resources.has_gpus
        devices = {} if sees_all else seats[0] if seats else self.stage.selecting(())
        env = {**self.stage.env, **devices}
        # Tests that were written to run one after another share temporary names. Related ones
        # may mean to, and with one core nothing can collide.
        shares = self.related or self.precedes_ordered or self.stage.turns.jobs == 1
        temporary = (
            self.stage.scratch if shares or lease.shares_temporary else scratch
        ) / TEMPORARY
        if shares or lease.shares_temporary:
            temporary.mkdir(exist_ok=True)  # A test may have removed it.
        env |= {"TMPDIR": str(temporary), "TEST_TMPDIR": f"{temporary}/"}
        if sys.platform == "win32":
            env |= dict.fromkeys(("TMP", "TEMP"), str(temporary))
        env["PWD"] = str(self.binary.cwd)
        env = properties.environment(self.binary, env) | dict(self.rule.env) | dict(lease.variables)
        return sanitizers.environment(env, on_device=self.stage.devices is not None)
