"""Runs an experiment through the same stages as the cells of a run."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock

from msgspec import structs

from harness.cache import eviction, layout
from harness.cache.layout import TRIAGE_WORK
from harness.cmake import ProjectSources, SourcePathMapper
from harness.model import events
from harness.model.device_faults import device_faults_in
from harness.model.errors import HostError, RunStopped
from harness.model.matrix import DEFAULT_CONFIRM_BUDGET, Cell, Matrix, TestRule
from harness.model.results import CellResult, CellStatus, PlannedCell, SourceRevision
from harness.pipeline import (
    AUDIT_STAGES,
    BUILD_STAGES,
    STAGES,
    CellRun,
    RunOptions,
    coverage,
    load_built_cell,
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
from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.experiment import Experiment, ExperimentResult, case_of, observed
from harness.triage.experiments.original_run import OriginalRun
from harness.triage.experiments.project_sources import clone_dir, matrix_at, read_project


class ExperimentPipeline:
    """Configures, builds and tests one cell for each experiment, with shared cores and caches."""

    def __init__(
        self,
        original: OriginalRun,
        host: PlanningHost,
        jobs: int,
        say: Callable[[str], None],
        stop: Event,
        held: ExitStack,
    ) -> None:
        """Open the resources that experiments share. They stay open until `held` is closed."""
        self._original, self._host, self._say, self._held = original, host, say, held
        self.scratch = held.enter_context(scratch_dir())
        self._cloning, self._keeping, self._stop = Lock(), Lock(), stop
        self._kept: set[Path] = set()
        self._cell_ids = {cell.id for cell in original.matrix.cells}
        host.obey_lock(original.matrix.path)
        self._base = self._prepare_sources(original.commit, "checkout")
        options, source = RunOptions(work=original.work, jobs=jobs), original.matrix.project.source
        logs = RunDirectory(self.scratch, SecretRedactor(()))
        self.context = open_run_context(options, source, host, logs, lambda _: None, stop, held)
        self._workspace = open_workspace(self.context, *self._base, host, held)

    def work_of(self, experiment: Experiment) -> Path:
        """Return the work directory in which an experiment is built.

        Only a cell that is built exactly as the run built it may use the run's own build tree.
        """
        original, each = self._original, experiment
        kinds = {"commits": each.commit, "mixed": each.mix, "part": each.goals, "O0": each.at_o0}
        if name := "-".join(kind for kind, applies in kinds.items() if applies):
            return original.work / TRIAGE_WORK / name
        is_plain = not (each.instrumented or each.env or each.configure_only or original.commit)
        is_own = each.cell.id in self._cell_ids and not original.matrix.project.in_place
        return original.work if is_plain and is_own else original.work / TRIAGE_WORK / "cells"

    def build_tree(self, cell_dir: Path) -> ExperimentBuildTree | None:
        """Return the build tree that an experiment left in a cell's directory, if there is one."""
        if not (built := load_built_cell(cell_dir)):
            return None
        redactor = self._redactor(layout.work_of(cell_dir), built.original)
        return ExperimentBuildTree(built, self.context, redactor)

    def run(self, experiment: Experiment) -> ExperimentResult:
        """Run an experiment.

        Raise RunStopped if triage has to stop, or HostError if a problem on the host prevents it.
        """
        if not experiment.commit:
            return self._run_on(experiment, *self._base)
        with self._cloning:
            return self._run_on(experiment, *self._prepare_sources(experiment.commit, "history"))

    def keep(self, directory: Path) -> None:
        """Protect a directory from eviction until triage ends."""
        with self._keeping:
            if directory not in self._kept:
                eviction.use(directory, self._held, self._stop, changing=True)
                self._kept.add(directory)

    def _redactor(self, work: Path, top: Path) -> SecretRedactor:
        """Return a redactor that hides secrets, and maps paths in `work` back to those in `top`."""
        secrets = variables_to_redact(self._original.matrix)
        return SecretRedactor(secrets, SourcePathMapper(work, top))

    def _prepare_sources(self, commit: str | None, name: str) -> tuple[Matrix, ProjectSources]:
        """Return the matrix and sources of the checkout, or of a commit in the clone `name`."""
        original, matrix = self._original, self._original.matrix
        if commit and original.checkout:
            self.keep(clone := clone_dir(original.work, name, original.checkout))
            matrix = matrix_at(matrix, original.checkout, commit, clone).matrix
        return read_project(matrix, self._host, [] if commit else [original.work])

    def _run_on(
        self, experiment: Experiment, matrix: Matrix, sources: ProjectSources
    ) -> ExperimentResult:
        """Run an experiment on these sources, with its logs in a temporary directory."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            redactor = self._redactor(self.work_of(experiment), sources.snapshot.top)
            logs = RunDirectory(Path(scratch), redactor)
            cell = self._run_stages(experiment, _vary(matrix, experiment, logs.path), sources, logs)
            red = {case_of(r) for r in cell.tests if r.is_red and experiment.all_cases}
            red |= {case_of(r) for r in cell.tests if device_faults_in(r.message)}
            seen = observed(cell, logs.path, {*experiment.cases, *red})
            reports = sanitizers.reports(logs.path, cell) if experiment.instrumented else ()
            return structs.replace(seen, reports=tuple(map(redactor.text, reports)))

    def _run_stages(
        self, experiment: Experiment, matrix: Matrix, sources: ProjectSources, logs: RunDirectory
    ) -> CellResult:
        """Take the experiment's cell through the stages that it needs, and return its result."""
        cell, work, guard = experiment.cell, self.work_of(experiment), Lock()
        state = RunState(_start_event(cell), logs.path)

        def emit(event: events.Event) -> None:
            if isinstance(event, events.InstallProgressed):
                self._say(f"{event.name}: {event.text}")
            with guard:
                state.apply(logs.redactor.record(event))

        with closing(ToolchainInstaller(matrix, self._host, emit, self._stop)) as installs:
            context = replace(
                self.context,
                options=self._options(experiment, work),
                directory=logs,
                emit=emit,
                tests=self.context.tests.with_fresh_output_budget(),
                # The timings of experiments must not be stored as the project's own.
                source=self._original.work / TRIAGE_WORK,
            )
            workspace = replace(
                self._workspace, installs=installs, matrix=matrix, sources=sources, work=work
            )
            stages = STAGES if experiment.cases else BUILD_STAGES
            stages = AUDIT_STAGES if experiment.configure_only else stages
            stages = tuple(stage for stage in stages if stage is not coverage)
            cell_run = CellRun(cell, context, workspace)
            # A cell that started again would lose the objects that were swapped into its tree.
            cell_run.may_share_files = not experiment.mix
            run_cell(cell_run, stages)
        if self._stop.is_set():
            raise RunStopped
        run = state.result()
        if run.cells[0].status is CellStatus.INTERRUPTED and run.errors:
            raise HostError(run.errors[0])
        if run.errors:  # A failed install only leaves a toolchain untried, unless a disk is full.
            disk_space.check([cache_dir()], "\n".join(run.errors))
        return run.cells[0]

    def _options(self, experiment: Experiment, work: Path) -> RunOptions:
        """Return the options of a run that selects only the experiment's cases."""
        named: dict[str, set[str | None]] = {}
        for binary, case in experiment.cases:
            named.setdefault(binary, set()).add(case)
        timeout = experiment.timeout or self._original.timeout
        confirm_budget = 0 if experiment.rounds > 1 else min(DEFAULT_CONFIRM_BUDGET, timeout / 2)
        policy = TestRunPolicy(
            timeout=timeout, confirm_budget=confirm_budget, repeat=experiment.rounds
        )
        return replace(
            self.context.options,
            work=work,
            policy=policy,
            named=None if experiment.all_cases else {experiment.cell.id: named},
            build_only=not experiment.cases,
        )


def _start_event(cell: Cell) -> events.RunStarted:
    """Return the first event of a run that has only this cell."""
    planned = PlannedCell(id=cell.id, axes=dict(cell.axes), status=CellStatus.READY)
    source = SourceRevision(path="")
    return events.RunStarted(
        source=source, command=(), jobs=0, strict=False, build_only=False, cells=(planned,)
    )


def _vary(matrix: Matrix, experiment: Experiment, scratch: Path) -> Matrix:
    """Return the matrix with the experiment's targets, environment and sanitizer settings."""
    env, overrides = dict(experiment.env), matrix.overrides
    if experiment.instrumented:
        env |= sanitizers.variables(scratch)
        first = [sanitizers.unoptimised(experiment.cell, matrix)] * experiment.at_o0
        overrides = (*first, *overrides, sanitizers.RECOVERING)
    if experiment.goals:
        overrides = (*overrides[:-1], replace(overrides[-1], targets=experiment.goals))
    return replace(
        matrix,
        overrides=overrides,
        tests=(*matrix.tests, TestRule(env=env)) if env else matrix.tests,
        minimum={} if experiment.cell.compiler.program else matrix.minimum,
    )
