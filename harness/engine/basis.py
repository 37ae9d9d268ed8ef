"""Decides whether a command continues an earlier run: one run is of one matrix and one source."""

from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec import structs

from harness.cmake.snapshot import Snapshot
from harness.engine.context import Options
from harness.engine.planning import Plan
from harness.engine.resuming import Resumption, Stoppage
from harness.model.errors import UsageError
from harness.model.events import Basis, RunStarted
from harness.model.results import first_few
from harness.record.folder import JOURNAL, LATEST, followed
from harness.system.files import digest, real, relative
from harness.system.outputs import files_being_written
from harness.system.process import command_line


def starting_point(
    started: RunStarted, plan: Plan, options: Options, snapshot: Snapshot, *, by_case: bool = True
) -> tuple[RunStarted, Resumption | None]:
    """The start of a new run, and the run to continue instead, if there is one."""
    outputs = _outputs(options, snapshot)
    started = structs.replace(started, basis=_basis(plan, options, snapshot, outputs))
    folder = options.reporting.folder or _latest()
    if not (options.resume and (folder / JOURNAL).is_file()):
        return started, None
    stoppage = Stoppage(folder)
    now = structs.replace(started, basis=_basis(plan, options, snapshot, outputs, stoppage))
    if not (change := next(_changes(stoppage, now, snapshot, outputs), None)):
        return started, Resumption(stoppage=stoppage, plan=plan, outputs=outputs, by_case=by_case)
    if not stoppage.unfinished:
        return started, None
    raise UsageError(
        f"--resume: the run in {folder} cannot go on, since {change}. Its command, without its "
        f"choice of cells and cases, was `{command_line(stoppage.started.command)}`. "
        "Go back to what it had, or drop --resume to begin again."
    )


def _latest() -> Path:
    """By its own name, since a later run may take the link."""
    folder = followed(LATEST)
    return folder.parent / folder.readlink() if folder.is_symlink() else folder


def _outputs(options: Options, snapshot: Snapshot) -> tuple[str, ...]:
    paths = [*files_being_written(), *filter(None, [LATEST, options.reporting.history])]
    inside = (real(path.absolute().parent) / path.name for path in paths)
    return tuple(
        sorted({relative(p, snapshot.top) for p in inside if p.is_relative_to(snapshot.top)})
    )


def _basis(
    plan: Plan,
    options: Options,
    snapshot: Snapshot,
    outputs: tuple[str, ...],
    stoppage: Stoppage | None = None,
) -> Basis:
    matrix, policy, selection = plan.matrix, options.policy, options.selection
    named = {
        cell: {binary: sorted(cases, key=str) for binary, cases in binaries.items()}
        for cell, binaries in (options.named or {}).items()
    }
    chosen = [*map(sorted, (selection.globs, selection.labels, selection.without_labels)), named]
    judged = [float(policy.timeout), policy.retries, policy.repeat, options.strict]
    ignored = {*outputs, *(stoppage.outputs if stoppage else ())}
    # A project that builds in place changes its own sources, which leaves its commit to go by.
    files = {} if matrix.project.in_place else _files(snapshot, ignored)
    return Basis(
        matrix=digest([matrix.content, matrix.project.source, sorted(c.id for c in plan.cells)]),
        flags=digest([chosen, judged, options.build_only]),
        sources=digest(files),
        outputs=outputs,
    )


def _files(snapshot: Snapshot, ignored: Collection[str]) -> dict[str, tuple[int, int, str]]:
    return {
        name: (entry.size, entry.modified, entry.link)
        for name, entry in snapshot.entries.items()
        if not entry.is_folder and name not in ignored
    }


def _changes(
    stoppage: Stoppage, now: RunStarted, snapshot: Snapshot, outputs: Collection[str]
) -> Iterator[str]:
    then = stoppage.started
    if not (then.basis and now.basis):
        yield "it was not made by `harness run`"
        return
    if then.basis.matrix != now.basis.matrix:
        yield "its matrix, or its choice of cells, was another"
    if then.basis.flags != now.basis.flags:
        yield "it had another choice of cases, --timeout, --retries, --repeat, --strict or stages"
    if then.source.commit != now.source.commit:
        yield f"it is of commit {(then.source.commit or 'none')[:12]}"
    # A fresh checkout has the same contents, under new times.
    is_same_checkout = then.source.dirty is False and now.source.dirty is False
    if then.basis.sources != now.basis.sources and not is_same_checkout:
        files = _files(snapshot, {*outputs, *stoppage.outputs})
        newer = [name for name, (_, modified, _) in files.items() if modified > then.at * 1e9]
        yield f"{first_few(newer) or 'the source'} has changed"
