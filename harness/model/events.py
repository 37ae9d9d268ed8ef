"""The events of the journal. Stages emit them, and every report is made from them alone."""

import time
from collections.abc import Callable

from msgspec import Struct, field

from harness.model import results
from harness.model.changes import RunChanges
from harness.model.comparison import ComparedPair
from harness.model.coverage import CoverageChange, CoverageMeasurement, RunCoverage
from harness.model.findings import TriageResult
from harness.model.matrix import DEFAULT_TIMEOUT, InferredSetting


class _Event(Struct, frozen=True, kw_only=True, tag_field="event"):
    """The base of all events.

    Journals store the `tag` and the field names, so never change them.
    """

    at: float = field(default_factory=time.time)


class RunInvocation(Struct, frozen=True, kw_only=True):
    """What triage needs to build a run's cells again. Relative paths start at `directory`."""

    directory: str = field(name="folder")
    matrix: str | None = None
    flags: tuple[str, ...] = ()
    work: str | None = None
    history: str | None = None
    timeout: float = DEFAULT_TIMEOUT


class ResumeFingerprint(Struct, frozen=True, kw_only=True):
    """Digests of everything that must stay the same for a run to be resumed."""

    matrix: str
    flags: str
    sources: str
    outputs: tuple[str, ...] = ()
    """The command itself writes these files among the sources, so `sources` leaves them out."""


class RunStarted(_Event, tag="RunStarted", frozen=True, kw_only=True):
    """The first event of every journal, with the plan and the rules that judge the run."""

    format: int = results.FORMAT
    source: results.SourceRevision
    command: tuple[str, ...]
    jobs: int
    """This is 0 on a cluster, where each worker has its own number of jobs."""
    strict: bool
    strict_needs_case: bool = True
    """If true, `strict` also objects to a cell that ran no case.

    A journal that does not have this key is read as false.
    """
    build_only: bool
    narrowed: bool = False
    shard: results.MatrixShard | None = None
    origin: RunInvocation | None = None
    resume_fingerprint: ResumeFingerprint | None = field(default=None, name="basis")
    numbered_logs: tuple[str, ...] | None = None
    """In a merge, these logs got a number because their names were taken."""
    cells: tuple[results.PlannedCell, ...]


class RunResumed(_Event, tag="RunResumed", frozen=True, kw_only=True):
    """The run continues with these cells. Its clock does not count the `pause`, in seconds."""

    cells: tuple[str, ...]
    pause: float
    outputs: tuple[str, ...] = ()


class InstallProgressed(_Event, tag="InstallProgressed", frozen=True, kw_only=True):
    """The install of a toolchain or a dependency has made progress, or has finished."""

    name: str
    text: str
    finished: bool = False


class CellPlanned(_Event, tag="CellPlanned", frozen=True, kw_only=True):
    """A cell was planned again, now that its toolchain is installed and can be queried."""

    planned: results.PlannedCell


class CellSentToWorker(_Event, tag="CellSent", frozen=True, kw_only=True):
    """A cell was sent to a cluster's worker, which runs the stages that follow."""

    cell: str
    machine: str


class CellReset(_Event, tag="CellReset", frozen=True, kw_only=True):
    """A cell starts again, and all of its earlier events no longer count."""

    cell: str
    reason: str
    keeps_cases: bool = False
    """If true, the cell's cases and their results survive the reset."""


class StageStarted(_Event, tag="StageStarted", frozen=True, kw_only=True):
    """A cell has started a stage, which ends its previous stage."""

    cell: str
    stage: str


class WaitsRecorded(_Event, tag="Waited", frozen=True, kw_only=True):
    """A cell's current stage is about to end, and these were its waits for resources."""

    cell: str
    waits: tuple[results.ResourceWait, ...]


class BuildProgressed(_Event, tag="BuildProgressed", frozen=True, kw_only=True):
    """A cell's build has finished `done` of its `total` steps."""

    cell: str
    done: int
    total: int


class BuildFinished(_Event, tag="BuildFinished", frozen=True, kw_only=True):
    """A cell's build has ended, with these diagnostics and compile times."""

    cell: str
    diagnostics: tuple[results.CompilerDiagnostic, ...] = ()
    compiled: dict[str, float] = {}


class DiagnosticsFound(_Event, tag="DiagnosticsFound", frozen=True, kw_only=True):
    """A step has printed these diagnostics. They add to those of the cell's build."""

    cell: str
    diagnostics: tuple[results.CompilerDiagnostic, ...]


class BuildLeftIncomplete(_Event, tag="BuildFellShort", frozen=True, kw_only=True):
    """A failed build left these programs unbuilt, or these tests unrun. Such events add up."""

    cell: str
    unbuilt: tuple[str, ...] = ()
    never_ran: tuple[str, ...] = ()


class BuildSaved(_Event, tag="KitKept", frozen=True, kw_only=True):
    """A cell's build is ready for its tests. It lasts while `home` has this `build_id`."""

    cell: str
    home: str
    build_id: str = field(name="seal")
    fingerprint: str = ""
    """This is a digest of the toolchain and of the build's products.

    Test results stay valid for as long as it is the same.
    """
    targets: tuple[str, ...] = ()
    checkpoint: str = ""
    """This is the id of the build's checkpoint in `home`."""
    toolchain: str = ""
    """This is a digest of the cell's compilers, defines and flags."""
    environment: str = ""
    """This is a digest of the run's environment."""
    outside_data: tuple[str, ...] = ()
    """The cell's tests name these files and directories outside the project."""


class CellNoteAdded(_Event, tag="Noted", frozen=True, kw_only=True):
    """A note for the user was added to a cell."""

    cell: str
    text: str


class SettingInferred(_Event, tag="Inferred", frozen=True, kw_only=True):
    """The harness worked out a setting for a cell that the matrix did not give."""

    cell: str
    inference: InferredSetting


class DevicesFound(_Event, tag="DevicesFound", frozen=True, kw_only=True):
    """These GPUs can run a cell's tests."""

    cell: str
    devices: tuple[results.GpuDevice, ...]


class CasesListed(_Event, tag="CasesListed", frozen=True, kw_only=True):
    """A binary has these cases, and each of them must get a result.

    None stands for the whole binary, until its cases are listed.
    """

    cell: str
    binary: str
    cases: tuple[str | None, ...]
    afresh: bool = False
    """If true, the binary's earlier cases and results no longer count."""


class CasesFinished(_Event, tag="CasesFinished", frozen=True, kw_only=True):
    """These cases have results.

    A later result replaces an earlier one, because a long process reports its passes as it goes.
    """

    cell: str
    results: tuple[results.CaseResult, ...]
    provisional: bool = False
    """If true, the results may still change.

    Their process has not ended, a failure has not been confirmed, or the run is stopping.
    """


class SplitSavingEstimated(_Event, tag="SplitEstimated", frozen=True, kw_only=True):
    """The option --split would have shortened a cell's tests by about `saving` seconds."""

    cell: str
    saving: float


class CoverageMeasured(_Event, tag="CoverageMeasured", frozen=True, kw_only=True):
    """A cell's coverage was measured, or could not be. Such events add up."""

    cell: str
    measurement: CoverageMeasurement


class CellFinished(_Event, tag="CellFinished", frozen=True, kw_only=True):
    """A cell has ended with this status."""

    cell: str
    status: results.CellStatus
    reason: str | None = None
    log: str | None = None


class PairCompared(_Event, tag="PairCompared", frozen=True, kw_only=True):
    """This much is known of a pair of cells. A later event for the same pair replaces this one.

    A pair's first event comes before any build, and has the error that it is not finished.
    """

    pair: ComparedPair
    fail_on_regression: bool


class HostFailed(_Event, tag="HostFailed", frozen=True, kw_only=True):
    """An error on the machine, such as a full disk, kept the harness from working."""

    message: str


class RunFinished(_Event, tag="RunFinished", frozen=True, kw_only=True):
    """The run has ended, by itself or because of a signal or --fail-fast."""

    signal: int | None = None
    failed_fast: bool = False


class CoverageMerged(_Event, tag="CoverageMerged", frozen=True, kw_only=True):
    """The measurements of the finished run were merged into this total."""

    coverage: RunCoverage


class ComparedWithHistory(_Event, tag="Compared", frozen=True, kw_only=True):
    """The finished run was compared with its history."""

    changes: RunChanges
    fail_on_new: bool
    coverage: CoverageChange | None = None


class TriageFinished(_Event, tag="Triaged", frozen=True, kw_only=True):
    """The run was triaged. These findings replace those of any earlier triage."""

    triage: TriageResult


Event = (
    RunStarted
    | RunResumed
    | InstallProgressed
    | CellPlanned
    | CellSentToWorker
    | CellReset
    | StageStarted
    | WaitsRecorded
    | BuildProgressed
    | BuildFinished
    | DiagnosticsFound
    | BuildLeftIncomplete
    | BuildSaved
    | CellNoteAdded
    | SettingInferred
    | DevicesFound
    | CasesListed
    | CasesFinished
    | SplitSavingEstimated
    | CoverageMeasured
    | CellFinished
    | PairCompared
    | HostFailed
    | RunFinished
    | CoverageMerged
    | ComparedWithHistory
    | TriageFinished
)
Emit = Callable[[Event], None]


def cell_of(event: Event) -> str | None:
    """Return the id of the cell that an event is about, or None if it is about no cell."""
    return event.planned.id if isinstance(event, CellPlanned) else getattr(event, "cell", None)
