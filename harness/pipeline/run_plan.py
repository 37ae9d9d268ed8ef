"""Runs a plan into a run directory."""

import os
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

from harness.cache import eviction
from harness.cmake import SourcePathMapper, read_sources, work_dir
from harness.model.errors import HostError, UsageError
from harness.model.events import Emit, HostFailed, RunOrigin, RunStarted
from harness.model.matrix import (
    DEFAULT_CONFIRM_BUDGET,
    DEFAULT_HISTORY_DAYS,
    DEFAULT_TIMEOUT,
    Matrix,
)
from harness.model.results import Run
from harness.pipeline.last_failed import only_failures
from harness.pipeline.local_run import run_cells
from harness.pipeline.options import ReportOptions, RunOptions, options_from_flags
from harness.pipeline.planning import Plan
from harness.pipeline.resume.starting_point import starting_point
from harness.pipeline.run_lifecycle import record_run
from harness.pipeline.secret_sources import variables_in_commands
from harness.results import JournalWriter, RunDirectory, SecretRedactor
from harness.scheduler.jobserver import job_count
from harness.system import git
from harness.system.limits import HostLimits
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
    """Installs, builds and tests the plan's ready cells, and records them in a run directory.

    The arguments are the flags of `harness run`. It prints nothing. A red cell is a result, not
    an error, and so is an interruption: see the run's `exit_code`.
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
    """`run`, for front ends. `session` is the nox or tox command that repeats the run.

    The `host` that has just made the plan spares asking the compilers again.
    """
    host = host or PlanningHost(offline=plan.offline)
    jobs = job_count(options.jobs, HostLimits())
    eviction.limit()  # A bad one is to be refused now, not at the end.
    if options.work and options.work.is_file():
        raise UsageError(f"--work: {options.work} is a file. Give a directory.")
    project = plan.matrix.project
    work = work_dir(options.work, project)
    started = start_event(plan, options, session, jobs=jobs)
    try:
        sources = read_sources(project, [work])
        redactor = SecretRedactor(
            variables_to_redact(plan.matrix), SourcePathMapper(work, sources.snapshot.top)
        )
        started, resumption = starting_point(started, plan, options, sources.snapshot, host)
        left = resumption.left if resumption else plan

        def act(directory: RunDirectory, journal: JournalWriter, stop: threading.Event) -> bool:
            for error in plan.errors:
                journal.emit(HostFailed(message=error))
            settled = replace(options, work=work, jobs=jobs)
            return run_cells(left, settled, sources, host, directory, journal, stop)

        result = record_run(started, redactor, options.reporting, listeners, act, resumption)
        with suppress(OSError):
            eviction.evict(before=started.at - 1)
    except OSError as error:
        raise HostError.from_os(error) from error
    return result


def start_event(plan: Plan, options: RunOptions, session: str | None, *, jobs: int) -> RunStarted:
    return RunStarted(
        source=git.describe(plan.matrix.project.source),
        command=_command(plan, options, session),
        jobs=jobs,
        strict=options.strict,
        build_only=options.build_only,
        narrowed=options.narrowed,
        shard=plan.shard,
        origin=_origin(plan.matrix, options),
        cells=plan.cells,
    )


def _origin(matrix: Matrix, options: RunOptions) -> RunOrigin:
    paths = {"matrix": matrix.path, "work": options.work, "history": options.reporting.history}
    named = {name: str(path) if path else None for name, path in paths.items()}
    timeout = options.policy.timeout
    return RunOrigin(directory=str(Path.cwd()), flags=matrix.flags, timeout=timeout, **named)


def variables_to_redact(matrix: Matrix) -> Iterator[tuple[str, str]]:
    """All that may hold a secret."""
    tables = [os.environ, *(rule.env for rule in matrix.tests)]
    tables += [table for rule in matrix.overrides for table in (rule.defines, rule.env)]
    tables += [t for preset in matrix.needs.presets.values() for t in (preset.defines, preset.env)]
    tables += [dependency.defines for dependency in matrix.dependencies]
    yield from (pair for table in tables for pair in table.items())
    yield from variables_in_commands(flag for rule in matrix.overrides for flag in rule.flags)


def _command(plan: Plan, options: RunOptions, session: str | None) -> tuple[str, ...]:
    matrix = plan.matrix
    command = ["harness", "run", *([str(matrix.path)] if matrix.path else [])]
    command = [*shlex.split(session), "--"] if session else command
    command += matrix.flags
    command += options.flags
    command += ["--offline"] if plan.offline else []
    # A session finds its own matrix, and nox goes to its noxfile's directory by itself.
    paths = [options.work] if session else [options.work, matrix.path]
    if command[0] != "nox" and _has_relative_path(paths, matrix.flags):
        command += ["-C", str(Path.cwd())]
    return tuple(command)


def _has_relative_path(paths: Sequence[Path | None], flags: Sequence[str]) -> bool:
    """Tell whether a command may mean something else in another directory."""
    if any(path and not path.is_absolute() for path in paths):
        return True
    # A source directory, a compiler or a toolchain file may be given as the value of a flag.
    values = (v for word in flags[1::2] for v in (word, word.partition("=")[2]) if v)
    return any(not Path(value).is_absolute() and os.path.lexists(value) for value in values)
