"""Starts one process of a binary under its lease, with its directory and its environment."""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from harness.model.results import CaseAttempt
from harness.system.process import KEPT_BYTES
from harness.system.verbose import logging_for_cell
from harness.testing.binary import CaseName
from harness.testing.ctest import properties
from harness.testing.ctest.resources import gets_gpus_from_ctest
from harness.testing.files.temporary import TEMPORARY, ScratchDirectoryPool
from harness.testing.process import sanitizers, wrappers
from harness.testing.process.launch import TestLaunch
from harness.testing.program import TestProgram
from harness.testing.scheduling.leasing import TestProcessLease
from harness.testing.scheduling.timeline import TestProcessRecord

_T = TypeVar("_T")
_Cases = Sequence[CaseName]
_UNCOUNTED_RANKS = 64
# Most processes with one case end sooner, and following them would cost more than they do.
_UNWATCHED_SECONDS = 0.03


async def start_process(
    program: TestProgram, lease: TestProcessLease, act: Callable[[TestLaunch], _T], cases: _Cases
) -> tuple[_T, TestProcessRecord]:
    """Call `act` on a thread to run a process with these cases, and then release the lease."""
    context = program.context
    # A server that the process leaves may still use its directory, so that is not reused.
    pool = ScratchDirectoryPool(context.scratch) if program.may_linger else program.directories
    execution = TestProcessRecord(
        context.cell, program.binary.name, cases, lease.gpus, lease.workers, lease.variables
    )

    @logging_for_cell(context.cell)
    def blocking() -> _T:
        scratch = pool.take()
        try:
            around = context.around_process(program.binary.name, cases)
            with _temporary(program, lease, scratch, execution) as temporary, around:
                return act(_launch(program, lease, cases, scratch, temporary))
        finally:
            pool.give_back(scratch)

    uuids = [uuid for own in lease.gpus for uuid in own.split(",")] if cases else []
    try:
        measuring = context.gpu_meter.measuring(program.binary.name, uuids)
        execution.gpu_use = lease.held.enter_context(measuring)
        if lease.experiment:
            # An experiment may run more processes at once than the run has cores.
            with ThreadPoolExecutor(1) as thread:
                return await asyncio.wrap_future(thread.submit(blocking)), execution
        context.timeline.executions.append(execution)
        return await context.scheduler.call(blocking), execution
    finally:
        execution.end, execution.is_solitary = time.time(), lease.is_solitary()
        execution.has_shared_gpu = lease.has_shared_gpu()
        lease.release()


def learn_gpu_need(
    program: TestProgram,
    lease: TestProcessLease,
    execution: TestProcessRecord,
    attempts: Iterable[CaseAttempt],
) -> None:
    """Note what a process's context cost, and what it took of a place that its demand got."""
    if not execution.gpu_use:
        program.demand.timings.context = 0.0  # The timings may have come from a cell with a GPU.
    elif execution.gpu_use.context_seconds is not None:
        program.demand.timings.context = execution.gpu_use.context_seconds
    if execution.gpu_use and lease.gpu_claim is program.demand:
        program.demand.record(execution.gpu_use, attempts, was_shared=execution.has_shared_gpu)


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
        shared.note_leftovers()
    elif program.wants_split or not execution.cases:
        yield own
        execution.left_files = own.is_dir() and any(own.iterdir())
    else:
        given = shared.copy_to(own)
        yield own
        execution.left_files = shared.take_from(own, given)


def _launch(
    program: TestProgram, lease: TestProcessLease, cases: _Cases, scratch: Path, temporary: Path
) -> TestLaunch:
    binary, context, whole = program.binary, program.context, program.runs_whole
    is_ranked = program.is_mpi and not whole
    matched = whole and any(map(binary.listed, properties.OUTPUT_PROPERTIES))
    # Discovered cases that share a process each have the TIMEOUT to themselves.
    is_one_test = len(cases) == 1 or (cases and not binary.cases)
    sanitizer, prefix, command = program.sanitized
    return TestLaunch(
        sanitizer=sanitizer,
        prefix=prefix,
        command=command,
        cwd=binary.cwd,
        env=_environment(program, lease, temporary),
        scratch=scratch,
        limit=program.limit,
        total=program.total_limit(cases) if is_one_test else math.inf,
        max_wait=lease.max_wait,
        ranks=(wrappers.rank_count(program.prefix) or _UNCOUNTED_RANKS) if is_ranked else 0,
        workers=lease.workers,
        worker_envs=[context.backend.selecting(ids.split(",")) for ids in lease.gpus],
        keep=properties.MATCHED_BYTES if matched else KEPT_BYTES,
        wait_for_eof=matched,
        unwatched=_UNWATCHED_SECONDS if len(cases) == 1 else 0.0,
        keep_children=program.may_linger,
        on_output=properties.timeout_after_match(binary, program.slowdown),
        mark=lease.experiment or (context.fixtures.mark if program.sets_up else context.mark),
        stop=context.stop,
    )


def _environment(program: TestProgram, lease: TestProcessLease, temporary: Path) -> dict[str, str]:
    # The ids in a resource file count all of the host's GPUs.
    sees_all = lease.gpus and lease.variables and gets_gpus_from_ctest(program.binary)
    ids = lease.gpus[0].split(",") if lease.gpus else ()
    env = {**program.context.env, **({} if sees_all else program.context.backend.selecting(ids))}
    env |= {"TMPDIR": str(temporary), "TEST_TMPDIR": f"{temporary}/"}
    if sys.platform == "win32":
        env |= dict.fromkeys(("TMP", "TEMP"), str(temporary))
    env["PWD"] = str(program.binary.cwd)
    env = properties.environment(program.binary, env) | {**program.rule.env, **lease.variables}
    if program.sanitized.sanitizer:
        # compute-sanitizer preloads its own libraries, and so they come before AddressSanitizer's.
        options = filter(None, ["verify_asan_link_order=0", env.get("ASAN_OPTIONS")])
        env["ASAN_OPTIONS"] = ":".join(options)
    return sanitizers.sanitizer_environment(env, on_device=program.context.devices is not None)
