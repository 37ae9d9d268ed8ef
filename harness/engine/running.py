"""Runs a plan: all of its cells side by side, on one pool of slots, into one journal."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from harness.cmake.tree import default_work_folder
from harness.engine.context import Context, Options, options_from
from harness.engine.installs import Installs
from harness.engine.pipeline import Pipeline
from harness.engine.planning import Plan
from harness.engine.rerun import only_failures
from harness.model.errors import HostError, UsageError
from harness.model.events import Emit, HostFailed, RunFinished, RunStarted
from harness.model.matrix import DEFAULT_CONFIRM_BUDGET, DEFAULT_TIMEOUT, Cell, Matrix
from harness.model.results import Run, Status
from harness.record.folder import JUNIT, RunFolder, claim
from harness.record.journal import Journal
from harness.record.masking import Mask
from harness.report.junit import write_junit
from harness.system import git, gpus
from harness.system.files import cache_folder, folder_name
from harness.system.slots import Slots, job_count
from harness.system.turns import Turns
from harness.testing.ledger import Allowance
from harness.testing.pace import Load
from harness.testing.stage import Policy
from harness.toolchains.host import Host


def run(
    plan: Plan,
    *,
    report: str | PathLike[str] | None = None,
    work: str | PathLike[str] | None = None,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    filter: Sequence[str] = (),
    strict: bool = False,
    build_only: bool = False,
    retries: int = 0,
    confirm_budget: float = DEFAULT_CONFIRM_BUDGET,
    repeat: int = 1,
    fail_fast: bool = False,
    label: Sequence[str] = (),
    exclude_label: Sequence[str] = (),
    failed_in: str | PathLike[str] | None = None,
) -> Run:
    """Installs, builds and tests the plan's ready cells, and records them in a run folder.

    The arguments are the flags of `harness run`. It prints nothing. A red cell is a result, not
    an error, and so is an interruption: see the run's `exit_code`.
    """
    options = options_from(
        report=report,
        work=work,
        jobs=jobs,
        timeout=timeout,
        filter=filter,
        strict=strict,
        build_only=build_only,
        retries=retries,
        confirm_budget=confirm_budget,
        repeat=repeat,
        fail_fast=fail_fast,
        label=label,
        exclude_label=exclude_label,
    )
    if failed_in is not None:
        plan, named = only_failures(plan, Path(failed_in))
        options = replace(options, named=named)
    return execute(plan, options)


def execute(
    plan: Plan,
    options: Options,
    *,
    host: Host | None = None,
    session: str | None = None,
    listeners: Sequence[Emit] = (),
) -> Run:
    """`run`, for front ends. `session` names the nox session that repeats the run.

    The `host` that has just made the plan spares asking the compilers again.
    """
    host = host or Host(offline=plan.offline)
    jobs = job_count(options.jobs)
    if options.work and options.work.is_file():
        raise UsageError(f"--work: {options.work} is a file. Give a folder.")
    started = RunStarted(
        source=git.describe(plan.matrix.project.source),
        command=_command(plan, options, session),
        jobs=jobs,
        strict=options.strict,
        build_only=options.build_only,
        cells=plan.cells,
    )
    stop = threading.Event()
    try:
        with claim(options.report, _mask(plan.matrix)) as folder, _stopping(stop) as signals:
            with closing(Journal(folder, started, listeners)) as journal:
                for error in plan.errors:
                    journal.emit(HostFailed(message=error))
                failed_fast = _run_cells(plan, options, host, jobs, folder, journal.emit, stop)
                signalled = signals[0] if signals else None
                journal.emit(RunFinished(signal=signalled, failed_fast=failed_fast))
            result = journal.state.result()
            write_junit(result, folder.path / JUNIT)
    except OSError as error:
        raise HostError.from_os(error) from error
    return result


def _run_cells(
    plan: Plan,
    options: Options,
    host: Host,
    jobs: int,
    folder: RunFolder,
    emit: Emit,
    stop: threading.Event,
) -> bool:
    """True if --fail-fast ended the run."""
    failed_fast = threading.Event()

    def on_red() -> None:
        if options.policy.fail_fast:
            failed_fast.set()
            stop.set()

    cells = _ready_cells(plan)
    source = plan.matrix.project.source
    on_gpu = not options.build_only and any(cell.backend_kind != "cpu" for cell in cells)
    devices = gpus.visible_devices() if on_gpu else ()
    with ExitStack() as stack:
        slots = stack.enter_context(closing(Slots(jobs, stop)))
        locks = cache_folder() / "locks" / folder_name(source.name, source)
        context = Context(
            matrix=plan.matrix,
            options=options,
            work=(options.work or default_work_folder(source)).resolve(),
            folder=folder,
            host=host.as_offline(),
            installs=Installs(plan.matrix, host, emit, stop),
            slots=slots,
            devices=devices,
            turns=stack.enter_context(closing(Turns(slots, locks, stop))),
            load=Load(),
            allowance=Allowance(),
            emit=emit,
            on_red=on_red,
            stop=stop,
        )
        # More cells than cores are under way, since some wait for a download or a GPU.
        pipelines = stack.enter_context(ThreadPoolExecutor(2 * jobs))
        # Downloads for later cells go on while the first ones build. A cell meets any error again.
        stack.enter_context(ThreadPoolExecutor(1)).map(context.installs.provide, cells)
        stack.callback(stop.set)  # If a cell raises, the pools must not wait for the others.
        for future in as_completed(pipelines.submit(Pipeline(c, context).run) for c in cells):
            future.result()
    return failed_fast.is_set()


def _ready_cells(plan: Plan) -> list[Cell]:
    """In the matrix's order, but those that have the least to install come first."""
    cells = {cell.id: cell for cell in plan.matrix.cells}
    ready = [planned for planned in plan.cells if planned.status is Status.READY]
    ready.sort(key=lambda planned: len(planned.toolchain.installs) if planned.toolchain else 0)
    return [cells[planned.id] for planned in ready]


@contextmanager
def _stopping(stop: threading.Event) -> Iterator[list[int]]:
    """Turns signals into `stop`, and yields the list in which they arrive."""
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        received.append(signal.SIGTERM if number == signal.SIGHUP else number)
        stop.set()

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
            for number in (signal.SIGINT, signal.SIGTERM, *([] if nohup else [signal.SIGHUP])):
                restore.callback(signal.signal, number, signal.signal(number, handle))
        yield received


def _mask(matrix: Matrix) -> Mask:
    tables = [os.environ, *(rule.env for rule in matrix.tests)]
    tables += [table for rule in matrix.overrides for table in (rule.defines, rule.env)]
    return Mask(pair for table in tables for pair in table.items())


def _command(plan: Plan, options: Options, session: str | None) -> tuple[str, ...]:
    matrix = plan.matrix
    command = ["harness", "run", *([str(matrix.path)] if matrix.path else [])]
    command = ["nox", "-s", session, "--"] if session else command
    command += matrix.flags
    command += ["--work", str(options.work)] if options.work else []
    for name in ("timeout", "repeat"):
        if (value := getattr(options.policy, name)) != getattr(Policy(), name):
            command += [f"--{name}", f"{value:.15g}"]
    command += ["--offline"] if plan.offline else []
    return tuple(command)
