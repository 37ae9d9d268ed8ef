"""Takes an experiment through the pipeline that a run's cells go through."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event, Lock

from msgspec import structs

from harness.cache import eviction
from harness.cache.layout import TRIAGE_WORK
from harness.cmake import (
    ProjectSources,
    SourcePathMapper,
    make_private,
    read_sources,
    scan_cmake_project,
    with_project_requirements,
)
from harness.model import events
from harness.model.errors import HostError, RunStopped
from harness.model.matrix import DEFAULT_CONFIRM_BUDGET, Cell, Matrix, TestRule
from harness.model.results import CellResult, CellStatus, PlannedCell, SourceRevision
from harness.pipeline import (
    AUDIT_STAGES,
    BUILD_STAGES,
    STAGES,
    CellRun,
    RunOptions,
    open_run_context,
    open_workspace,
    run_cell,
    variables_to_redact,
)
from harness.results import RunDirectory, RunState, SecretRedactor
from harness.system import disk_space
from harness.system.files import cache_dir
from harness.system.tempdirs import scratch_dir
from harness.testing import TestRunPolicy
from harness.toolchains import PlanningHost, ToolchainInstaller
from harness.triage.experiments import sanitizers
from harness.triage.experiments.clone import check_out
from harness.triage.experiments.experiment import Experiment, ExperimentResult, case_of, observed
from harness.triage.experiments.original_run import OriginalRun


class ExperimentPipeline:
    def __init__(
        self,
        setting: OriginalRun,
        host: PlanningHost,
        jobs: int,
        say: Callable[[str], None],
        stop: Event,
        held: ExitStack,
    ) -> None:
        self._setting, self._host, self._say, self._held = setting, host, say, held
        self.scratch = held.enter_context(scratch_dir())
        self._cloning, self._keeping, self._stop = Lock(), Lock(), stop
        self._kept: set[Path] = set()
        host.obey_lock(setting.matrix.path)
        self._base = self._prepared(setting.commit, "checkout")
        matrix, sources = self._base
        options, directory = (
            RunOptions(work=setting.work, jobs=jobs),
            RunDirectory(self.scratch, SecretRedactor(())),
        )
        source = setting.matrix.project.source
        self.context = open_run_context(
            options, source, host, directory, lambda _: None, stop, held
        )
        self._workspace = open_workspace(self.context, matrix, sources, host, held)

    def work_of(self, experiment: Experiment) -> Path:
        """Only a cell that is built just as the run built it may use the run's own tree."""
        setting, each = self._setting, experiment
        kinds = {"commits": each.commit, "mixed": each.mix, "part": each.goals, "O0": each.is_hasty}
        if name := "-".join(kind for kind, applies in kinds.items() if applies):
            return setting.work / TRIAGE_WORK / name
        is_plain = not (each.instrumented or each.env or each.configure_only or setting.commit)
        is_own = each.cell.id in self._ids and not setting.matrix.project.in_place
        return setting.work if is_plain and is_own else setting.work / TRIAGE_WORK / "cells"

    def redactor(self, work: Path, top: Path) -> SecretRedactor:
        return SecretRedactor(
            variables_to_redact(self._setting.matrix), SourcePathMapper(work, top)
        )

    def conduct(self, experiment: Experiment) -> ExperimentResult:
        """Make the experiment. Raise Stopped, or HostError if the host could not make it."""
        if not experiment.commit:
            return self._conduct(experiment, *self._base)
        with self._cloning:
            return self._conduct(experiment, *self._prepared(experiment.commit, "history"))

    def keep(self, home: Path) -> None:
        """From eviction, until triage ends."""
        with self._keeping:
            if home not in self._kept:
                eviction.use(home, self._held, self._stop, changing=True)
                self._kept.add(home)

    @cached_property
    def _ids(self) -> set[str]:
        return {cell.id for cell in self._setting.matrix.cells}

    def _prepared(self, commit: str | None, name: str) -> tuple[Matrix, ProjectSources]:
        setting, matrix = self._setting, self._setting.matrix
        if commit and setting.checkout:
            self.keep(clone := setting.work / TRIAGE_WORK / name / setting.checkout.name)
            make_private(clone.parent)  # git keeps no permissions, and the user's may be narrow.
            check_out(setting.checkout, commit, clone)
            matrix = setting.matrix_in(clone)
        # In place, a build might write to the user's checkout.
        project = replace(matrix.project, in_place=False)
        matrix = with_project_requirements(
            replace(matrix, project=project), scan_cmake_project(project.source), self._host
        )
        excluded = [] if commit else [setting.work]
        return matrix, read_sources(project, excluded)

    def _conduct(
        self, experiment: Experiment, matrix: Matrix, sources: ProjectSources
    ) -> ExperimentResult:
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            work = self.work_of(experiment)
            directory = RunDirectory(Path(scratch), self.redactor(work, sources.snapshot.top))
            matrix = _varied(matrix, experiment, directory.path)
            cell = self._run(experiment, matrix, sources, work, directory)
            red = {case_of(r) for r in cell.tests if r.is_red and experiment.all_cases}
            seen = observed(cell, directory.path, {*experiment.cases, *red})
            reports = sanitizers.reports(directory.path, cell) if experiment.instrumented else ()
            return structs.replace(seen, reports=tuple(map(directory.redactor.text, reports)))

    def _run(
        self,
        experiment: Experiment,
        matrix: Matrix,
        sources: ProjectSources,
        work: Path,
        directory: RunDirectory,
    ) -> CellResult:
        cell, base, guard = experiment.cell, self.context, Lock()
        state = RunState(_start_of(cell), directory.path)

        def emit(event: events.Event) -> None:
            if isinstance(event, events.InstallProgressed):
                self._say(f"{event.name}: {event.text}")
            with guard:
                state.apply(directory.redactor.record(event))

        with closing(ToolchainInstaller(matrix, self._host, emit, base.stop)) as installs:
            own = replace(
                base,
                options=self._options(experiment, work),
                directory=directory,
                emit=emit,
                tests=base.tests.with_fresh_output_budget(),
                # The times of these runs are not to be taken for those of the project's.
                source=self._setting.work / TRIAGE_WORK,
            )
            workspace = replace(
                self._workspace, installs=installs, matrix=matrix, sources=sources, work=work
            )
            stages = STAGES if experiment.cases else BUILD_STAGES
            stages = AUDIT_STAGES if experiment.configure_only else stages
            run_cell(CellRun(cell, own, workspace), stages)
        if base.stop.is_set():
            raise RunStopped
        run = state.result()
        if run.cells[0].status is CellStatus.INTERRUPTED and run.errors:
            raise HostError(run.errors[0])
        if run.errors:  # A failed install only leaves a toolchain untried, unless a disk is full.
            disk_space.check([cache_dir()], "\n".join(run.errors))
        return run.cells[0]

    def _options(self, experiment: Experiment, work: Path) -> RunOptions:
        named: dict[str, set[str | None]] = {}
        for binary, case in experiment.cases:
            named.setdefault(binary, set()).add(case)
        timeout = experiment.timeout or self._setting.timeout
        return replace(
            self.context.options,
            work=work,
            policy=TestRunPolicy(
                timeout=timeout, confirm_budget=min(DEFAULT_CONFIRM_BUDGET, timeout / 2)
            ),
            named=None if experiment.all_cases else {experiment.cell.id: named},
            build_only=not experiment.cases,
        )


def _start_of(cell: Cell) -> events.RunStarted:
    planned = PlannedCell(id=cell.id, axes=dict(cell.axes), status=CellStatus.READY)
    return events.RunStarted(
        source=SourceRevision(path=""),
        command=(),
        jobs=0,
        strict=False,
        build_only=False,
        cells=(planned,),
    )


def _varied(matrix: Matrix, experiment: Experiment, scratch: Path) -> Matrix:
    env, overrides = dict(experiment.env), matrix.overrides
    if experiment.instrumented:
        env |= sanitizers.variables(scratch)
        first = [sanitizers.unoptimised(experiment.cell, matrix)] * experiment.is_hasty
        overrides = (*first, *overrides, sanitizers.RECOVERING)
    return replace(
        matrix,
        project=replace(matrix.project, targets=experiment.goals or matrix.project.targets),
        overrides=overrides,
        tests=(*matrix.tests, TestRule(env=env)) if env else matrix.tests,
        minimum={} if experiment.cell.compiler.program else matrix.minimum,
    )
