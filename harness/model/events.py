"""The journal's vocabulary. Stages emit these; every report is made from them alone."""

import time
from collections.abc import Callable

from msgspec import Struct, field

from harness.model.matrix import Inference
from harness.model.results import FORMAT, CaseResult, Device, PlannedCell, Source, Status


class _Event(Struct, frozen=True, kw_only=True, tag_field="event", tag=True):
    at: float = field(default_factory=time.time)


class RunStarted(_Event, frozen=True, kw_only=True):
    format: int = FORMAT
    source: Source
    command: tuple[str, ...]
    jobs: int
    strict: bool
    build_only: bool
    cells: tuple[PlannedCell, ...]


class InstallProgressed(_Event, frozen=True, kw_only=True):
    name: str
    text: str
    finished: bool = False


class CellPlanned(_Event, frozen=True, kw_only=True):
    """The cell's plan again, now that its toolchain is installed and has been asked."""

    planned: PlannedCell


class StageStarted(_Event, frozen=True, kw_only=True):
    cell: str
    stage: str


class BuildProgressed(_Event, frozen=True, kw_only=True):
    cell: str
    done: int
    total: int


class Noted(_Event, frozen=True, kw_only=True):
    cell: str
    text: str


class Inferred(_Event, frozen=True, kw_only=True):
    cell: str
    inference: Inference


class DevicesFound(_Event, frozen=True, kw_only=True):
    cell: str
    devices: tuple[Device, ...]


class CasesListed(_Event, frozen=True, kw_only=True):
    """Each is owed a verdict. None stands for the whole binary, until its cases are listed."""

    cell: str
    binary: str
    cases: tuple[str | None, ...]


class CasesFinished(_Event, frozen=True, kw_only=True):
    """A later result replaces an earlier one: a long process reports its passes as it goes."""

    cell: str
    results: tuple[CaseResult, ...]


class CellFinished(_Event, frozen=True, kw_only=True):
    cell: str
    status: Status
    reason: str | None = None
    log: str | None = None


class HostFailed(_Event, frozen=True, kw_only=True):
    message: str


class RunFinished(_Event, frozen=True, kw_only=True):
    signal: int | None = None
    failed_fast: bool = False


Event = (
    RunStarted
    | InstallProgressed
    | CellPlanned
    | StageStarted
    | BuildProgressed
    | Noted
    | Inferred
    | DevicesFound
    | CasesListed
    | CasesFinished
    | CellFinished
    | HostFailed
    | RunFinished
)
Emit = Callable[[Event], None]
