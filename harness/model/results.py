"""What a plan foresees and a run finds. Encoded, these records are the JSON output."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec import Struct, structs

from harness.model.changes import Changes
from harness.model.findings import Triage

FORMAT = 1
INCOMPLETE = 3
"""The exit code of a run that came to its end without failing, but tested too little."""


class Status(StrEnum):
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


class Cause(StrEnum):
    NO_DEVICE = "no-device"
    FIXTURE = "fixture"
    UNREGISTERED = "unregistered"
    INTERRUPTED = "interrupted"


class EmptySelection(StrEnum):
    """Why a selection left a cell with no case. Journals store the value as the cell's `reason`."""

    NO_MATCH = "no case matches --filter"
    NONE_SELECTED = "no case is among those selected"


LEFT_OUT = frozenset({Status.EXCLUDED, Status.UNAVAILABLE})
BROKEN = frozenset({Status.CONFIGURE_FAILED, Status.MISMATCH, Status.BUILD_FAILED})
RED = BROKEN | {Status.FAILED}
FAILING = frozenset({Verdict.FAILED, Verdict.CRASHED, Verdict.TIMED_OUT, Verdict.UNEXPECTED_PASS})
NOT_EXERCISED = frozenset({Verdict.SKIPPED, Verdict.DISABLED, Verdict.NOT_RUN})


class Source(Struct, frozen=True, kw_only=True):
    path: str
    commit: str | None = None
    dirty: bool | None = None


class Toolchain(Struct, frozen=True, kw_only=True):
    compiler: str
    version: str
    cxx: str | None = None
    """The C++ compiler's path, or None until it is installed. Likewise `cc` and `nvcc`."""
    cc: str | None = None
    cuda: str | None = None
    nvcc: str | None = None
    sdk: str | None = None
    """The version of a backend other than CUDA."""
    device_compiler: str | None = None
    installs: tuple[str, ...] = ()
    """What a run will install first."""


class Device(Struct, frozen=True, kw_only=True):
    name: str
    uuid: str
    """Or whatever else its backend selects it by."""
    capability: int | None = None
    """Of an NVIDIA GPU, as 90 for 9.0."""
    architecture: str | None = None
    """Of any other, as gfx942."""
    driver: str

    def __str__(self) -> str:
        return f"{self.name}, driver {self.driver}"


class Way(StrEnum):
    """How an attempt was run."""

    BATCH = "batch"
    ALONE = "alone"
    WHOLE = "whole"


# There may be millions of these two, and neither can be part of a cycle.
class Attempt(Struct, frozen=True, kw_only=True, gc=False):
    verdict: Verdict
    seconds: float = 0.0
    message: str = ""
    output: str = ""
    way: Way = Way.BATCH


class CaseResult(Struct, frozen=True, kw_only=True, gc=False):
    binary: str
    case: str | None
    verdict: Verdict
    seconds: float = 0.0
    message: str = ""
    cause: Cause | None = None
    output: str = ""
    labels: tuple[str, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    """All of them, in order, if there were several."""
    unconfirmed: bool = False
    """It failed, and the way in which the harness ran it has not been ruled out as the cause."""
    forbidden: bool = False
    """It is flaky, and neither an experiment, a retry nor a rule makes that acceptable."""
    fails_after: tuple[str, ...] = ()
    """Set if it passes alone: the binaries, its own too, in whose serial run it fails."""

    @property
    def is_red(self) -> bool:
        return self.forbidden or self.verdict in FAILING

    @property
    def own_message(self) -> str:
        """Without the last line of an unconfirmed one, which is the harness's."""
        return self.message.rpartition("\n")[0] if self.unconfirmed else self.message


class Diagnostic(Struct, frozen=True, kw_only=True):
    """An error or a warning of a compiler or a linker."""

    severity: str
    """`error` or `warning`."""
    file: str | None = None
    line: int | None = None
    column: int | None = None
    message: str
    flag: str | None = None
    """What turns it on, or its number: `-Wshadow`, `C4996`."""
    text: str = ""
    """As it was printed, with the quoted source and the notes."""

    @property
    def is_promoted(self) -> bool:
        """Tell whether it is a warning that -Werror has made an error."""
        return "[-Werror=" in self.text or "[-Werror," in self.text


class Wait(Struct, frozen=True, kw_only=True):
    """A time in which a cell ran nothing, for want of a core, a GPU or a test's lock."""

    start: float
    """In seconds from the start of its stage."""
    seconds: float


class Span(Struct, frozen=True, kw_only=True):
    """The time that a cell spent in one stage."""

    stage: str
    start: float
    """In seconds from the start of the run."""
    seconds: float
    waits: tuple[Wait, ...] = ()
    """The parts of `seconds` that were not work."""


class Shard(Struct, frozen=True, kw_only=True):
    number: int
    """From 1."""
    count: int
    whole: str
    """A digest of the matrix, and of the cells of all the shards."""
    places: dict[str, int] = {}
    """Where each of its cells stands among those of all the shards."""
    elsewhere: int = 0
    """How many cells the other shards have to run."""

    def of_only(self, cells: Iterable[str]) -> "Shard":
        """Still this shard, so that a merge misses the others."""
        return structs.replace(self, places={c: self.places[c] for c in cells if c in self.places})


class PlannedCell(Struct, frozen=True, kw_only=True):
    id: str
    axes: dict[str, str | int]
    toolchain: Toolchain | None = None
    status: Status
    reason: str | None = None
    notes: tuple[str, ...] = ()
    command: tuple[str, ...] | None = None
    """In a merged run, the command that repeats it, if not the run's. Empty if none does."""


class CellResult(PlannedCell, frozen=True, kw_only=True):
    seconds: float = 0.0
    log: str | None = None
    """The log that holds `reason`, relative to the run folder."""
    devices: tuple[Device, ...] = ()
    machines: tuple[str, ...] = ()
    """The workers of a cluster that built and tested it."""
    stages: tuple[Span, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    """Of the whole build, even of the files that it did not have to compile again."""
    compiled: dict[str, float] = {}
    """The seconds for each object that this run compiled, and did not find in a cache."""
    unbuilt: tuple[str, ...] = ()
    """The programs, by their targets, that a failed build did not make."""
    never_ran: tuple[str, ...] = ()
    """The tests that have no result, because the build failed."""
    split_saving: float = 0.0
    """The seconds by which --split would have shortened its tests, as an estimate."""
    tests: tuple[CaseResult, ...] = ()

    @property
    def ran_no_case(self) -> bool:
        """Tell whether it was to be tested, and is not red, but exercised nothing."""
        was_tested = bool(self.tests) or any(span.stage == "test" for span in self.stages)
        is_idle = all(result.verdict in NOT_EXERCISED for result in self.tests)
        return self.status in (Status.BUILT, Status.PASSED) and was_tested and is_idle


class Run(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    folder: str
    source: Source
    command: tuple[str, ...]
    """The command that repeats the run, but for its selection of cells and cases."""
    started: float
    """In seconds since 1970."""
    seconds: float
    strict: bool
    strict_needs_case: bool = True
    """If true, `strict` also objects to a cell that ran no case."""
    build_only: bool
    narrowed: bool
    """Only some of each cell's cases were asked for."""
    shard: Shard | None
    exit_code: int
    errors: tuple[str, ...]
    """What kept the harness from working."""
    changes: Changes | None
    """Since the runs in its history. None if it had no history."""
    fail_on_new: bool
    triage: Triage | None = None
    cells: tuple[CellResult, ...]

    @property
    def signalled(self) -> bool:
        return self.exit_code > 128

    @property
    def cut_short(self) -> bool:
        """By a signal, or because the harness could not work."""
        return self.exit_code > INCOMPLETE


def tally(words: Iterable[StrEnum]) -> str:
    """Counts in the enumeration's own order: `12 passed, 1 failed`."""
    counts = Counter(words)
    ordered = sorted(counts, key=lambda word: [*type(word).__members__].index(word.name))
    return ", ".join(f"{counts[word]} {word}" for word in ordered)


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if names[5:] else "")


def beginning(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
