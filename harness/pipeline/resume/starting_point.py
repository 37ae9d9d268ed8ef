"""Decides whether a command starts a new run or resumes one, and reopens that run's journal.

A run is resumed only with the same matrix, flags and sources.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from harness.cmake import SourceSnapshot
from harness.model import events
from harness.model.errors import UsageError
from harness.model.results import RED, CellResult, CellStatus, first_few
from harness.pipeline.options import RunOptions
from harness.pipeline.planning import Plan
from harness.pipeline.resume.input_changes import InputChange, compare_inputs, toolchain_digest
from harness.results import (
    JOURNAL,
    LATEST,
    JournalWriter,
    RunDirectory,
    RunState,
    read_events,
    remove_reports,
    resolve_run_directory,
)
from harness.system.files import digest, real, relative
from harness.system.own_stdout import files_being_written
from harness.system.process import command_line
from harness.toolchains import CompilerIdentityCache, PlanningHost, resolve_cell

_FINISHED = RED | {CellStatus.BUILT, CellStatus.PASSED}
_RESUMED = "the cell was resumed after an interruption"
_REBUILT = "the cell was built again on resuming, to show whether its results still stand"


class PreviousRun:
    """An earlier run, as read from its directory, with the cells that it did and did not finish."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.size = (directory / JOURNAL).stat().st_size
        self.started, rest = read_events(directory)
        self.state = RunState(self.started, directory)
        fingerprint = self.started.resume_fingerprint
        self.outputs = set(fingerprint.outputs if fingerprint else ())
        for event in rest:
            self.state.apply(event)
            self.outputs.update(event.outputs if isinstance(event, events.RunResumed) else ())
        self.run = self.state.result()
        self.done = {cell.id for cell in self.run.cells if self._is_done(cell)}
        attempted = {*_FINISHED, CellStatus.INTERRUPTED}
        self.unfinished = {c.id for c in self.run.cells if c.status in attempted} - self.done

    def _is_done(self, cell: CellResult) -> bool:
        if cell.status is CellStatus.BUILD_FAILED and self.state.failed_fast:
            return False  # The binaries that did build were not run.
        binaries = self.state.progress(cell.id).values()
        return cell.status in _FINISHED and not any(binary.owed for binary in binaries)


@dataclass(frozen=True)
class ResumePlan:
    """The cells of an interrupted run that have to run again, and the results that they keep."""

    previous: PreviousRun
    plan: Plan
    outputs: tuple[str, ...]
    to_verify: set[str]
    """These finished cells have to be built again, to show whether their results stand."""
    keeping_cases: set[str]
    """The results of these cells stand if their programs prove to be the same."""

    @property
    def remaining(self) -> Plan:
        """Return the plan of the cells still to run, including any that have become available."""
        ready = (cell for cell in self.plan.cells if cell.status is CellStatus.READY)
        standing = self.previous.done - self.to_verify
        return replace(self.plan, cells=tuple(c for c in ready if c.id not in standing))

    def reopen(self, directory: RunDirectory, listeners: Sequence[events.Emit]) -> JournalWriter:
        """Reopen the journal in the locked directory, and reset the cells that run again."""
        previous, run, remaining = self.previous, self.previous.run, self.remaining.cells
        if (directory.path / JOURNAL).stat().st_size != previous.size:
            raise UsageError(f"another run has just written to {directory.path}. Try again.")
        remove_reports(directory.path)
        pause = time.time() - run.started - run.seconds
        journal = JournalWriter(directory, previous.state, listeners, pause)
        ids = tuple(cell.id for cell in remaining)
        journal.emit(events.RunResumed(cells=ids, pause=pause, outputs=self.outputs))
        begun = {c.id for c in run.cells if c.stages or c.status != CellStatus.INTERRUPTED}
        for cell in remaining:
            if cell.id in begun:
                why = _REBUILT if cell.id in self.to_verify else _RESUMED
                keeps = cell.id in self.keeping_cases
                journal.emit(events.CellReset(cell=cell.id, reason=why, keeps_cases=keeps))
            journal.emit(events.CellPlanned(planned=cell))
        needed = previous.unfinished | self.to_verify
        for cell in self.plan.cells:
            if cell.id in needed and cell.status is not CellStatus.READY:
                journal.emit(events.HostFailed(message=f"{cell.id} cannot resume: {cell.reason}"))
        return journal


def starting_point(
    started: events.RunStarted,
    plan: Plan,
    options: RunOptions,
    snapshot: SourceSnapshot,
    host: PlanningHost | None,
) -> tuple[events.RunStarted, ResumePlan | None]:
    """Return the first event of a new run, and the plan to resume an earlier one instead, if any.

    `host` is None for a run on a cluster, whose cells have their inputs on other machines.
    """
    outputs = _output_paths(options, snapshot)
    fingerprint = _fingerprint(plan, options, snapshot, outputs)
    started = structs.replace(started, resume_fingerprint=fingerprint)
    directory = options.reporting.directory or _latest_run()
    if not (options.resume and (directory / JOURNAL).is_file()):
        return started, None
    previous = PreviousRun(directory)
    ignored = {*outputs, *previous.outputs}
    now = structs.replace(fingerprint, sources=snapshot.digest(ignored))
    # In place, a run changes its own sources. Each cell then compares them for itself.
    is_in_place = host and plan.matrix.project.in_place and previous.unfinished
    compared = None if is_in_place else snapshot
    change = _first_difference(previous.started, now, started.source.commit, compared, ignored)
    if not change:
        inputs = _compare_cells(previous, plan, snapshot, host) if host else {}
        may_be_same = host and {*inputs.values()} <= {InputChange.SAME, InputChange.UNKNOWN}
        if previous.unfinished or may_be_same:
            to_verify = {id for id in previous.done if inputs.get(id) is not InputChange.SAME}
            kept = {id for id, each in inputs.items() if each is not InputChange.OTHER_DATA}
            return started, ResumePlan(previous, plan, outputs, to_verify, keeping_cases=kept)
    if not previous.unfinished:
        return started, None
    raise UsageError(
        f"--resume: the run in {directory} cannot be resumed, since {change}. Its command, without "
        f"its choice of cells and cases, was `{command_line(previous.started.command)}`. "
        "Restore what that run had, or drop --resume to start over."
    )


def _compare_cells(
    previous: PreviousRun, plan: Plan, snapshot: SourceSnapshot, host: PlanningHost
) -> dict[str, InputChange]:
    """Compare each cell that was built or has finished with what it would be built from today."""
    saved = {build.cell: build for build in previous.state.saved_builds()}
    identities = CompilerIdentityCache()
    stopped = previous.run.started + previous.run.seconds
    comparisons = dict.fromkeys(previous.done, InputChange.CHANGED)
    for cell in (cell for cell in plan.matrix.cells if cell.id in saved):
        if build_config := resolve_cell(plan.matrix, cell, host.as_offline()).build_config:
            toolchain = toolchain_digest(build_config, identities.of(build_config))
            comparisons[cell.id] = compare_inputs(saved[cell.id], toolchain, snapshot, stopped)
    return comparisons


def _latest_run() -> Path:
    """Return the latest run's own directory, since a later run may take over the link."""
    directory = resolve_run_directory(LATEST)
    return directory.parent / directory.readlink() if directory.is_symlink() else directory


def _output_paths(options: RunOptions, snapshot: SourceSnapshot) -> tuple[str, ...]:
    """Return the paths among the sources that this command writes, which are not its inputs."""
    paths = [*files_being_written(), *filter(None, [LATEST, options.reporting.history])]
    resolved, top = (real(path.absolute().parent) / path.name for path in paths), snapshot.top
    return tuple(sorted({relative(path, top) for path in resolved if path.is_relative_to(top)}))


def _fingerprint(
    plan: Plan, options: RunOptions, snapshot: SourceSnapshot, outputs: tuple[str, ...]
) -> events.ResumeFingerprint:
    """Return digests of all that must stay the same for the run to be resumed."""
    matrix, policy, selection = plan.matrix, options.policy, options.selection
    named = {
        cell: {binary: sorted(cases, key=str) for binary, cases in binaries.items()}
        for cell, binaries in (options.named or {}).items()
    }
    chosen = [*map(sorted, (selection.globs, selection.labels, selection.without_labels)), named]
    judging = [float(policy.timeout), policy.retries, policy.repeat, options.strict, policy.split]
    return events.ResumeFingerprint(
        matrix=digest([matrix.content, matrix.project.source, sorted(c.id for c in plan.cells)]),
        flags=digest([chosen, judging, options.build_only]),
        sources=snapshot.digest({*outputs}),
        outputs=outputs,
    )


def _first_difference(
    earlier: events.RunStarted,
    now: events.ResumeFingerprint,
    commit: str | None,
    snapshot: SourceSnapshot | None,
    ignored: Collection[str],
) -> str | None:
    """Return why the earlier run is not the one that this command asks for, or None if it is."""
    if not (then := earlier.resume_fingerprint):
        return "it was not made by `harness run`"
    if then.matrix != now.matrix:
        return "its matrix, or its choice of cells, was different"
    if then.flags != now.flags:
        return "it had another choice of cases, or other flags for how they are run and judged"
    if earlier.source.commit != commit:
        return f"it is of commit {(earlier.source.commit or 'none')[:12]}"
    if snapshot and then.sources != now.sources:
        began, entries = earlier.at * 1e9, snapshot.entries.items()
        newer = [name for name, entry in entries if entry.changed > began and name not in ignored]
        return f"{first_few(newer) or 'the source'} has changed"
    return None
