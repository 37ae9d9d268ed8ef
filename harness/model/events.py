"""The journal's vocabulary. Stages emit these; every report is made from them alone."""

import time
from collections.abc import Callable

from msgspec import Struct, field

from harness.model.changes import Changes
from harness.model.findings import Triage
from harness.model.matrix import DEFAULT_TIMEOUT, Inference
from harness.model.results import (
    FORMAT,
    CaseResult,
    Device,
    Diagnostic,
    PlannedCell,
    Shard,
    Source,
    Status,
    Wait,
)


class _Event(Struct, frozen=True, kw_only=True, tag_field="event"):
    """The base of all events. Journals store each one's `tag` and field names, so those stay."""

    at: float = field(default_factory=time.time)


class Origin(Struct, frozen=True, kw_only=True):
    """What it takes to build a run's cells again. Relative paths start at `folder`."""

    folder: str
    matrix: str | None = None
    flags: tuple[str, ...] = ()
    work: str | None = None
    history: str | None = None
    timeout: float = DEFAULT_TIMEOUT


class Basis(Struct, frozen=True, kw_only=True):
    """Digests of all that has to stay the same for a run to be resumed."""

    matrix: str
    flags: str
    sources: str
    outputs: tuple[str, ...] = ()
    """The files among the sources that the command itself writes, which `sources` leaves out."""


class RunStarted(_Event, tag="RunStarted", frozen=True, kw_only=True):
    format: int = FORMAT
    source: Source
    command: tuple[str, ...]
    jobs: int
    """0 on a cluster, where each worker has its own."""
    strict: bool
    strict_needs_case: bool = True
    """If true, `strict` also objects to a cell that ran no case. A journal without it has false."""
    build_only: bool
    narrowed: bool = False
    shard: Shard | None = None
    origin: Origin | None = None
    basis: Basis | None = None
    numbered_logs: tuple[str, ...] | None = None
    """In a merge, the logs that got a number because their names were taken."""
    cells: tuple[PlannedCell, ...]


class RunResumed(_Event, tag="RunResumed", frozen=True, kw_only=True):
    """The run goes on with these cells. Its clock does not count the `pause`, in seconds."""

    cells: tuple[str, ...]
    pause: float
    outputs: tuple[str, ...] = ()


class InstallProgressed(_Event, tag="InstallProgressed", frozen=True, kw_only=True):
    name: str
    text: str
    finished: bool = False


class CellPlanned(_Event, tag="CellPlanned", frozen=True, kw_only=True):
    """The cell's plan again, now that its toolchain is installed and has been asked."""

    planned: PlannedCell


class CellSent(_Event, tag="CellSent", frozen=True, kw_only=True):
    """To a worker of a cluster, which does the stages that follow."""

    cell: str
    machine: str


class CellReset(_Event, tag="CellReset", frozen=True, kw_only=True):
    """The cell begins again, and all that was said of it since the start of the run is void."""

    cell: str
    reason: str
    keeps_cases: bool = False
    """But for its cases and their results."""


class StageStarted(_Event, tag="StageStarted", frozen=True, kw_only=True):
    cell: str
    stage: str


class Waited(_Event, tag="Waited", frozen=True, kw_only=True):
    """The waits within the cell's latest stage, which is about to end."""

    cell: str
    waits: tuple[Wait, ...]


class BuildProgressed(_Event, tag="BuildProgressed", frozen=True, kw_only=True):
    cell: str
    done: int
    total: int


class BuildFinished(_Event, tag="BuildFinished", frozen=True, kw_only=True):
    cell: str
    diagnostics: tuple[Diagnostic, ...] = ()
    compiled: dict[str, float] = {}


class BuildFellShort(_Event, tag="BuildFellShort", frozen=True, kw_only=True):
    """It adds to what a failed build has left out."""

    cell: str
    unbuilt: tuple[str, ...] = ()
    never_ran: tuple[str, ...] = ()


class KitKept(_Event, tag="KitKept", frozen=True, kw_only=True):
    """What the cell's tests need lies in `home`, for as long as that has this `seal`."""

    cell: str
    home: str
    seal: str
    fingerprint: str = ""
    """A digest of its toolchain and of what it built. Results stand while it stays the same."""
    targets: tuple[str, ...] = ()
    checkpoint: str = ""
    """The id of the build's record in `home`."""
    toolchain: str = ""
    """A digest of its compilers, defines and flags."""
    environment: str = ""
    """A digest of the run's environment."""
    outside_data: tuple[str, ...] = ()
    """The outside files and folders that its tests name."""


class Noted(_Event, tag="Noted", frozen=True, kw_only=True):
    cell: str
    text: str


class Inferred(_Event, tag="Inferred", frozen=True, kw_only=True):
    cell: str
    inference: Inference


class DevicesFound(_Event, tag="DevicesFound", frozen=True, kw_only=True):
    cell: str
    devices: tuple[Device, ...]


class CasesListed(_Event, tag="CasesListed", frozen=True, kw_only=True):
    """Each is owed a verdict. None stands for the whole binary, until its cases are listed."""

    cell: str
    binary: str
    cases: tuple[str | None, ...]
    afresh: bool = False
    """All that was said of the binary before is void."""


class CasesFinished(_Event, tag="CasesFinished", frozen=True, kw_only=True):
    """A later result replaces an earlier one: a long process reports its passes as it goes."""

    cell: str
    results: tuple[CaseResult, ...]
    provisional: bool = False
    """Their process has yet to end, their failure is yet to be confirmed, or the run is ending."""


class SplitEstimated(_Event, tag="SplitEstimated", frozen=True, kw_only=True):
    """The seconds by which --split would have shortened the cell's tests."""

    cell: str
    saving: float


class CellFinished(_Event, tag="CellFinished", frozen=True, kw_only=True):
    cell: str
    status: Status
    reason: str | None = None
    log: str | None = None


class HostFailed(_Event, tag="HostFailed", frozen=True, kw_only=True):
    message: str


class RunFinished(_Event, tag="RunFinished", frozen=True, kw_only=True):
    signal: int | None = None
    failed_fast: bool = False


class Compared(_Event, tag="Compared", frozen=True, kw_only=True):
    """With the run's history, once the run has finished."""

    changes: Changes
    fail_on_new: bool


class Triaged(_Event, tag="Triaged", frozen=True, kw_only=True):
    """It takes the place of any earlier triage of the run."""

    triage: Triage


Event = (
    RunStarted
    | RunResumed
    | InstallProgressed
    | CellPlanned
    | CellSent
    | CellReset
    | StageStarted
    | Waited
    | BuildProgressed
    | BuildFinished
    | BuildFellShort
    | KitKept
    | Noted
    | Inferred
    | DevicesFound
    | CasesListed
    | CasesFinished
    | SplitEstimated
    | CellFinished
    | HostFailed
    | RunFinished
    | Compared
    | Triaged
)
Emit = Callable[[Event], None]


def cell_of(event: Event) -> str | None:
    return event.planned.id if isinstance(event, CellPlanned) else getattr(event, "cell", None)
