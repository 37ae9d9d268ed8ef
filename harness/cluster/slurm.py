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
_SQUEUE_SECONDS = 5
_DEFAULT_WALLTIME = "00:30:00"


@dataclass
class SlurmJobPool:
    """A group of identical Slurm jobs that grows and shrinks with demand. Each is one worker."""

    name: str
    connection: DaskConnection
    max_jobs: int
    arguments: Mapping[str, Any]
    _jobs: dict[str, SLURMJob] = field(default_factory=dict)
    _joined: set[str] = field(default_factory=set)
    """The workers of these jobs have reached the scheduler at some time."""
    _numbers: "count[int]" = field(default_factory=lambda: count(1))
    _wanted_at: float = 0.0
    _asked_at: float = 0.0

    def owns(self, worker: str) -> bool:
        """Return whether the worker of this name was started by this pool."""
        return worker.startswith(f"{self.name}-")

    def scale(self, wanted: int, present: Collection[str]) -> None:
        """Submit or cancel jobs to suit `wanted` cells. `present` names the connected workers.

        Raise HostError if a job is refused, or ends without giving a worker.
        """
        now = time.monotonic()
        self._wanted_at = now if wanted else self._wanted_at
        self._joined.update(self._jobs.keys() & present)
        for name in list(self._jobs):
            if (
                name in self._joined and name not in present
            ) or now - self._wanted_at > _IDLE_SECONDS:
                self._cancel(name)
        if now - self._asked_at > _SQUEUE_SECONDS:
            self._asked_at = now
            self._check_queue()
        while len(self._jobs) < min(wanted, self.max_jobs):
            self._submit()

    def close(self) -> None:
        """Cancel all of the pool's jobs."""
        for name in list(self._jobs):
            self._cancel(name)

    def _submit(self) -> None:
        name = f"{self.name}-{next(self._numbers)}"
        try:
            job = SLURMJob(self.connection.address, name=name, **self.arguments)
            self.connection.client.sync(job.start)
        except (OSError, RuntimeError, ValueError) as error:
            stderr = " ".join(str(error).rpartition("stderr:")[2].split())
            raise HostError(
                f"Slurm refused a {self.name} job ({stderr}). Correct [slurm] in the cluster file."
            ) from None
        self._jobs[name] = job

    def _cancel(self, name: str) -> None:
        self.connection.client.sync(self._jobs.pop(name).close)

    def _check_queue(self) -> None:
        """Raise HostError if a job has left Slurm's queue before its worker joined."""
        awaited = [str(job.job_id) for name, job in self._jobs.items() if name not in self._joined]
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
                    "other machines, python if theirs differs, and log_directory for job output."
                )


def open_pools(
    slurm: SlurmSettings, connection: DaskConnection, cores: int, held: ExitStack
) -> dict[str, SlurmJobPool]:
    """Return the job pools by name. A job gets `cores` unless the settings give another number."""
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
    """Return SLURMJob's arguments, from the cluster file, Dask's configuration and defaults."""

    def setting(name: str) -> Any:
        return given.get(name, dask.config.get(f"jobqueue.slurm.{name.replace('_', '-')}", None))

    # What the user did not ask for is left to the partition.
    skipped = [] if setting("memory") or setting("job_mem") else ["--mem="]
    skipped += ["-t "] * ("walltime" not in given and setting("walltime") == _DEFAULT_WALLTIME)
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
        # Dask's memory limit would count the worker alone, and not the compilers that it starts.
        "worker_extra_args": ["--memory-limit=0", *(setting("worker_extra_args") or ())],
    }


def _network_flags(slurm: SlurmSettings, security: Security) -> list[str]:
    """Return a worker's flags for its network and TLS.

    If the settings name a host, a worker listens on the address from which it reaches that host.
    """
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
