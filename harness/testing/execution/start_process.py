"""Starts one process of a binary under its lease, with its directory and its environment."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from harness.system.process import KEPT_BYTES
from harness.system.verbose import logging_for_cell
from harness.testing.binary import CaseName
from harness.testing.ctest import properties
from harness.testing.files.process_dirs import TEMPORARY, ScratchDirectoryPool
from harness.testing.process import sanitizers, wrappers
from harness.testing.process.launch import TestLaunch
from harness.testing.program import TestProgram
from harness.testing.scheduling.lease import TestProcessLease
from harness.testing.scheduling.timeline import TestProcessRecord

_T = TypeVar("_T")
_UNCOUNTED_RANKS = 64
# Most processes with one case end sooner, and following them would cost more than they do.
_UNWATCHED_SECONDS = 0.03


async def start_process(
    program: TestProgram,
    lease: TestProcessLease,
    act: Callable[[TestLaunch], _T],
    cases: Sequence[CaseName],
) -> tuple[_T, TestProcessRecord]:
    """Call `act` on a thread to run a process with these cases, and then release the lease."""
    # A server that the process leaves may still use its directory, so that is not reused.
    directories = (
        ScratchDirectoryPool(program.context.scratch) if program.may_linger else program.directories
    )
    execution = TestProcessRecord(
        cell=program.context.cell,
        binary=program.binary.name,
        cases=cases,
        gpus=lease.gpus,
        workers=lease.workers,
        variables=lease.variables,
    )

    @logging_for_cell(program.context.cell)
    def blocking() -> _T:
        scratch = directories.take()
        try:
            with _temporary(program, lease, scratch, execution) as temporary:
                return act(_launch(program, lease, scratch, temporary, cases))
        finally:
            directories.give_back(scratch)

    try:
        if lease.experiment:
            # An experiment may run more processes at once than the run has cores.
            with ThreadPoolExecutor(1) as thread:
                return await asyncio.wrap_future(thread.submit(blocking)), execution
        program.context.timeline.executions.append(execution)
        return await program.context.scheduler.call(blocking), execution
    finally:
        execution.end, execution.is_solitary = time.time(), lease.is_solitary()
        lease.release()


@contextmanager
def _temporary(
    program: TestProgram, lease: TestProcessLease, scratch: Path, execution: TestProcessRecord
) -> Iterator[Path]:
    """Yield the process's TMPDIR, and afterwards pass on what it has left there."""
    shared, own = program.context.temporary, scratch / TEMPORARY
    # Tests that were written to run one after another use the same temporary names. Related ones
    # may mean to, and with one core nothing can collide.
    is_in_order = program.precedes_ordered or program.context.scheduler.jobs == 1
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
    program: TestProgram,
    lease: TestProcessLease,
    scratch: Path,
    temporary: Path,
    cases: Sequence[CaseName],
) -> TestLaunch:
    binary, context, whole = program.binary, program.context, program.runs_whole
    is_ranked = program.is_mpi and not whole
    matched = whole and any(map(binary.listed, properties.OUTPUT_PROPERTIES))
    # Discovered cases that share a process each have the TIMEOUT to themselves.
    is_one_test = len(cases) == 1 or (cases and not binary.cases)
    worker_envs = [program.context.selecting(ids.split(",")) for ids in lease.gpus]
    return TestLaunch(
        prefix=program.prefix,
        command=binary.command,
        cwd=binary.cwd,
        env=_environment(program, lease, worker_envs, temporary),
        scratch=scratch,
        limit=program.limit,
        total=program.total_limit(cases) if is_one_test else math.inf,
        ranks=(wrappers.rank_count(program.prefix) or _UNCOUNTED_RANKS) if is_ranked else 0,
        workers=lease.workers,
        worker_envs=worker_envs,
        keep=properties.MATCHED_BYTES if matched else KEPT_BYTES,
        hear_out=matched,
        unwatched=_UNWATCHED_SECONDS if len(cases) == 1 else 0.0,
        linger=program.may_linger,
        on_output=properties.timeout_after_match(binary),
        mark=lease.experiment or (context.fixtures.mark if program.sets_up else context.mark),
        stop=program.context.stop,
    )


def _environment(
    program: TestProgram,
    lease: TestProcessLease,
    worker_envs: Sequence[Mapping[str, str]],
    temporary: Path,
) -> dict[str, str]:
    # The ids in a resource file count all of the host's GPUs.
    sees_all = worker_envs and lease.variables and program.resources and program.resources.has_gpus
    devices = {} if sees_all else worker_envs[0] if worker_envs else program.context.selecting(())
    env = {**program.context.env, **devices}
    env |= {"TMPDIR": str(temporary), "TEST_TMPDIR": f"{temporary}/"}
    if sys.platform == "win32":
        env |= dict.fromkeys(("TMP", "TEMP"), str(temporary))
    env["PWD"] = str(program.binary.cwd)
    env = properties.environment(program.binary, env) | {**program.rule.env, **lease.variables}
    return sanitizers.environment(env, on_device=program.context.devices is not None)
