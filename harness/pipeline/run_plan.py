"""Runs a plan's cells side by side on this machine, and records them in a run directory."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Event

from harness.cache import eviction
from harness.cmake import SourcePathMapper, read_sources, work_dir
from harness.model.events import Emit, HostFailed
from harness.model.matrix import DEFAULT_CONFIRM_BUDGET, DEFAULT_HISTORY_DAYS, DEFAULT_TIMEOUT, Cell
from harness.model.results import CellStatus, Run
from harness.pipeline.cell_run import CellRun, ResultsBeforeResume
from harness.pipeline.cell_runner import in_parallel, run_cell
from harness.pipeline.context import open_run_context, open_workspace
from harness.pipeline.last_failed import only_failures
from harness.pipeline.missing_tests import note_missing_tests
from harness.pipeline.options import ReportOptions, RunOptions, options_from_flags
from harness.pipeline.planning import Plan
from harness.pipeline.resume.starting_point import starting_point
from harness.pipeline.run_lifecycle import as_host_error, record_run, start_event
from harness.pipeline.secret_sources import variables_to_redact
from harness.pipeline.stage_list import AUDIT_STAGES, BUILD_STAGES, STAGES
from harness.pipeline.stages.build import host_code_key
from harness.results import JournalWriter, RunDirectory, SecretRedactor
from harness.toolchains import PlanningHost


def run(
    plan: Plan,
    *,
    report: str | PathLike[str] | None = None,
    work: str | PathLike[str] | None = None,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    filter: Sequence[str] = (),
    strict: bool = False,
    resume: bool = False,
    build_only: bool = False,
    retries: int = 0,
    confirm_budget: float = DEFAULT_CONFIRM_BUDGET,
    repeat: int = 1,
    fail_fast: bool = False,
    split: bool = False,
    label: Sequence[str] = (),
    exclude_label: Sequence[str] = (),
    failed_in: str | PathLike[str] | None = None,
    history: str | PathLike[str] | None = None,
    history_days: int = DEFAULT_HISTORY_DAYS,
    fail_on_new: bool = False,
    split_junit: bool = False,
) -> Run:
    """Install, build and test the plan's ready cells, and record them in a run directory.

    The arguments are the flags of `harness run`. Nothing is printed. A red cell or an interruption
    raises no error: see the run's `exit_code`.
    """
    options = options_from_flags(
        reporting=ReportOptions(
            directory=None if report is None else Path(report),
            history=None if history is None else Path(history),
            history_days=history_days,
            fail_on_new=fail_on_new,
            split_junit=split_junit,
        ),
        work=work,
        jobs=jobs,
        timeout=timeout,
        filter=filter,
        strict=strict,
        resume=resume,
        build_only=build_only,
        retries=retries,
        confirm_budget=confirm_budget,
        repeat=repeat,
        fail_fast=fail_fast,
        split=split,
        label=label,
        exclude_label=exclude_label,
    )
    if failed_in is not None:
        plan, named = only_failures(plan, [Path(failed_in)])
        options = replace(options, named=named)
    return execute_plan(plan, options)


def execute_plan(
    plan: Plan,
    options: RunOptions,
    *,
    host: PlanningHost | None = None,
    session: str | None = None,
    listeners: Sequence[Emit] = (),
) -> Run:
    """Run a plan for a front end. `session` is the nox or tox command that repeats the run.

    Pass the `host` that has just made the plan, so that the compilers are not asked again.
    """
    host = host or PlanningHost(offline=plan.offline)
    jobs = options.checked_job_count()
    eviction.limit()  # Refuse a bad cache limit now, and not at the end of the run.
    project = plan.matrix.project
    work = work_dir(options.work, project)
    started = start_event(plan, options, session, jobs=jobs)

    stages = BUILD_STAGES if options.build_only else STAGES
    stages = AUDIT_STAGES if options.configure_only else stages

    def run_cells(directory: RunDirectory, journal: JournalWriter, stop: Event) -> bool:
        emit, state = journal.emit, journal.state
        for error in plan.errors:
            emit(HostFailed(message=error))
        cells = _ready_cells(resume.remaining if resume else plan)
        prior = {
            b.cell: ResultsBeforeResume(b, state.progress(b.cell)) for b in state.saved_builds()
        }
        resolved = replace(options, work=work, jobs=jobs)

        def run_one(cell: Cell) -> None:
            run_cell(CellRun(cell, context, workspace, prior.get(cell.id)), stages)
            context.unfinished.remove(cell.id)

        with ExitStack() as held:
            context = open_run_context(resolved, project.source, host, directory, emit, stop, held)
            workspace = open_workspace(context, plan.matrix, sources, host, held)
            context.unfinished.update(cell.id for cell in cells)
            # Later cells download while the first ones build. A cell meets any error again itself.
            held.enter_context(ThreadPoolExecutor(1)).map(workspace.installs.provide, cells)
            context.sharing.prepare(work, [cell.id for cell in cells], sources, held)
            in_parallel(run_one, cells, context)
            stop.set()  # No download is needed any more.
        failed_fast = context.failed_fast.is_set()
        note_missing_tests(journal, context.targets, options, failed_fast=failed_fast)
        return failed_fast

    with as_host_error():
        sources = read_sources(project, [work])
        mapper = SourcePathMapper(work, sources.snapshot.top)
        redactor = SecretRedactor(variables_to_redact(plan.matrix), mapper)
        started, resume = starting_point(started, plan, options, sources.snapshot, host)
        result = record_run(started, redactor, options.reporting, listeners, run_cells, resume)
    with suppress(OSError):
        eviction.evict(before=started.at - 1)
    return result


def _ready_cells(plan: Plan) -> list[Cell]:
    """Return the ready cells in the order in which to start them.

    That is the matrix's order, except that the cells with the least to install come first. Among
    cells that compile their host code alike, one goes ahead and fills the compiler cache.
    """
    cells = {cell.id: cell for cell in plan.matrix.cells}
    alike: Counter[tuple[str, ...]] = Counter()
    order = {}
    for planned in plan.cells:
        if planned.status is CellStatus.READY and planned.toolchain:
            kind = host_code_key(cells[planned.id])
            order[planned.id] = len(planned.toolchain.installs), alike[kind]
            alike[kind] += 1
    return [cells[id] for id in sorted(order, key=order.__getitem__)]
