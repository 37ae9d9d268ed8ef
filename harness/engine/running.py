"""Runs a plan: all of its cells side by side, on one pool of slots, into one journal."""

import math
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path

from harness.cmake.tree import default_work_folder
from harness.engine.context import Context, Options
from harness.engine.installs import Installs
from harness.engine.pipeline import Pipeline
from harness.engine.planning import Plan
from harness.model.errors import HostError, UsageError
from harness.model.events import Emit, HostFailed, RunFinished, RunStarted
from harness.model.matrix import DEFAULT_TIMEOUT, Cell, Matrix
from harness.model.results import Run, Status
from harness.record.folder import JUNIT, RunFolder, claim
from harness.record.journal import Journal, read_run
from harness.record.masking import Mask
from harness.report.junit import write_junit
from harness.system import git, gpus
from harness.system.slots import Slots, job_count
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
) -> Run:
    """Installs, builds and tests the plan's ready cells, and records them in a run folder.

    The arguments are the flags of `harness run`. It prints nothing. A red cell is a result, not
    an error, and so is an interruption: see the run's `exit_code`.
    """
    options = Options(
        report=None if report is None else Path(report),
        work=None if work is None else Path(work),
        jobs=jobs,
        timeout=timeout,
        filter=[filter] if isinstance(filter, str) else filter,
        strict=strict,
        build_only=build_only,
    )
    return execute(plan, options)


def execute(
    plan: Plan, options: Options, *, session: str | None = None, listeners: Sequence[Emit] = ()
) -> Run:
    """`run`, for front ends. `session` names the nox session that repeats the run."""
    jobs = job_count(options.jobs)
    if not 0 < options.timeout < math.inf:
        raise UsageError(f"--timeout is {options.timeout:g}. Give a number of seconds above 0.")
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
            with closing(Journal(folder, listeners)) as journal:
                journal.emit(started)
                for error in plan.errors:
                    journal.emit(HostFailed(message=error))
                _run_cells(plan, options, jobs, folder, journal.emit, stop)
                journal.emit(RunFinished(signal=signals[0] if signals else None))
            result = read_run(folder.path)
            write_junit(result, folder.path / JUNIT)
    except OSError as error:
        raise HostError.from_os(error) from error
    return result


def _run_cells(
    plan: Plan, options: Options, jobs: int, folder: RunFolder, emit: Emit, stop: threading.Event
) -> None:
    cells = _ready_cells(plan)
    on_gpu = not options.build_only and any(cell.backend_kind != "cpu" for cell in cells)
    devices = gpus.visible_devices() if on_gpu else ()
    host = Host(offline=plan.offline)
    with ExitStack() as stack:
        context = Context(
            matrix=plan.matrix,
            options=options,
            work=(options.work or default_work_folder(plan.matrix.project.source)).resolve(),
            folder=folder,
            host=host.as_offline(),
            installs=Installs(plan.matrix, host, emit, stop),
            slots=stack.enter_context(closing(Slots(jobs, stop))),
            devices=devices,
            cpu_workers=stack.enter_context(ThreadPoolExecutor(jobs)),
            gpu_workers=stack.enter_context(ThreadPoolExecutor(len(devices) or 1)),
            emit=emit,
            stop=stop,
        )
        # More cells than cores are under way, since some wait for a download or a GPU.
        pipelines = stack.enter_context(ThreadPoolExecutor(2 * jobs))
        # Downloads for later cells go on while the first ones build. A cell meets any error again.
        stack.enter_context(ThreadPoolExecutor(1)).map(context.installs.provide, cells)
        stack.callback(stop.set)  # If a cell raises, the pools must not wait for the others.
        for future in as_completed(pipelines.submit(Pipeline(c, context).run) for c in cells):
            future.result()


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
    command += ["--timeout", f"{options.timeout:g}"] if options.timeout != DEFAULT_TIMEOUT else []
    command += ["--offline"] if plan.offline else []
    return tuple(command)
