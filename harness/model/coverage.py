"""The records of coverage: of one measurement, of a whole run, and of its change."""

from msgspec import Struct


class CoverageMeasurement(Struct, frozen=True, kw_only=True):
    """One reading of the counts that a cell's tests have left, or the reason why there is none."""

    artifact: str = ""
    """This artifact of the cell holds the counts. No other measurement has the same name."""
    lines: int = 0
    covered: int = 0
    narrowed: bool = False
    """If true, only some of the cell's cases were selected."""
    problem: str = ""
    """This says why nothing could be measured."""


class CoverageChange(Struct, frozen=True, kw_only=True):
    """How a run's coverage differs from that of the last run which measured the same cells."""

    points: float
    """This is the difference of the two percentages."""
    since: float
    """The earlier run began at this time. The remaining fields are that run's too."""
    commit: str | None
    lines: int
    covered: int


class RunCoverage(Struct, frozen=True, kw_only=True):
    """The line coverage of a run. A line is covered if any cell has run it."""

    lines: int
    covered: int
    percent: float | None
    """This is None if no cell was measured."""
    cells: tuple[str, ...]
    """These cells were measured."""
    complete: bool
    """If false, the figures are those of a part, and `gaps` says what is missing."""
    gaps: tuple[str, ...] = ()
    change: CoverageChange | None = None
    """Only a complete total has this, and only if the history has one of the same cells."""


def percent_of(covered: int, lines: int) -> float:
    """Return a percentage to two places, which is 0 or 100 only if no line or each is covered."""
    percent = round(100 * covered / lines, 2)
    return min(max(percent, 0.01), 99.99) if 0 < covered < lines else percent
