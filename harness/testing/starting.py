"""Starts one process of a binary under its lease, with its folder and its environment."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from harness.model.results import Attempt
from harness.system.process import KEPT_BYTES
from harness.system.verbose import logging_for_cell
from harness.testing import launchers, properties, sanitizers
from harness.testing.binary import Case
from harness.testing.launch import Launch
from harness.testing.lease import Lease
from harness.testing.process_folders import TEMPORARY, ProcessFolders
from harness.testing.program import Program
from harness.testing.timeline import Execution

_T = TypeVar("_T")
_UNCOUNTED_RANKS = 64
# Most processes with one case end sooner, and following them would cost more than they do.
_UNWATCHED_SECONDS = 0.03


async def start_process(
    program: Program,
    lease: Lease,
    act: Callable[[Launch], _T],
    cases: Sequence[Case],
    *,
    patience: float = math.inf,
    progress: Callable[[Mapping[str, Attempt]], None] | None = None,
) -> tuple[_T, Execution]:
    """Use the lease up for a process with these cases, and put it on the run's timeline."""
    # A server that it leaves may still use its folder, so that one is not handed out again.
    folders = ProcessFolders(program.stage.scratch) if program.may_linger else program.folders
    execution = Execution(
        cell=program.stage.cell,
        binary=program.binary.name,
        cases=cases,
        gpus=lease.gpus,
        workers=lease.workers,
        variables=lease.variables,
    )

    @logging_for_cell(program.stage.cell)
    def blocking() -> _T:
        scratch = folders.take()
        try:
            with _temporary(program, lease, scratch, execution) as temporary:
                return act(_launch(program, lease, scratch, temporary, cases, patience, progress))
        finally:
            folders.give_back(scratch)

    try:
        if lease.experiment:
            # An experiment may run more processes at once than the run has cores.
            with ThreadPoolExecutor(1) as thread:
                return await asyncio.wrap_future(thread.submit(blocking)), execution
        program.stage.timeline.executions.append(execution)
        return await program.stage.turns.call(blocking), execution
    finally:
        execution.end, execution.is_solitary = time.time(), lease.is_solitary()
        lease.release()


@contextmanager
def _temporary(
    program: Program, lease: Lease, scratch: Path, execution: Execution
) -> Iterator[Path]:
    """Yield the process's TMPDIR, and afterwards pass on what it has left there."""
    shared, own = program.stage.temporary, scratch / TEMPORARY
    # Tests that were written to run one after another use the same temporary names. Related ones
    # may mean to, and with one core nothing can collide.
    is_in_order = program.precedes_ordered or program.stage.turns.jobs == 1
    if program.related or is_in_order or lease.shares_temporary:
        yield shared.path
        shared.check()
    elif program.wants_split or not execution.cases:
        yield own
        execution.left_files = own.is_dir() and any(own.iterdir())
    else:
        given = shared.copy_to(own)
        yield own
        execution.left_files = shared.take_from(own, given)


def _launch(
    program: Program,
    lease: Lease,
    scratch: Path,
    temporary: Path,
    cases: Sequence[Case],
    patience: float,
    progress: Callable[[Mapping[str, Attempt]], None] | None,
) -> Launch:
    binary, stage, whole = program.binary, program.stage, program.runs_whole
    ranks = (
        program.is_mpi and not whole and (launchers.rank_count(program.prefix) or _UNCOUNTED_RANKS)
    )
    matched = whole and any(map(binary.listed, properties.OUTPUT_PROPERTIES))
    # Discovered cases that share a process each have the TIMEOUT to themselves.
    is_one_test = len(cases) == 1 or (cases and not binary.cases)
    seats = [program.stage.selecting(seat.split(",")) for seat in lease.gpus]
    return Launch(
        prefix=program.prefix,
        command=binary.command,
        cwd=binary.cwd,
        env=_environment(program, lease, seats, temporary),
        scratch=scratch,
        limit=program.limit,
        total=program.total_limit(cases) if is_one_test else math.inf,
        patience=patience,
        ranks=ranks,
        workers=lease.workers,
        seats=seats,
        keep=properties.MATCHED_BYTES if matched else KEPT_BYTES,
        hear_out=matched,
        unwatched=_UNWATCHED_SECONDS if len(cases) == 1 else 0.0,
        linger=program.may_linger,
        on_output=properties.timeout_after_match(binary),
        progress=progress,
        mark=lease.experiment or (stage.fixtures.mark if program.sets_up else stage.mark),
        stop=program.stage.stop,
    )


def _environment(
    program: Program, lease: Lease, seats: Sequence[Mapping[str, str]], temporary: Path
) -> dict[str, str]:
    # The ids in a resource file count all of the host's GPUs.
    sees_all = seats and lease.variables and program.resources and program.resources.has_gpus
    devices = {} if sees_all else seats[0] if seats else program.stage.selecting(())
    env = {**program.stage.env, **devices}
    env |= {"TMPDIR": str(temporary), "TEST_TMPDIR": f"{temporary}/"}
    if sys.platform == "win32":
        env |= dict.fromkeys(("TMP", "TEMP"), str(temporary))
    env["PWD"] = str(program.binary.cwd)
    env = (
        properties.environment(program.binary, env) | dict(program.rule.env) | dict(lease.variables)
    )
    return sanitizers.environment(env, on_device=program.stage.devices is not None)
