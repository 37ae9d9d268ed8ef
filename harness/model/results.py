"""The records of a plan and of a run's results. Encoded, they are the JSON output."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec import Struct, structs

from harness.model.changes import RunChanges
from harness.model.comparison import Comparison
from harness.model.coverage import CoverageMeasurement, RunCoverage
from harness.model.findings import TriageResult
from harness.model.steps import step_stage

FORMAT = 1
"""This is the version of the journal's format and of the JSON output."""
INCOMPLETE = 3
"""This is the exit code of a run that finished without a failure, but tested too little."""


class CellStatus(StrEnum):
    """The state of a cell in a plan, or how the cell ended in a run."""

    EXCLUDED = "excluded"
    UNAVAILABLE = "unavailable"
    READY = "ready"
    INTERRUPTED = "interrupted"
    CONFIGURE_FAILED = "configure-failed"
    MISMATCH = "mismatch"
    BUILD_FAILED = "build-failed"
    FAILED = "failed"
    BUILT = "built"
    PASSED = "passed"


class Verdict(StrEnum):
    """How a test case ended."""

    PASSED = "passed"
    SKIPPED = "skipped"
    DISABLED = "disabled"
    FLAKY = "flaky"
    EXPECTED_FAILURE = "expected-failure"
    UNEXPECTED_PASS = "unexpected-pass"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    NOT_RUN = "not-run"


class NotRunCause(StrEnum):
    """The reason why a test case was not run."""

    NO_DEVICE = "no-device"
    FIXTURE = "fixture"
    UNREGISTERED = "unregistered"
    INTERRUPTED = "interrupted"


class NoCasesReason(StrEnum):
    """Why a selection left a cell with no case. Journals store the value as the cell's `reason`."""

    NO_MATCH = "no case matches --filter"
    NONE_SELECTED = "no case is among those selected"


LEFT_OUT = frozenset({CellStatus.EXCLUDED, CellStatus.UNAVAILABLE})
"""A cell with one of these statuses is not built at all."""
BROKEN = frozenset({CellStatus.CONFIGURE_FAILED, CellStatus.MISMATCH, CellStatus.BUILD_FAILED})
"""A cell with one of these statuses failed before its tests, in configure, audit or build."""
RED = BROKEN | {CellStatus.FAILED}
"""A cell with one of these statuses makes the run fail."""
FAILING = frozenset({Verdict.FAILED, Verdict.CRASHED, Verdict.TIMED_OUT, Verdict.UNEXPECTED_PASS})
NOT_EXERCISED = frozenset({Verdict.SKIPPED, Verdict.DISABLED, Verdict.NOT_RUN})
_TESTING_STAGES = ("", step_stage("test"))


class SourceRevision(Struct, frozen=True, kw_only=True):
    """The source directory that a run built, and its git commit if it has one."""

    path: str
    commit: str | None = None
    dirty: bool | None = None


class Toolchain(Struct, frozen=True, kw_only=True):
    """The compilers and the GPU SDK that build a cell, as the reports show them."""

    compiler: str
    version: str
    cxx: str | None = None
    """This is the C++ compiler's path. Like `cc` and `nvcc`, it is None until installed."""
    cc: str | None = None
    cuda: str | None = None
    nvcc: str | None = None
    sdk: str | None = None
    """This is the SDK's version, for a backend other than CUDA."""
    device_compiler: str | None = None
    installs: tuple[str, ...] = ()
    """A run will install these before it builds the cell."""


class GpuDevice(Struct, frozen=True, kw_only=True):
    """A GPU that tests can run on."""

    name: str
    uuid: str
    """The backend selects the GPU by this value, which for some backends is not a UUID."""
    capability: int | None = None
    """An NVIDIA GPU has a compute capability, written as 90 for 9.0."""
    architecture: str | None = None
    """Any other GPU has an architecture, such as gfx942."""
    driver: str

    def __str__(self) -> str:
        return f"{self.name}, driver {self.driver}"


class CaseRunMode(StrEnum):
    """How a case was run: in a batch, in a process of its own, or with its whole binary."""

    BATCH = "batch"
    ALONE = "alone"
    WHOLE = "whole"


# A run may have millions of the next two records. Neither can be part of a reference cycle, so the
# garbage collector need not track them.
class CaseAttempt(Struct, frozen=True, kw_only=True, gc=False):
    """One execution of a test case, which may be run several times."""

    verdict: Verdict
    seconds: float = 0.0
    message: str = ""
    output: str = ""
    way: CaseRunMode = CaseRunMode.BATCH


class CaseResult(Struct, frozen=True, kw_only=True, gc=False):
    """The result of one test case in one cell. With no `case`, it is a whole binary's."""

    binary: str
    case: str | None
    verdict: Verdict
    seconds: float = 0.0
    message: str = ""
    cause: NotRunCause | None = None
    output: str = ""
    labels: tuple[str, ...] = ()
    attempts: tuple[CaseAttempt, ...] = ()
    """If the case ran more than once, these are all of its attempts in order."""
    unconfirmed: bool = False
    """If true, the case failed, and the way that the harness ran it may be the cause."""
    forbidden: bool = False
    """If true, the case is flaky, and no experiment, retry or rule makes that acceptable."""
    fails_after: tuple[str, ...] = ()
    """If the case passes alone, it fails when these binaries, its own too, run in series."""
    stage: str = ""
    """A check or a step gave this result: `package`, `headers`, `after-build` and so on."""

    @property
    def is_test(self) -> bool:
        """Return whether this result tests the code. A check's, or an earlier step's, does not."""
        return self.stage in _TESTING_STAGES

    @property
    def is_red(self) -> bool:
        """Return whether this result makes its cell fail."""
        return self.forbidden or self.verdict in FAILING

    @property
    def own_message(self) -> str:
        """Return the message without the line that the harness adds to an unconfirmed failure."""
        return self.message.rpartition("\n")[0] if self.unconfirmed else self.message


class CompilerDiagnostic(Struct, frozen=True, kw_only=True):
    """An error or a warning of a compiler or a linker."""

    severity: str
    """This is `error` or `warning`."""
    file: str | None = None
    line: int | None = None
    column: int | None = None
    message: str
    flag: str | None = None
    """This is the flag that enables the diagnostic, or its number: `-Wshadow`, `C4996`."""
    text: str = ""
    """This is the diagnostic as it was printed, with the quoted source and the notes."""

    @property
    def is_promoted(self) -> bool:
        """Return whether this is a warning that -Werror made an error."""
        return "[-Werror=" in self.text or "[-Werror," in self.text


class ResourceWait(Struct, frozen=True, kw_only=True):
    """A period in which a cell ran nothing, because it waited for a core, a GPU or a lock."""

    start: float
    """This counts the seconds from the start of the stage."""
    seconds: float


class StageSpan(Struct, frozen=True, kw_only=True):
    """The time that a cell spent in one stage."""

    stage: str
    start: float
    """This counts the seconds from the start of the run."""
    seconds: float
    waits: tuple[ResourceWait, ...] = ()
    """The cell spent these parts of `seconds` waiting."""


class MatrixShard(Struct, frozen=True, kw_only=True):
    """One of the parts into which `--shard` divides a matrix."""

    number: int
    """Shards are numbered from 1."""
    count: int
    whole: str
    """This is a digest of the matrix, and of the cells of all the shards."""
    places: dict[str, int] = {}
    """This maps each of the shard's cells to its position among the cells of all shards."""
    elsewhere: int = 0
    """The other shards have this many cells to run."""

    def of_only(self, cells: Iterable[str]) -> "MatrixShard":
        """Return the shard with only these cells.

        It is still the same shard, so a merge notices that the other shards are missing.
        """
        return structs.replace(self, places={c: self.places[c] for c in cells if c in self.places})


class PlannedCell(Struct, frozen=True, kw_only=True):
    """A cell of a plan, with its toolchain or with the reason why it will not be built."""

    id: str
    axes: dict[str, str | int]
    toolchain: Toolchain | None = None
    status: CellStatus
    reason: str | None = None
    notes: tuple[str, ...] = ()
    command: tuple[str, ...] | None = None
    """In a merged run, this command repeats the cell if the run's own command does not.

    It is empty if no command does.
    """
    below_default_minimum: bool = False
    """If true, the cell is excluded only by a minimum version that the user did not choose."""
    wants_coverage: bool = False
    """If true, the run's coverage is complete only if this cell is measured, or is excluded."""


class CellResult(PlannedCell, frozen=True, kw_only=True):
    """A cell of a run, with its status, its build's diagnostics and its test results."""

    seconds: float = 0.0
    log: str | None = None
    """This log holds `reason`. Its path is relative to the run directory."""
    devices: tuple[GpuDevice, ...] = ()
    machines: tuple[str, ...] = ()
    """These workers of a cluster built and tested the cell."""
    stages: tuple[StageSpan, ...] = ()
    diagnostics: tuple[CompilerDiagnostic, ...] = ()
    """These cover the whole build, even the files that were not compiled again."""
    compiled: dict[str, float] = {}
    """This gives the seconds for each object that was compiled, and not found in a cache."""
    unbuilt: tuple[str, ...] = ()
    """A failed build did not make the programs of these targets."""
    never_ran: tuple[str, ...] = ()
    """These tests have no result, because the build failed."""
    split_saving: float = 0.0
    """This estimates the seconds by which --split would have shortened the cell's tests."""
    coverage: tuple[CoverageMeasurement, ...] = ()
    """A cell has several if it was tested on several machines, or in several merged runs."""
    tests: tuple[CaseResult, ...] = ()

    def with_severity(self, severity: str) -> list[CompilerDiagnostic]:
        """Return the build's diagnostics of one severity, `error` or `warning`."""
        return [each for each in self.diagnostics if each.severity == severity]

    @property
    def ran_no_case(self) -> bool:
        """Return whether the cell reached its tests and did not fail, but no case really ran."""
        tests = [result for result in self.tests if result.is_test]
        was_tested = bool(tests) or any(span.stage == "test" for span in self.stages)
        is_idle = all(result.verdict in NOT_EXERCISED for result in tests)
        return self.status in (CellStatus.BUILT, CellStatus.PASSED) and was_tested and is_idle


class Run(Struct, frozen=True, kw_only=True):
    """The results of one run of a matrix, from which every report is made."""

    format: int = FORMAT
    folder: str
    """The run directory. This name is a stored key, and public."""
    source: SourceRevision
    command: tuple[str, ...]
    """This command repeats the run, apart from its selection of cells and cases."""
    started: float
    """This counts the seconds since 1970."""
    seconds: float
    strict: bool
    strict_needs_case: bool = True
    """If true, `strict` also objects to a cell that ran no case."""
    build_only: bool
    narrowed: bool
    """If true, only some of each cell's cases were selected."""
    shard: MatrixShard | None
    exit_code: int
    errors: tuple[str, ...]
    """These errors kept the harness itself from working."""
    changes: RunChanges | None
    """These are the differences from the runs in the history. It is None with no history."""
    fail_on_new: bool
    triage: TriageResult | None = None
    coverage: RunCoverage | None = None
    """This is None unless a cell wants coverage, and the run has reached its end."""
    comparison: Comparison | None = None
    """Only a run of `harness compare` has this."""
    cells: tuple[CellResult, ...]

    @property
    def signalled(self) -> bool:
        """Return whether a signal ended the run."""
        return self.exit_code > 128

    @property
    def cut_short(self) -> bool:
        """Return whether a signal or an error of the harness ended the run early."""
        return self.exit_code > INCOMPLETE


def tally(words: Iterable[StrEnum]) -> str:
    """Count the members of an enum, in the enum's own order: `12 passed, 1 failed`."""
    counts = Counter(words)
    ordered = sorted(counts, key=lambda word: [*type(word).__members__].index(word.name))
    return ", ".join(f"{counts[word]} {word}" for word in ordered)


def first_few(names: Sequence[str]) -> str:
    """Join the first five names with commas, and add an ellipsis if there are more."""
    return ", ".join(names[:5]) + (", ..." if names[5:] else "")


def list_names(names: Sequence[str], limit: int) -> str:
    """Join names with commas up to a limit, and count the rest: `a, b and 3 more`."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if names[limit:] else "")


def count_failures(results: Iterable[CaseResult]) -> str:
    """Count the failed cases by verdict, as a cell's reason does: `2 cases failed`."""
    counts = Counter(result.verdict for result in results if result.is_red)
    return ", ".join(f"{counted(n, 'case')} {verdict}" for verdict, n in sorted(counts.items()))


def truncate_text(text: str, limit: int) -> str:
    """Cut a text to a number of characters, and add an ellipsis if it was longer."""
    return text if len(text) <= limit else f"{text[:limit]}..."


def counted(number: int, noun: str) -> str:
    """Return a number with its noun in the right form: `1 cell`, `2 cells`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def without_advice(mismatch: str) -> str:
    """Return the first sentence of a mismatch's reason, which identifies it across releases."""
    return mismatch.partition(". ")[0]
