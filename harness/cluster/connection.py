"""Reaches a Dask scheduler, or starts one."""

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
    client: Client
    address: str
    security: Security

    def workers(self) -> dict[str, tuple[str, int]]:
        """The name and the threads of each, by its address. The client's own list lags."""
        scheduler: Any = self.client.scheduler
        try:
            present = self.client.sync(scheduler.identity, n_workers=-1)["workers"]
        except Exception as error:  # Which one depends on the moment at which it went.
            raise HostError(
                f"the scheduler at {self.address} has gone. Start it, and run again."
            ) from error
        return {where: (str(each["name"]), each["nthreads"]) for where, each in present.items()}


def uses_tls(security: Security) -> bool:
    return bool(security.get_tls_config_for_role("client")["ca_file"])


def connect(settings: ClusterSettings, held: ExitStack) -> DaskConnection:
    """What the settings leave out of TLS comes from Dask's own configuration."""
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
        advice = "Check the certificates." if isinstance(cause, ssl.SSLError) else _advice(settings)
        deed = (
            f"reach the scheduler at {settings.scheduler}"
            if settings.scheduler
            else "start a scheduler"
        )
        raise HostError(f"cannot {deed} ({cause}). {advice}") from None
    held.callback(client.close)
    return DaskConnection(client, address, security)


def _advice(settings: ClusterSettings) -> str:
    if settings.slurm:
        return "Check host or interface under [slurm]."
    return "Check that it is running, and that both sides use TLS or neither does."


def _security(settings: ClusterSettings) -> Security:
    if not (tls := settings.tls):
        return Security()
    roles = ("client", "scheduler", "worker")
    own = {f"tls_{role}_{name}": tls.get(name) for role in roles for name in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=tls["ca_file"], **own)


def _scheduler(slurm: SlurmSettings, security: Security) -> SpecCluster:
    interface = interface_of(slurm)
    options = {
        **({"interface": interface} if interface else {"host": slurm.host or LOOPBACK}),
        "port": 0,
        "protocol": "tls://" if uses_tls(security) else "tcp://",
        "security": security,
        # It serves a few pages even without a dashboard, and by default to everyone.
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }
    return SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security)


def interface_of(slurm: SlurmSettings) -> str | None:
    configured = None if slurm.host else dask.config.get("jobqueue.slurm.interface", None)
    return slurm.interface or configured
