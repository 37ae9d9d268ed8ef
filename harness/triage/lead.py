"""One failure under investigation, and the inquiry that it is part of."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from harness.model.findings import Kind, Pair
from harness.model.matrix import DEFAULTS, Cell, Value
from harness.model.results import CaseResult, CellResult, Run
from harness.toolchains.host import Host
from harness.triage.lab.command import Command
from harness.triage.lab.experiment import Case, Experiment, Mix, Observation
from harness.triage.lab.jobs import Job
from harness.triage.lab.lab import Lab
from harness.triage.lab.setting import Setting
from harness.triage.symptoms import Answer, Files, Symptom

_WORST_FIRST = (Answer.BAD, Answer.OTHER, Answer.UNKNOWN, Answer.GOOD)


@dataclass(kw_only=True, eq=False)
class Lead:
    """The steps of triage fill it in."""

    symptoms: list[Symptom]
    cells: list[str]
    """Those of the run that show it."""
    title: str
    """The failure, in its own words."""
    results: list[CaseResult] = field(default_factory=list)
    """A few of the cases that fail so."""
    names: list[str] = field(default_factory=list)
    """Of all of them."""
    kin: object = None
    """Leads that share it look alike, and are one unless their files differ."""
    cases: tuple[Case, ...] = ()
    """What its experiments run. Leads share these, and so share their experiments."""
    timeout: float = 0
    repeats: int = 1
    """How often its cases can be run, in a few seconds, to see that they do not pass by chance."""
    seen_again: Cell | None = None
    """A cell in which it has failed here too."""
    job: Job | None = None
    """The example's, if it is a build that fails."""
    further: list[tuple[Cell, Answer]] = field(default_factory=list)
    """Cells that the run lacked."""
    good_versions: list[Cell] = field(default_factory=list)
    """Those that passed when further compilers were tried."""
    isolation: Mix | None = None
    """The example's objects that make it fail, among others that do not."""
    resists: bool = False
    """No other objects make it pass, and it fails with its own compiled as TAME."""
    kind: Kind | None = None
    cause: object = None
    """What blame has come to, such as a place or a flag. Leads are one if theirs are equal."""
    explanation: str | None = None
    """That cause in words, where the failure's own do not give it."""
    file: str | None = None
    line: int | None = None
    bisected: Pair | None = None
    untried: list[str] | None = None
    """The versions that a bisection left open. None if there was no bisection."""
    commit: str | None = None
    commit_subject: str = ""
    asked_history: bool = False
    is_source_change: bool = False
    reduced: str | None = None
    evidence: list[str] = field(default_factory=list)

    @property
    def stage(self) -> str:
        return self.symptoms[0].stage

    @property
    def example(self) -> Cell:
        """The cell that its experiments start from. Every steady lead has one."""
        assert self.seen_again
        return self.seen_again

    @property
    def binaries(self) -> list[str]:
        return sorted({result.binary for result in self.results})

    @property
    def is_steady(self) -> bool:
        """Only then do experiments mean anything."""
        return bool(self.seen_again) and self.kind is not Kind.FLAKY

    def judge(self, seen: Observation) -> Answer:
        answers = {symptom.judge(seen) for symptom in self.symptoms}
        return min(answers, key=_WORST_FIRST.index)

    def experiment(self, cell: Cell, **more: Any) -> Experiment:
        usual: dict[str, Any] = {"cases": self.cases, "timeout": self.timeout}
        return Experiment(cell=cell, configure_only=self.stage == "configure", **usual | more)


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What is known without any experiment."""

    run: Run
    results: dict[str, CellResult]
    seen: dict[str, Observation]
    """Both by the run's cells."""
    files: Files

    def good_ids(self, lead: Lead) -> list[str]:
        others = (id for id, cell in self.results.items() if cell.axes and id not in lead.cells)
        return [id for id in others if lead.judge(self.seen[id]) is Answer.GOOD]

    def family(self, id: str) -> str | None:
        return toolchain.compiler if (toolchain := self.results[id].toolchain) else None


@dataclass(frozen=True, kw_only=True)
class Inquiry(Facts):
    setting: Setting
    lab: Lab
    host: Host
    say: Callable[[str], None]

    @cached_property
    def cells(self) -> dict[str, Cell]:
        """Those of the run that the matrix has."""
        return {cell.id: cell for cell in self.setting.matrix.cells if cell.id in self.results}

    def red_cells(self, lead: Lead) -> list[Cell]:
        return [self.cells[id] for id in lead.cells if id in self.cells]

    def ask(self, lead: Lead, cell: Cell, **more: Any) -> Answer:
        return lead.judge(self.lab.observe(lead.experiment(cell, **more)))

    def ever_fails(self, lead: Lead, cell: Cell, takes: Iterable[int], **more: Any) -> bool:
        return any(self.ask(lead, cell, take=take, **more) is Answer.BAD for take in takes)

    def with_flags(self, lead: Lead, flags: Sequence[str]) -> Answer:
        """How it ends with these added for the source that fails, or that makes a case fail."""
        if lead.job:
            job = self.lab.compile(lead.example, lead.job.output, flags)
            return Answer.GOOD if job.code == 0 else Answer.BAD if job.crash else Answer.UNKNOWN
        assert lead.isolation
        return self.ask(lead, lead.example, mix=replace(lead.isolation, flags=tuple(flags)))

    def command_of(self, lead: Lead) -> Command | None:
        """Of that source, if it is one whose flags are known here."""
        names = [lead.job.output] if lead.job else lead.isolation.own if lead.isolation else ()
        build = self.lab.build_of(lead.example) if names else None
        command = build.command(names[-1]) if build else None
        return None if command and command.is_microsoft else command

    def note(self, lead: Lead, evidence: str) -> None:
        lead.evidence.append(evidence)
        self.lab.notebook.tell(f"found: {evidence}")

    def neighbours(self, lead: Lead, cell: Cell) -> Iterator[Cell]:
        """The good cells, those that differ least from this one first."""
        good = [self.cells[id] for id in self.good_ids(lead) if id in self.cells]
        good += [other for other, answer in lead.further if answer is Answer.GOOD]

        def distance(other: Cell) -> tuple[int, bool]:
            return len(differences(cell, other)), other.compiler.family != cell.compiler.family

        return iter(sorted(good, key=distance))


def value_on(axes: Mapping[str, Value], axis: str) -> Value | None:
    return axes.get(axis, DEFAULTS.get(axis))


def differences(one: Cell, other: Cell) -> set[str]:
    axes = {*one.axes, *other.axes}
    return {axis for axis in axes if value_on(one.axes, axis) != value_on(other.axes, axis)}
