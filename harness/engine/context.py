"""What a run was asked for, and what its cells share."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.engine.installs import Installs
from harness.model.events import Emit
from harness.model.matrix import DEFAULT_TIMEOUT, Matrix
from harness.model.results import Device
from harness.record.folder import RunFolder
from harness.system.slots import Slots
from harness.toolchains.host import Host


@dataclass(frozen=True, kw_only=True)
class Options:
    report: Path | None = None
    work: Path | None = None
    jobs: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    filter: Sequence[str] = ()
    strict: bool = False
    build_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Context:
    matrix: Matrix
    options: Options
    work: Path
    folder: RunFolder
    host: Host
    """An offline one, which sees only what is there."""
    installs: Installs
    slots: Slots
    devices: Sequence[Device]
    cpu_workers: Executor
    gpu_workers: Executor
    emit: Emit
    stop: Event
