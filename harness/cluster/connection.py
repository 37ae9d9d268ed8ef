"""Connects to a Dask scheduler, or starts one for Slurm."""

import logging
import ssl
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import dask
from distributed import Client, Scheduler, Security, SpecCluster

from harness.cluster.settings import LOOPBACK, ClusterSettings, SlurmSettings
from harness.model.errors import HostError


@dataclass(frozen=True)
class DaskConnection:
    """An open connection to a Dask scheduler, with its address and TLS settings."""

    client: Client
    address: str
    security: Security

    def workers(self) -> dict[str, tuple[str, int]]:
        """Return each worker's name and threads, by its address. The client's own list lags."""
        scheduler: Any = self.client.scheduler
        try:
            present = self.client.sync(scheduler.identity, n_workers=-1)["workers"]
        except Exception as error:  # The type depends on when the scheduler went away.
            raise HostError(
                f"the scheduler at {self.address} has gone. Start it, and run again."
            ) from error
        return {where: (str(each["name"]), each["nthreads"]) for where, each in present.items()}


def uses_tls(security: Security) -> bool:
    """Return whether connections with these settings are encrypted."""
    return bool(security.get_tls_config_for_role("client")["ca_file"])


def connect(settings: ClusterSettings, held: ExitStack) -> DaskConnection:
    """Connect to the cluster's scheduler, until `held` is closed.

    TLS settings that the cluster file leaves out come from Dask's own configuration.
    """
    held.enter_context(warnings.catch_warnings(action="ignore"))
    # Dask gives its client's logger a level of its own.
    for name in ("distributed", "distributed.client", "tornado", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    security = _security(settings)
    try:
        address = settings.scheduler or ""
        if settings.slurm:
            address = held.enter_context(_scheduler(settings.slurm, security)).scheduler_address
        elif "://" not in address and uses_tls(security):
            address = f"tls://{address}"
        client = Client(address, security=security, set_as_default=False, name="matrix-harness")
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = error.__cause__ or error
        action = f"reach the scheduler at {settings.scheduler}"
        advice = "Check that it is running, and that both sides use TLS or neither does."
        if settings.slurm:
            action, advice = "start a scheduler", "Check host or interface under [slurm]."
        advice = "Check the certificates." if isinstance(cause, ssl.SSLError) else advice
        raise HostError(f"cannot {action} ({cause}). {advice}") from None
    held.callback(client.close)
    return DaskConnection(client, address, security)


def _security(settings: ClusterSettings) -> Security:
    if not (tls := settings.tls):
        return Security()
    roles = ("client", "scheduler", "worker")
    own = {f"tls_{role}_{name}": tls.get(name) for role in roles for name in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=tls["ca_file"], **own)


def _scheduler(slurm: SlurmSettings, security: Security) -> SpecCluster:
    """Start a scheduler in this process, for the workers that Slurm will start."""
    interface = interface_of(slurm)
    options = {
        **({"interface": interface} if interface else {"host": slurm.host or LOOPBACK}),
        "port": 0,
        "protocol": "tls://" if uses_tls(security) else "tcp://",
        "security": security,
        # Even without a dashboard, a scheduler serves a few pages, by default to everyone.
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }
    return SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security)


def interface_of(slurm: SlurmSettings) -> str | None:
    """Return the network interface that the cluster file or Dask's configuration names, if any."""
    configured = None if slurm.host else dask.config.get("jobqueue.slurm.interface", None)
    return slurm.interface or configured
