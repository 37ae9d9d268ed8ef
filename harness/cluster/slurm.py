"""Keeps as many workers on Slurm as there is work for, through dask-jobqueue."""

import os
import shlex
import shutil
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import dask
from dask_jobqueue.slurm import SLURMJob
from distributed import Security

from harness.cluster.connection import DaskConnection, interface_of, uses_tls
from harness.cluster.settings import LOOPBACK, SlurmSettings
from harness.model.errors import HostError
from harness.system import process

_IDLE_SECONDS = 60
_ASKING_SECONDS = 5
_JOBQUEUES_WALLTIME = "00:30:00"


@dataclass
class _Job:
    job: SLURMJob
    came: bool = False


@dataclass
class SlurmJobPool:
    """Each job is one worker, whose name begins with the pool's."""

    name: str
    connection: DaskConnection
    most: int
    arguments: Mapping[str, Any]
    _jobs: dict[str, _Job] = field(default_factory=dict)
    _numbers: "count[int]" = field(default_factory=lambda: count(1))
    _wanted_at: float = 0.0
    _asked_at: float = 0.0

    def owns(self, worker: str) -> bool:
        return worker.startswith(f"{self.name}-")

    def tend(self, wanted: int, present: Collection[str]) -> None:
        """`wanted` cells have work for it. Raises HostError if its jobs give no workers."""
        now = time.monotonic()
        self._wanted_at = now if wanted else self._wanted_at
        for name, each in list(self._jobs.items()):
            each.came |= name in present
            if (each.came and name not in present) or now - self._wanted_at > _IDLE_SECONDS:
                self._cancel(name)
        if now - self._asked_at > _ASKING_SECONDS:
            self._asked_at = now
            self._check_queue()
        while len(self._jobs) < min(wanted, self.most):
            self._submit()

    def close(self) -> None:
        for name in list(self._jobs):
            self._cancel(name)

    def _submit(self) -> None:
        name = f"{self.name}-{next(self._numbers)}"
        try:
            job = SLURMJob(self.connection.address, name=name, **self.arguments)
            self.connection.client.sync(job.start)
        except (OSError, RuntimeError, ValueError) as error:
            said = " ".join(str(error).rpartition("stderr:")[2].split())
            raise HostError(
                f"Slurm took no {self.name} job ({said}). Correct [slurm] in the cluster file."
            ) from None
        self._jobs[name] = _Job(job)

    def _cancel(self, name: str) -> None:
        self.connection.client.sync(self._jobs.pop(name).job.close)

    def _check_queue(self) -> None:
        awaited = [str(each.job.job_id) for each in self._jobs.values() if not each.came]
        if not awaited:
            return
        # A user's filter, such as SQUEUE_STATES, would make a waiting job look ended.
        env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        command = ["squeue", "--noheader", "--format=%i", "--jobs", ",".join(awaited)]
        answer = process.run_process(command, env=env, timeout=60)
        if answer.ok or "Invalid job id" in answer.output:
            for ended in sorted(set(awaited) - set(answer.output.split())):
                raise HostError(
                    f"Slurm job {ended} ended before its worker reached "
                    f"{self.connection.address}. Under [slurm], set interface if the nodes are "
                    "other machines, python if they have another, and log_directory for its output."
                )


def pools(
    slurm: SlurmSettings, connection: DaskConnection, cores: int, held: ExitStack
) -> dict[str, SlurmJobPool]:
    """`cores` is for a job that nothing else gives any."""
    if not shutil.which("sbatch"):
        raise HostError("there is no sbatch on PATH. Run this on a machine that submits to Slurm.")
    made = {}
    for name, given in slurm.pools.items():
        arguments = _arguments({k: v for k, v in given.items() if k != "jobs"}, cores)
        arguments["worker_extra_args"] += _network_flags(slurm, connection.security)
        made[name] = SlurmJobPool(name, connection, given.get("jobs", 1), arguments)
        held.callback(made[name].close)
    return made


def _arguments(given: Mapping[str, Any], cores: int) -> dict[str, Any]:
    def setting(name: str) -> Any:
        return given.get(name, dask.config.get(f"jobqueue.slurm.{name.replace('_', '-')}", None))

    # What the user did not ask for is left to the partition.
    skipped = [] if setting("memory") or setting("job_mem") else ["--mem="]
    skipped += ["-t "] * ("walltime" not in given and setting("walltime") == _JOBQUEUES_WALLTIME)
    quiet = [] if setting("log_directory") else ["--output=/dev/null"]
    return {
        "job_name": "harness",
        **given,
        "cores": setting("cores") or cores,
        "memory": setting("memory") or "1GB",
        "processes": 1,
        "nanny": False,
        "interface": "",
        "job_directives_skip": [*(setting("job_directives_skip") or ()), *skipped],
        "job_extra_directives": [*quiet, *(setting("job_extra_directives") or ())],
        # The limit would be of the worker alone, and the compilers are its children.
        "worker_extra_args": ["--memory-limit=0", *(setting("worker_extra_args") or ())],
    }


def _network_flags(slurm: SlurmSettings, security: Security) -> list[str]:
    """Given a host, a worker listens on the address by which it reaches that."""
    flags = ["--no-dashboard", f"--dashboard-address={LOOPBACK}:0"]
    if interface := interface_of(slurm):
        flags.append(f"--interface={interface}")
    elif not slurm.host:
        flags.append(f"--host={LOOPBACK}")
    if uses_tls(security):
        files = security.get_tls_config_for_role("worker")
        names = (name for name in ("ca_file", "cert", "key") if files[name])
        flags += ["--protocol=tls", *(f"--tls-{n.replace('_', '-')}={files[n]}" for n in names)]
    return [shlex.quote(flag) for flag in flags]
