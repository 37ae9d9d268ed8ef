"""Describes an experiment and its result."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from harness.model.matrix import Cell
from harness.model.results import CaseResult, CellResult, CellStatus, Toolchain, Verdict, counted
from harness.results import RunDirectory
from harness.system.files import digest
from harness.triage.experiments.compile_command import CONSERVATIVE_FLAGS, summarise_flags
from harness.triage.experiments.failed_steps import BuildStepResult, failed_build_steps

_STARTS_MAKE = re.compile(r"\$ .* -k -Otarget ")
CaseId = tuple[str, str | None]
"""A pair is a binary and one of its cases, or None for all of its cases."""
SHORTEST_TIMEOUT = 10
"""No case gets a shorter timeout than this, in seconds."""


@dataclass(frozen=True, kw_only=True)
class PtxasChoice:
    """The ptxas that turns an object's PTX into machine code. By default it is the cell's own."""

    release: str = ""
    program: str = ""
    flags: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    """The object keeps its own code for any other architecture."""
    kernels_as_usual: tuple[str, ...] | None = None
    """If given, these kernels keep the cell's own ptxas and flags."""

    def __str__(self) -> str:
        words = " ".join(filter(None, ["ptxas", self.release, *self.flags]))
        if (usual := self.kernels_as_usual) is not None:
            return f"{words} for all but {counted(len(usual), 'kernel')}"
        return words if self.release or self.flags else "its own ptxas"


@dataclass(frozen=True, kw_only=True)
class ObjectSwap:
    """A choice of objects from several builds, which are linked in place of a cell's own."""

    own: tuple[str, ...] = ()
    """These objects are compiled as the cell compiles them, but with `flags` added."""
    flags: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    """These objects come from `donor`.

    Without a donor, they are compiled with conservative flags.
    """
    donor: Cell | None = None
    assembled: tuple[tuple[str, PtxasChoice], ...] = ()
    """These objects are made from their usual PTX, each with the chosen ptxas."""

    @property
    def origin(self) -> str:
        """Say in words where the `others` come from."""
        if self.donor:
            return f"from {self.donor.id}"
        return f"compiled with {' '.join(CONSERVATIVE_FLAGS)}"

    def __repr__(self) -> str:
        """Spell the swap as the keys in stored experiment caches do, whatever this class's name."""
        fields = f"own={self.own}, flags={self.flags}, others={self.others}, donor={self.donor}"
        return f"Mix({fields}, {self.assembled})" if self.assembled else f"Mix({fields})"

    def __str__(self) -> str:
        names = [name.rpartition("/")[2] for name in self.own]
        own = names[0] if len(names) == 1 else counted(len(names), "object")
        parts = [f"{summarise_flags(self.flags)} on {own}"] if self.flags else []
        for choice, count in Counter(str(choice) for _, choice in self.assembled).items():
            parts.append(f"{choice} in {counted(count, 'object')}")
        if self.others:
            parts.append(f"{counted(len(self.others), 'object')} {self.origin}")
        return ", and ".join(parts) or "its own objects"


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One build and test of a cell, with whatever is varied from the original run."""

    cell: Cell
    cases: tuple[CaseId, ...] = ()
    all_cases: bool = False
    """If true, every case runs, and the result includes each one that fails."""
    timeout: float = 0
    goals: tuple[str, ...] = ()
    """If given, only these targets are built, instead of those that the matrix names."""
    configure_only: bool = False
    commit: str | None = None
    mix: ObjectSwap | None = None
    instrumented: bool = False
    """If true, the reports of the cell's sanitizer are collected, and do not end a case."""
    env: tuple[tuple[str, str], ...] = ()
    take: int = 0
    """This numbers the repetitions of an experiment, so that each has its own cache key."""
    rounds: int = field(default=1, repr=False)
    """The cases run this many times, and no failure is rechecked if that is more than once."""
    confirms: str = field(default="", repr=False)
    """This is the key of the experiment whose pass is being confirmed, with runs of its own."""

    @property
    def at_o0(self) -> bool:
        """Return whether to build without optimisation, to save time.

        Optimising instrumented code takes four times as long, which pays only for long cases.
        """
        return self.instrumented and 0 < self.timeout <= SHORTEST_TIMEOUT

    @property
    def key(self) -> str:
        """Return the key under which the result is cached.

        It depends on the names of this class and of its fields, so those are a stored format.
        """
        return digest(repr(self) + f" in {self.rounds} rounds" * (self.rounds > 1) + self.confirms)

    def __str__(self) -> str:
        parts = [self.cell.id]
        parts += [f"at {self.commit[:10]}"] if self.commit else []
        parts += [f"with {self.mix}"] if self.mix else []
        parts += [f"under {name}={value}" for name, value in self.env]
        parts += ["with all its cases"] * self.all_cases
        parts += ["again"] * bool(self.take)
        parts += [f"{self.rounds} times"] * (self.rounds > 1)
        return " ".join(parts)


class ExperimentResult(Struct, frozen=True, kw_only=True):
    """The result of an experiment, or of a cell in the original run."""

    status: CellStatus
    reason: str | None = None
    toolchain: Toolchain | None = None
    jobs: tuple[BuildStepResult, ...] = ()
    """These are the build steps that failed."""
    stops_at_targets: bool = False
    """If true, the build compiled nothing of a target that waits for a failed one, as make does."""
    results: tuple[CaseResult, ...] = ()
    reports: tuple[str, ...] = ()
    """These are the reports of a sanitizer."""

    def result(self, case: CaseId) -> CaseResult | None:
        """Return the result of one case, or None if it has none."""
        return next((each for each in self.results if case_of(each) == case), None)

    def was_not_built(self, result: CaseResult) -> bool:
        """Return whether a test is reported as failed only because its program was not built."""
        is_broken = self.status is CellStatus.BUILD_FAILED
        return is_broken and result.verdict is Verdict.FAILED and not result.seconds


def case_of(result: CaseResult) -> CaseId:
    """Return the binary and the case that a result belongs to."""
    return result.binary, result.case


def observed(cell: CellResult, directory: Path, cases: set[CaseId]) -> ExperimentResult:
    """Summarise a cell's result, keeping only the given cases.

    A binary whose cases ran normally has no result of its own, so it is given a passing one.
    """
    results = {case_of(r): r for r in cell.tests if case_of(r) in cases}
    for binary in {binary for binary, case in cases - results.keys() if case is None}:
        own = [result for result in cell.tests if result.binary == binary]
        if any(result.verdict is Verdict.PASSED for result in own):
            results[binary, None] = CaseResult(binary=binary, case=None, verdict=Verdict.PASSED)
    return ExperimentResult(
        status=cell.status,
        reason=cell.reason,
        toolchain=cell.toolchain,
        jobs=tuple(failed_build_steps(_failed_build_log(cell, directory))),
        stops_at_targets=any(map(_STARTS_MAKE.match, _failed_build_log(cell, directory))),
        results=tuple(results.values()),
    )


def _failed_build_log(cell: CellResult, directory: Path) -> Iterator[str]:
    """Yield the lines of the cell's build log, if the build failed."""
    log = directory / RunDirectory.log_name(cell.id, "build")
    if cell.status is CellStatus.BUILD_FAILED and log.is_file():
        with log.open(encoding="utf-8", errors="replace") as lines:
            yield from (line.rstrip("\n") for line in lines)
