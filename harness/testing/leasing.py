"""Asks for the cores, GPUs, locks and CTest resources that one process of a binary needs."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum
from functools import partial

from harness.system.strays import Mark
from harness.system.turns import Needs, Priority
from harness.testing.binary import Case
from harness.testing.lease import Lease
from harness.testing.program import Program

_CONFLICTS = "known conflicts"


class Apart(Enum):
    """What may not run beside a process, in any cell."""

    NO = "nothing"
    BINARY = "the same binary"
    PROJECT = "any test"


async def take_lease(
    program: Program,
    seconds: float,
    apart: Apart = Apart.NO,
    *,
    workers: int = 0,
    cases: Sequence[Case] = (),
    experiment: Mark | None = None,
) -> Lease:
    """Wait until a process of about that many seconds may start. `cases` are those known."""
    take = partial(_take, program, seconds, apart, workers, cases, experiment)
    return await (take() if experiment else program.stage.gate.admit(take))


async def _take(
    program: Program,
    seconds: float,
    apart: Apart,
    workers: int,
    cases: Sequence[Case],
    experiment: Mark | None,
) -> Lease:
    urgent = program.stage.policy.fail_fast and (apart is Apart.PROJECT or bool(experiment))
    needs = replace(_locked(program, apart, cases), workers=max(workers, 1), urgent=urgent)
    with ExitStack() as held:
        # A listing, which is the only process of unknown length, uses no resource.
        request = program.resources if seconds < math.inf else None
        variables = await program.stage.resources.take(request, held) if request else {}
        turn = await program.stage.turns.take(needs, _priority(program, seconds, needs, apart))
        held.callback(turn.release)
        return Lease(
            gpus=turn.gpus,
            workers=min(workers, turn.workers),
            variables=variables,
            is_solitary=turn.is_solitary,
            held=held.pop_all(),
            experiment=experiment,
        )


def _locked(program: Program, apart: Apart, cases: Sequence[Case]) -> Needs:
    """Return its needs, with the locks that keep it from what it must not run beside."""
    needs, name, conflicts = program.needs, program.binary.name, program.stage.conflicts
    shared, exclusive = [], list(needs.exclusive)
    if apart is Apart.BINARY:
        exclusive.append(f"binary {name}")
    elif not program.runs_whole:
        shared.append(f"binary {name}")
    if (victims := conflicts.victims(name)) and not victims.isdisjoint([None, *cases]):
        exclusive.append(_CONFLICTS)
    elif conflicts.is_neighbour(name):
        shared.append(_CONFLICTS)
    serial = needs.serial or apart is Apart.PROJECT
    return replace(needs, serial=serial, shared=tuple(shared), exclusive=tuple(exclusive))


def _priority(program: Program, seconds: float, needs: Needs, apart: Apart) -> Priority:
    """Put the longest first, but what others wait for, or needs a GPU, before them."""
    rank = 2 * program.awaited + bool(needs.gpus) + 4 * needs.urgent
    if apart is Apart.PROJECT and not needs.urgent:
        rank, seconds = -1, 0
    elif seconds == math.inf:
        rank = 4  # A listing makes work for the other cores.
    return -rank, -seconds, program.number
