"""The records of what `harness compare` found. Encoded, they are its JSON output.

Each pair of numbers holds the old side's and then the new side's. A side that lacks the thing, or
for which the number is not known, has None.
"""

from enum import StrEnum

from msgspec import Struct, structs

from harness.model.findings import BisectedVersions

DEFAULT_THRESHOLD = 0.05
BASE_SUFFIX = "@base"
"""In a run directory, the id of a cell that was built at the base commit ends with this."""
OldAndNew = tuple[int | None, int | None]


class ChangeKind(StrEnum):
    """How a kernel or a binary of the new side differs from the old side's."""

    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"


class SpeedVerdict(StrEnum):
    """How the speed of a benchmark on the new side compares with that on the old side."""

    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    UNCLEAR = "unclear"


class RegressionOrigin(Struct, frozen=True, kw_only=True):
    """Where `--bisect` found that a regression began. What it could not establish is None."""

    first_bad_commit: str | None = None
    releases: BisectedVersions | None = None
    untried: tuple[str, ...] = ()
    """These releases lie between those two, and gave no answer."""
    builds: int
    """The search built this many commits or releases."""
    evidence: str


class FormerKernel(Struct, frozen=True):
    """A removed kernel, which an added one of the same function or template succeeds."""

    name: str
    spill_bytes: int | None


class KernelChange(Struct, frozen=True, kw_only=True):
    """A kernel whose machine code for one architecture differs between the two sides."""

    name: str
    architecture: str
    change: ChangeKind
    registers: OldAndNew
    spill_bytes: OldAndNew
    shared_bytes: OldAndNew
    instructions: OldAndNew
    file: str = ""
    """This object or dump holds the kernel. It is the new side's, unless the kernel was removed."""
    diff: str = ""
    """This is a unified diff of the machine code, cut to a length that a report can hold."""
    origin: RegressionOrigin | None = None
    succeeds: FormerKernel | None = None
    """An added kernel takes the place of this one, with other template arguments or parameters."""

    @property
    def former_spill_bytes(self) -> int | None:
        """Return what the kernel spilled on the old side, under its own name or a former one."""
        return self.succeeds.spill_bytes if self.succeeds else self.spill_bytes[0]

    @property
    def began_to_spill(self) -> bool:
        """Return whether the kernel spills registers now, and did not before."""
        return self.former_spill_bytes == 0 and bool(self.spill_bytes[1])

    @property
    def is_regression(self) -> bool:
        """Return whether the kernel spills more bytes than it did."""
        old, new = self.former_spill_bytes, self.spill_bytes[1]
        return old is not None and new is not None and new > old


class BenchmarkChange(Struct, frozen=True, kw_only=True):
    """The speed of one benchmark on the new side, against that on the old side."""

    binary: str
    name: str
    ratio: float | None
    """This is the new time divided by the old one."""
    interval: tuple[float, float] | None
    verdict: SpeedVerdict
    rounds: int = 0
    """Each side ran this often."""
    reason: str | None = None
    """This says why there is no ratio, or why nothing had to run."""
    origin: RegressionOrigin | None = None

    @property
    def is_regression(self) -> bool:
        return self.verdict is SpeedVerdict.SLOWER


class BinaryChange(Struct, frozen=True, kw_only=True):
    """A program or library whose size or exported symbols differ between the two sides."""

    name: str
    change: ChangeKind
    bytes: OldAndNew
    symbols_added: tuple[str, ...] = ()
    symbols_removed: tuple[str, ...] = ()


class CompileTime(Struct, frozen=True, kw_only=True):
    """The seconds that the compiler took for one object on each side."""

    object: str
    seconds: tuple[float | None, float | None]
    reused: tuple[bool, bool] = (False, False)
    """If true, that side's object came from a cache, with the time of an earlier run's compile."""


class ComparedPair(Struct, frozen=True, kw_only=True):
    """What differs between two built cells."""

    old: str
    new: str
    base: str | None = None
    """The old side was built at this commit. If it is None, both sides are of the working tree."""
    threshold: float = DEFAULT_THRESHOLD
    skipped: str | None = None
    """This says why the cells could not be built on this host."""
    kernels: tuple[KernelChange, ...] = ()
    kernels_compared: int = 0
    """This counts each kernel of either side once for each architecture, changed or not."""
    benchmarks: tuple[BenchmarkChange, ...] = ()
    binaries: tuple[BinaryChange, ...] = ()
    binaries_compared: int = 0
    compile_times: tuple[CompileTime, ...] = ()
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    """These say what could not be compared. An empty list above is then no proof of sameness."""

    @property
    def cell_ids(self) -> tuple[str, str]:
        """Return the ids that the two sides have in the run directory."""
        return self.old + BASE_SUFFIX * bool(self.base), self.new

    @property
    def regressions(self) -> list[KernelChange | BenchmarkChange]:
        changes: list[KernelChange | BenchmarkChange] = [*self.kernels, *self.benchmarks]
        return [change for change in changes if change.is_regression]

    @property
    def unclear(self) -> list[BenchmarkChange]:
        return [each for each in self.benchmarks if each.verdict is SpeedVerdict.UNCLEAR]

    def with_origin(
        self, regression: KernelChange | BenchmarkChange, origin: RegressionOrigin
    ) -> "ComparedPair":
        """Return the pair with the origin of one of its regressions."""
        field = "kernels" if isinstance(regression, KernelChange) else "benchmarks"
        found = structs.replace(regression, origin=origin)
        changes = tuple(found if each is regression else each for each in getattr(self, field))
        return structs.replace(self, **{field: changes})


class Comparison(Struct, frozen=True, kw_only=True):
    """All the pairs of cells that a run has compared."""

    fail_on_regression: bool
    pairs: tuple[ComparedPair, ...]

    @property
    def regression_count(self) -> int:
        return sum(len(pair.regressions) for pair in self.pairs)

    @property
    def is_complete(self) -> bool:
        """Return whether some pair was compared, and every such pair in full."""
        compared = [pair for pair in self.pairs if not pair.skipped]
        return bool(compared) and not any(pair.errors for pair in compared)

    @property
    def is_partial(self) -> bool:
        """Return whether a pair was skipped, or a benchmark's verdict is unclear."""
        return any(pair.skipped or pair.unclear for pair in self.pairs)


class ComparisonOutput(Struct, frozen=True, kw_only=True):
    """What `harness compare --json` prints."""

    format: int
    complete: bool
    errors: tuple[str, ...]
    """These errors kept the harness itself from working."""
    regressions: int
    pairs: tuple[ComparedPair, ...]
