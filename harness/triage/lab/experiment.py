"""What can be tried, and what is seen of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from harness.model.matrix import Cell
from harness.model.results import CaseResult, CellResult, Status, Toolchain, Verdict, counted
from harness.record.folder import RunFolder
from harness.system.files import digest
from harness.triage.lab.jobs import Job, failed_jobs

Case = tuple[str, str | None]
"""A binary, and one of its cases or else all."""
SHORTEST_LIMIT = 10
"""Of a case, in seconds."""
UNOPTIMISED = ("-O0", "-fno-lto")
TAME = (*UNOPTIMISED, "-fwrapv", "-ffp-contract=off")
"""Even at -O0, gcc assumes that nothing overflows, and clang fuses arithmetic."""


@dataclass(frozen=True, kw_only=True)
class Mix:
    """Objects from several builds, linked as the experiment's cell links its own."""

    own: tuple[str, ...] = ()
    """These are compiled as the cell does, but with `flags` added."""
    flags: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    """These come from `donor`. With none, they are compiled as TAME."""
    donor: Cell | None = None

    @property
    def origin(self) -> str:
        return f"from {self.donor.id}" if self.donor else f"compiled with {' '.join(TAME)}"

    def __str__(self) -> str:
        names = [name.rpartition("/")[2] for name in self.own]
        own = names[0] if len(names) == 1 else counted(len(names), "object")
        parts = [f"{summary(self.flags)} on {own}"] if self.flags else []
        if self.others:
            parts.append(f"{counted(len(self.others), 'object')} {self.origin}")
        return ", and ".join(parts) or "its own objects"


@dataclass(frozen=True, kw_only=True)
class Experiment:
    cell: Cell
    cases: tuple[Case, ...] = ()
    all_cases: bool = False
    """Then the red ones are what is seen."""
    timeout: float = 0
    goals: tuple[str, ...] = ()
    """All that is to be built, if not what the matrix says."""
    configure_only: bool = False
    commit: str | None = None
    mix: Mix | None = None
    instrumented: bool = False
    """The reports of the cell's sanitizer are collected, and do not end a case."""
    env: tuple[tuple[str, str], ...] = ()
    take: int = 0
    """Tells repetitions apart."""

    @property
    def is_hasty(self) -> bool:
        """Optimising instrumented code takes four times as long, which only long cases repay."""
        return self.instrumented and 0 < self.timeout <= SHORTEST_LIMIT

    @property
    def key(self) -> str:
        return digest(repr(self))

    def __str__(self) -> str:
        parts = [self.cell.id]
        parts += [f"at {self.commit[:10]}"] if self.commit else []
        parts += [f"with {self.mix}"] if self.mix else []
        parts += [f"under {name}={value}" for name, value in self.env]
        parts += ["with all its cases"] * self.all_cases
        parts += ["again"] * bool(self.take)
        return " ".join(parts)


class Observation(Struct, frozen=True, kw_only=True):
    status: Status
    reason: str | None = None
    toolchain: Toolchain | None = None
    jobs: tuple[Job, ...] = ()
    """Those of the build that failed."""
    results: tuple[CaseResult, ...] = ()
    reports: tuple[str, ...] = ()
    """Of a sanitizer."""

    def result(self, case: Case) -> CaseResult | None:
        return next((each for each in self.results if case_of(each) == case), None)


def case_of(result: CaseResult) -> Case:
    return result.binary, result.case


def observed(cell: CellResult, folder: Path, cases: set[Case]) -> Observation:
    """Of these cases alone. A binary that went through has no result as a whole, and gets one."""
    results = {case_of(r): r for r in cell.tests if case_of(r) in cases}
    for binary in {binary for binary, case in cases - results.keys() if case is None}:
        own = [result for result in cell.tests if result.binary == binary]
        if any(result.verdict is Verdict.PASSED for result in own):
            results[binary, None] = CaseResult(binary=binary, case=None, verdict=Verdict.PASSED)
    return Observation(
        status=cell.status,
        reason=cell.reason,
        toolchain=cell.toolchain,
        jobs=_jobs_of(cell, folder),
        results=tuple(results.values()),
    )


def _jobs_of(cell: CellResult, folder: Path) -> tuple[Job, ...]:
    log = folder / RunFolder.log_name(cell.id, "build")
    if cell.status is not Status.BUILD_FAILED or not log.is_file():
        return ()
    with log.open(encoding="utf-8", errors="replace") as lines:
        return tuple(failed_jobs(line.rstrip("\n") for line in lines))


def summary(flags: Sequence[str]) -> str:
    if len(flags) <= 4:
        return " ".join(flags)
    return f"{' '.join(flags[:2])} and {len(flags) - 2} more"
