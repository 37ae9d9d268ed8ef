"""Decides whether a command continues an earlier run: one run is of one matrix and one source."""

from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import structs

from harness.cmake import SourceSnapshot
from harness.model.errors import UsageError
from harness.model.events import ResumeFingerprint, RunStarted
from harness.model.results import first_few
from harness.pipeline.options import RunOptions
from harness.pipeline.planning import Plan
from harness.pipeline.resume.input_changes import InputComparison, compare_inputs, toolchain_digest
from harness.pipeline.resume.reopen import PreviousRun, ResumePlan
from harness.results import JOURNAL, LATEST, resolve_run_directory
from harness.system.files import digest, real, relative
from harness.system.own_stdout import files_being_written
from harness.system.process import command_line
from harness.toolchains import CompilerIdentityCache, PlanningHost, resolve_cell


def starting_point(
    started: RunStarted,
    plan: Plan,
    options: RunOptions,
    snapshot: SourceSnapshot,
    host: PlanningHost | None,
) -> tuple[RunStarted, ResumePlan | None]:
    """Return the start of a new run, and the run to continue instead, if there is one.

    `host` is None for a run on a cluster, whose cells have their inputs on other machines.
    """
    outputs = _outputs(options, snapshot)
    started = structs.replace(started, basis=_basis(plan, options, snapshot, outputs))
    directory = options.reporting.directory or _latest()
    if not (options.resume and (directory / JOURNAL).is_file()):
        return started, None
    stoppage = PreviousRun(directory)
    now = structs.replace(started, basis=_basis(plan, options, snapshot, outputs, stoppage))
    # In place, a run changes its own sources. Each cell then compares them for itself.
    is_in_place = bool(host and plan.matrix.project.in_place and stoppage.unfinished)
    change = next(_changes(stoppage, now, None if is_in_place else snapshot, outputs), None)
    if not change:
        evidence = _evidence(stoppage, plan, snapshot, host) if host else {}
        may_be_same = host and {InputComparison.SAME, InputComparison.UNKNOWN}.issuperset(
            evidence.values()
        )
        if stoppage.unfinished or may_be_same:
            doubted = {id for id in stoppage.done if evidence.get(id) is not InputComparison.SAME}
            kept = {id for id, each in evidence.items() if each is not InputComparison.OTHER_DATA}
            return started, ResumePlan(
                stoppage=stoppage, plan=plan, outputs=outputs, doubted=doubted, keeping_cases=kept
            )
    if not stoppage.unfinished:
        return started, None
    raise UsageError(
        f"--resume: the run in {directory} cannot go on, since {change}. Its command, without its "
        f"choice of cells and cases, was `{command_line(stoppage.started.command)}`. "
        "Go back to what it had, or drop --resume to begin again."
    )


def _evidence(
    stoppage: PreviousRun, plan: Plan, snapshot: SourceSnapshot, host: PlanningHost
) -> dict[str, InputComparison]:
    """Compare each cell that was built or has finished with what it would be built from today."""
    saved_builds, identities = (
        {built_cell.cell: built_cell for built_cell in stoppage.state.saved_builds()},
        CompilerIdentityCache(),
    )
    stopped = stoppage.run.started + stoppage.run.seconds
    evidence = dict.fromkeys(stoppage.done, InputComparison.CHANGED)
    for cell in (cell for cell in plan.matrix.cells if cell.id in saved_builds):
        if build_config := resolve_cell(plan.matrix, cell, host.as_offline()).build_config:
            toolchain = toolchain_digest(build_config, identities.of(build_config))
            evidence[cell.id] = compare_inputs(saved_builds[cell.id], toolchain, snapshot, stopped)
    return evidence


def _latest() -> Path:
    """By its own name, since a later run may take the link."""
    directory = resolve_run_directory(LATEST)
    return directory.parent / directory.readlink() if directory.is_symlink() else directory


def _outputs(options: RunOptions, snapshot: SourceSnapshot) -> tuple[str, ...]:
    paths = [*files_being_written(), *filter(None, [LATEST, options.reporting.history])]
    inside = (real(path.absolute().parent) / path.name for path in paths)
    return tuple(
        sorted({relative(p, snapshot.top) for p in inside if p.is_relative_to(snapshot.top)})
    )


def _basis(
    plan: Plan,
    options: RunOptions,
    snapshot: SourceSnapshot,
    outputs: tuple[str, ...],
    stoppage: PreviousRun | None = None,
) -> ResumeFingerprint:
    matrix, policy, selection = plan.matrix, options.policy, options.selection
    named = {
        cell: {binary: sorted(cases, key=str) for binary, cases in binaries.items()}
        for cell, binaries in (options.named or {}).items()
    }
    chosen = [*map(sorted, (selection.globs, selection.labels, selection.without_labels)), named]
    judged = [float(policy.timeout), policy.retries, policy.repeat, options.strict]
    judged += [policy.split]
    ignored = {*outputs, *(stoppage.outputs if stoppage else ())}
    return ResumeFingerprint(
        matrix=digest([matrix.content, matrix.project.source, sorted(c.id for c in plan.cells)]),
        flags=digest([chosen, judged, options.build_only]),
        sources=snapshot.digest(ignored),
        outputs=outputs,
    )


def _changes(
    stoppage: PreviousRun,
    now: RunStarted,
    snapshot: SourceSnapshot | None,
    outputs: Collection[str],
) -> Iterator[str]:
    then = stoppage.started
    if not (then.basis and now.basis):
        yield "it was not made by `harness run`"
        return
    if then.basis.matrix != now.basis.matrix:
        yield "its matrix, or its choice of cells, was another"
    if then.basis.flags != now.basis.flags:
        yield "it had another choice of cases, or other flags for how they are run and judged"
    if then.source.commit != now.source.commit:
        yield f"it is of commit {(then.source.commit or 'none')[:12]}"
    if snapshot and then.basis.sources != now.basis.sources:
        ignored, began = {*outputs, *stoppage.outputs}, then.at * 1e9
        entries = snapshot.entries.items()
        newer = [name for name, entry in entries if entry.changed > began and name not in ignored]
        yield f"{first_few(newer) or 'the source'} has changed"
