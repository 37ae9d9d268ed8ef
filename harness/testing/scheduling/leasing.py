"""Asks for the cores, GPUs, locks and CTest resources that one process of a binary needs."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from enum import Enum

from harness.scheduler.gpus import GpuClaim
from harness.scheduler.resources import Priority, SchedulerRequest
from harness.system.orphans import ProcessTag
from harness.testing.binary import CaseName
from harness.testing.gpus.demand import LEAST_FRACTION, FixedGpuClaim
from harness.testing.program import TestProgram

_CONFLICTS = "known conflicts"


@dataclass
class TestProcessLease:
    """The cores, GPUs, locks and CTest resources that were granted to a process."""

    gpus: list[str]
    """This holds CUDA_VISIBLE_DEVICES for each worker."""
    workers: int
    """A framework that is parallel by itself may start so many workers. With 0, it starts none."""
    variables: Mapping[str, str]
    experiment: ProcessTag | None = None
    """This tags the process of an experiment, all of whose children end with that experiment."""
    is_solitary: Callable[[], bool] = lambda: False
    has_shared_gpu: Callable[[], bool] = lambda: False
    gpu_claim: GpuClaim | None = None
    held: ExitStack = field(default_factory=ExitStack)
    max_wait: float = math.inf
    """After so many seconds the process is abandoned, and gets no verdict."""
    shares_temporary: bool = False
    """If true, the process uses the temporary directory of the whole cell, as under CTest."""

    def release(self) -> None:
        self.held.close()


class TestIsolation(Enum):
    """The tests that must not run at the same time as a process, in any cell."""

    NO = "nothing"
    BINARY = "the same binary"
    PROJECT = "any test"


async def take_lease(
    program: TestProgram,
    seconds: float,
    isolation: TestIsolation = TestIsolation.NO,
    *,
    workers: int = 0,
    cases: Sequence[CaseName] = (),
    experiment: ProcessTag | None = None,
    may_share_gpu: bool = False,
) -> TestProcessLease:
    """Wait until a process of about so many seconds may start. Give its cases if they are known.

    Only a first attempt may share its GPU, since any other is there to judge one.
    """
    context = program.context
    urgent = context.policy.fail_fast and (isolation is TestIsolation.PROJECT or bool(experiment))

    claim = program.gpu_claim if may_share_gpu else None
    if claim and seconds == math.inf:
        claim = FixedGpuClaim(LEAST_FRACTION)  # A listing makes a context at most.
    sharing = None if claim else (may_share_gpu and program.processes_per_gpu) or 1
    held = ExitStack()

    async def take() -> TestProcessLease:
        needs = _locked(program, isolation, cases)
        needs = replace(needs, workers=max(workers, 1), urgent=urgent, processes_per_gpu=sharing)
        with ExitStack() as taken:
            # A listing, which is the only process of unknown length, uses no resource.
            request = program.resources if seconds < math.inf else None
            variables = await context.resources.take(request, taken) if request else {}
            priority = _priority(program, seconds, needs, isolation)
            grant = await context.scheduler.take(needs, priority, claim)
            taken.callback(grant.release)
            held.push(taken.pop_all())
        return TestProcessLease(
            grant.gpus,
            min(workers, grant.workers),
            variables,
            experiment,
            is_solitary=grant.is_solitary,
            has_shared_gpu=grant.has_shared_gpu,
            gpu_claim=claim,
            held=held,
        )

    return await (take() if experiment else context.gate.admit(take, held))


def _locked(
    program: TestProgram, isolation: TestIsolation, cases: Sequence[CaseName]
) -> SchedulerRequest:
    """Return the program's needs, with the locks that keep conflicting tests away from it."""
    needs, name, conflicts = program.needs, program.binary.name, program.context.conflicts
    shared, exclusive = [], list(needs.exclusive)
    if isolation is TestIsolation.BINARY:
        exclusive.append(f"binary {name}")
    elif not program.runs_whole:
        shared.append(f"binary {name}")
    if (victims := conflicts.victims(name)) and not victims.isdisjoint([None, *cases]):
        exclusive.append(_CONFLICTS)
    elif conflicts.is_neighbour(name):
        shared.append(_CONFLICTS)
    serial = needs.serial or isolation is TestIsolation.PROJECT
    return replace(needs, serial=serial, shared=tuple(shared), exclusive=tuple(exclusive))


def _priority(
    program: TestProgram, seconds: float, needs: SchedulerRequest, isolation: TestIsolation
) -> Priority:
    """Rank a process. The longest go first, after those that are awaited or need a GPU."""
    rank = 2 * program.awaited + bool(needs.gpus) + 4 * needs.urgent
    if isolation is TestIsolation.PROJECT and not needs.urgent:
        rank, seconds = -1, 0
    elif seconds == math.inf:
        rank = 4  # A listing makes work for the other cores.
    return -rank, -seconds, program.number
