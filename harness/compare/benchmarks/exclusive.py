"""Chooses the GPUs of a pair of programs, and keeps all else off those and off the cores."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from harness.model.results import GpuDevice, counted
from harness.pipeline import RunContext
from harness.scheduler.resources import SchedulerRequest
from harness.testing import ProgramStart
from harness.toolchains import DeviceRequest, PlanningHost, backend_toolchain


class BenchmarkDevices(NamedTuple):
    """The GPUs on which both sides of a benchmark run."""

    devices: tuple[GpuDevice, ...] = ()
    shortage: str = ""
    """This says why the benchmark cannot run on this host, if that is so."""

    def variables(self, start: ProgramStart) -> dict[str, str]:
        """Return the variables that show a process its GPUs, and no other."""
        uuids = [device.uuid for device in self.devices[: _gpus_of(start)]]
        return backend_toolchain(start.build.cell.backend_kind).selecting(uuids)


def choose_devices(starts: Sequence[ProgramStart], host: PlanningHost) -> BenchmarkDevices:
    """Return the first GPUs that can run the programs of all sides."""
    common: list[GpuDevice] | None = None
    why = ""
    for start in starts:
        build, env = start.build, start.env
        if build.cannot_run:
            return BenchmarkDevices(shortage=build.cannot_run)
        if start.is_mpi:
            return BenchmarkDevices(shortage="its ranks would all write the same report under MPI")
        if gpus := _gpus_of(start):
            backend = backend_toolchain(build.cell.backend_kind)
            suitable = [d for d in backend.devices(env, host) if backend.can_run(build.cell, d)]
            versions = {axis: fact.version for axis, fact in build.facts.items()}
            request = DeviceRequest(build.cell, versions, gpus, start.program, env)
            usable, refusal = backend.usable(suitable, request) if suitable else ((), "")
            common = [device for device in usable if common is None or device in common]
            why = why or refusal
    needed = max(map(_gpus_of, starts))
    if needed <= len(common or ()):
        return BenchmarkDevices(tuple((common or [])[:needed]))
    why = why or f"this host has {len(common or ()) or 'none'} that can run it"
    advice = "If it needs none, write gpus = 0 in a [[tests]] rule"
    return BenchmarkDevices(shortage=f"it needs {counted(needed, 'GPU')}, and {why}. {advice}")


def whole_host(context: RunContext, devices: Sequence[GpuDevice]) -> AbstractContextManager[object]:
    """Hold every core of the command, these GPUs, and the lock on the project's tests."""
    scheduler = context.scheduler
    needs = SchedulerRequest(
        cores=scheduler.jobs, serial=True, urgent=True, devices=tuple(devices), gpus=len(devices)
    )
    return scheduler.holding(needs, priority=())


def _gpus_of(start: ProgramStart) -> int:
    if start.build.cell.backend_kind == "cpu":
        return 0
    return 1 if start.rule.gpus is None else start.rule.gpus
