"""A failure under triage, and the context through which every step of triage works on it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from harness.model.findings import BisectedVersions, FindingKind
from harness.model.matrix import DEFAULTS, Cell, Value
from harness.model.results import CaseResult, CellResult, CellStatus, Run
from harness.toolchains import PlanningHost
from harness.triage.bisect.search import BAD, GOOD, OTHER, UNKNOWN, BisectVerdict
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.experiment import (
    CaseId,
    Experiment,
    ExperimentResult,
    ObjectSwap,
    case_of,
)
from harness.triage.experiments.failed_steps import BuildStepResult
from harness.triage.experiments.original_run import OriginalRun
from harness.triage.experiments.repeats import FIRST_BATCH, rounds_of
from harness.triage.experiments.runner import ExperimentRunner
from harness.triage.matchers import FailureMatcher, ProjectFileIndex

_WORST_FIRST = (BAD, OTHER, UNKNOWN, GOOD)


@dataclass(kw_only=True, eq=False)
class TriagedFailure:
    """One failure under investigation. The steps of triage fill in what they learn about it."""

    matchers: list[FailureMatcher]
    cells: list[str]
    """These are the ids of the run's cells that have the failure."""
    title: str
    """This is the failure's own message."""
    results: list[CaseResult] = field(default_factory=list)
    """These are a few of the cases that fail in this way."""
    names: list[str] = field(default_factory=list)
    """These are the names of all the cases that fail in this way."""
    group_key: object = None
    """Failures with the same key look alike, and are merged unless their files differ."""
    cases: tuple[CaseId, ...] = ()
    """Its experiments run these cases. Failures with the same cases share their experiments."""
    timeout: float = 0
    repeats: int = 1
    """Its cases can run this often in a few seconds, to check that a pass is not chance."""
    reproduced_in: Cell | None = None
    """This is a cell in which the failure has occurred on this host."""
    is_intermittent: bool = False
    """If true, it comes and goes with nothing changed, so one pass shows nothing."""
    passes_needed: int | None = None
    """An intermittent failure counts as gone after so many passes in a row, if that is known."""
    step: BuildStepResult | None = None
    """For a build failure, this is the step that fails in the example cell."""
    extra_cells: list[tuple[Cell, BisectVerdict]] = field(default_factory=list)
    """Triage tried these cells, which the run did not include."""
    good_versions: list[Cell] = field(default_factory=list)
    """These cells passed when other compiler versions were tried."""
    good_toolkits: list[str] | None = None
    """These releases of CUDA pass. It is None until they have been searched."""
    device_is_clean: bool = False
    """If true, all four tools of compute-sanitizer ran the cases, and found nothing."""
    is_in_ptxas: bool = False
    """If true, ptxas stops at the source, or another ptxas or level changes the case's result."""
    isolation: ObjectSwap | None = None
    """This swap keeps only those of the example cell's objects that make it fail."""
    fails_unoptimised: bool = False
    """If true, no object swap fixes the failure, even with every object compiled conservatively."""
    kind: FindingKind | None = None
    cause: object = None
    """This identifies the cause, such as a location or a flag. Equal causes are merged."""
    explanation: str | None = None
    """This describes the cause, where the failure's own message does not."""
    file: str | None = None
    line: int | None = None
    kernel: str | None = None
    bisected: BisectedVersions | None = None
    untried: list[str] | None = None
    """A bisection left these compiler versions undecided. It is None if there was no bisection."""
    commit: str | None = None
    commit_subject: str = ""
    commits_searched: bool = False
    is_source_change: bool = False
    reduced: str | None = None
    evidence: list[str] = field(default_factory=list)

    @property
    def stage(self) -> str:
        return self.matchers[0].stage

    @property
    def example(self) -> Cell:
        """Return the cell that experiments start from. Every failure that reproduces has one."""
        assert self.reproduced_in
        return self.reproduced_in

    @property
    def binaries(self) -> list[str]:
        return sorted({result.binary for result in self.results})

    @property
    def own_cases(self) -> tuple[CaseId, ...]:
        """Return the cases of its experiments, without those that only other failures need."""
        whole = [case for case in self.cases if case[0] in self.binaries and case[1] is None]
        return tuple(dict.fromkeys([*map(case_of, self.results), *whole]))

    @property
    def reproduces(self) -> bool:
        """Return whether an experiment can tell if the failure is there."""
        return bool(self.reproduced_in and (self.passes_needed or not self.is_intermittent))

    def mark_flaky(self, cell: Cell) -> None:
        """Record that the failure comes and goes in this cell."""
        self.kind, self.is_intermittent, self.reproduced_in = FindingKind.FLAKY, True, cell

    def start_over_as_intermittent(self) -> None:
        """Record that a failure which seemed steady is not, and drop the passes seen so far."""
        if self.kind is not FindingKind.UNDEFINED_BEHAVIOUR:
            self.kind, self.cause = FindingKind.FLAKY, None
        self.is_intermittent, self.commits_searched = True, bool(self.commit)
        self.extra_cells = [each for each in self.extra_cells if each[1] is not GOOD]
        self.good_versions, self.good_toolkits = [], None
        self.bisected = self.untried = None

    def how_it_passes(self, seen: ExperimentResult) -> str:
        """Say in words that a result does not have this failure, though it may have others."""
        own = (seen.result(case_of(result)) for result in self.results)
        is_broken = self.stage == "build" and seen.status is CellStatus.BUILD_FAILED
        return (
            "has only other errors" if is_broken or any(r and r.is_red for r in own) else "passes"
        )

    def judge(self, seen: ExperimentResult) -> BisectVerdict:
        """Return whether an experiment's result shows this failure."""
        answers = {matcher.judge(seen) for matcher in self.matchers}
        return min(answers, key=_WORST_FIRST.index)

    def experiment(self, cell: Cell, **more: Any) -> Experiment:
        """Return an experiment that runs this failure's cases in a cell, with `more` overriding."""
        usual: dict[str, Any] = {"cases": self.cases, "timeout": self.timeout}
        return Experiment(cell=cell, configure_only=self.stage == "configure", **usual | more)


@dataclass(frozen=True, kw_only=True)
class OriginalRunFacts:
    """What the run itself shows, before any experiment."""

    run: Run
    results: dict[str, CellResult]
    seen: dict[str, ExperimentResult]
    """This and `results` are keyed by the ids of the run's cells."""
    files: ProjectFileIndex

    def good_ids(self, failure: TriagedFailure) -> list[str]:
        """Return the ids of the run's cells that the run shows not to have the failure."""
        return [] if failure.is_intermittent else self.green_ids(failure)

    def green_ids(self, failure: TriagedFailure) -> list[str]:
        """Return the ids of the run's cells in which the failure did not occur, if by luck."""
        others = (id for id, cell in self.results.items() if cell.axes and id not in failure.cells)
        return [id for id in others if failure.judge(self.seen[id]) is GOOD]

    def family(self, id: str) -> str | None:
        """Return the compiler family of one of the run's cells."""
        return toolchain.compiler if (toolchain := self.results[id].toolchain) else None


@dataclass(frozen=True, kw_only=True)
class TriageContext(OriginalRunFacts):
    """What every step of triage works with: the run's facts, and the means to run experiments."""

    original: OriginalRun
    runner: ExperimentRunner
    host: PlanningHost

    @cached_property
    def cells(self) -> dict[str, Cell]:
        """Return the run's cells that are still in the matrix, by id."""
        return {cell.id: cell for cell in self.original.matrix.cells if cell.id in self.results}

    def red_cells(self, failure: TriagedFailure) -> list[Cell]:
        """Return the cells that have the failure and are still in the matrix."""
        return [self.cells[id] for id in failure.cells if id in self.cells]

    def ask(self, failure: TriagedFailure, cell: Cell, **more: Any) -> BisectVerdict:
        """Run the failure's experiment in a cell, and return whether the failure occurs."""
        return failure.judge(self.observe(failure, failure.experiment(cell, **more)))

    def observe(self, failure: TriagedFailure, experiment: Experiment) -> ExperimentResult:
        """Return an experiment's result, and repeat its cases if the failure is intermittent.

        The result is then that of a round which shows the failure or a report, if any does.
        """
        if not failure.passes_needed or experiment.all_cases:
            return self._confirmed(failure, experiment, self.runner.observe(experiment))
        for batch in self.batches(experiment, failure.passes_needed):
            worst = min(batch, key=lambda seen: _WORST_FIRST.index(failure.judge(seen)))
            if failure.judge(worst) is not GOOD or worst.reports:
                break
        return worst

    def _confirmed(
        self, failure: TriagedFailure, experiment: Experiment, seen: ExperimentResult
    ) -> ExperimentResult:
        """Repeat the pass of another commit or version, and return a failed round if there is one.

        A case that fails four times in five may have failed in every rerun, and so seem reliable.
        """
        is_new = experiment.commit or experiment.cell.id not in self.results
        is_varied = experiment.mix or experiment.instrumented or experiment.all_cases
        if is_new and not is_varied and failure.repeats > 2 and failure.judge(seen) is GOOD:
            rounds = rounds_of(self.runner.observe(replace(experiment, rounds=failure.repeats)))
            failed = [each for each in rounds if failure.judge(each) is BAD]
            # A case that passes only in the first round has tripped over its own files.
            if failed and failed != rounds[1:]:
                return failed[0]
        return seen

    def batches(self, experiment: Experiment, rounds: int) -> Iterator[list[ExperimentResult]]:
        """Yield the results of so many rounds of an experiment, in batches of growing size."""
        size, take = FIRST_BATCH, 0
        while rounds > 0:
            batch = replace(experiment, rounds=max(2, min(size, rounds)), take=take)
            yield (results := rounds_of(self.runner.observe(batch)))
            size, take, rounds = 2 * size, take + 1, rounds - len(results)

    def ever_fails(self, failure: TriagedFailure, cell: Cell, takes: range, **more: Any) -> bool:
        """Return whether the failure occurs in any of these numbered repetitions."""
        return any(self.ask(failure, cell, take=take, **more) is BAD for take in takes)

    def with_flags(self, failure: TriagedFailure, flags: Sequence[str]) -> BisectVerdict:
        """Return whether the failure occurs when its source file is compiled with extra flags."""
        if failure.step:
            step = self.runner.compile(failure.example, failure.step.output, flags)
            if step.code == 0:
                return GOOD
            return BAD if step.crash else UNKNOWN
        assert failure.isolation
        swap = replace(failure.isolation, flags=tuple(flags))
        return self.ask(failure, failure.example, mix=swap)

    def command_of(self, failure: TriagedFailure) -> CompileCommand | None:
        """Return the command that compiles the failure's source, if triage can vary its flags."""
        isolated = failure.isolation.own if failure.isolation else ()
        names = [failure.step.output] if failure.step else isolated
        build = self.runner.build_of(failure.example) if names else None
        command = build.command(names[-1]) if build else None
        return None if command and command.is_microsoft else command

    def note(self, failure: TriagedFailure, evidence: str) -> None:
        """Add a sentence to the failure's evidence, and show it as progress."""
        failure.evidence.append(evidence)
        self.runner.cache.show_once(f"found: {evidence}")

    def neighbours(self, failure: TriagedFailure, cell: Cell) -> Iterator[Cell]:
        """Return the cells that do not have the failure, with those most like `cell` first."""
        good = [self.cells[id] for id in self.good_ids(failure) if id in self.cells]
        good += [other for other, answer in failure.extra_cells if answer is GOOD]
        return iter(nearest_first(good, cell))


def nearest_first(cells: Iterable[Cell], cell: Cell) -> list[Cell]:
    """Sort the cells, with those most like `cell` first."""

    def distance(other: Cell) -> tuple[int, bool]:
        return len(differences(cell, other)), other.compiler.family != cell.compiler.family

    return sorted(cells, key=distance)


def value_on(axes: Mapping[str, Value], axis: str) -> Value | None:
    """Return the value on an axis, or else that axis's default."""
    return axes.get(axis, DEFAULTS.get(axis))


def differences(one: Cell, other: Cell) -> set[str]:
    """Return the axes on which two cells differ."""
    axes = {*one.axes, *other.axes}
    return {axis for axis in axes if value_on(one.axes, axis) != value_on(other.axes, axis)}
