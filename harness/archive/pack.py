"""Writes a run's built cells into an archive."""

import hashlib
import io
import stat
import tarfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from threading import Event

from msgspec import structs
from zlib_ng import gzip_ng_threaded

from harness.archive.contents import PackOptions, contents_of
from harness.archive.manifest import LOGS, MANIFEST, ArchiveManifest, PackedCell, system_name
from harness.cmake import (
    AFTER_STEPS,
    BUILT,
    CheckpointStore,
    SourceCopy,
    hold_shared_files,
    is_scaffolding,
    lock_cell_dir,
)
from harness.matrix import select_by_globs
from harness.model import events
from harness.model.errors import RunStopped, UsageError
from harness.model.results import (
    CaseResult,
    CellResult,
    CellStatus,
    NotRunCause,
    PlannedCell,
    SourceRevision,
)
from harness.pipeline import BuiltCell, delete_built_cell, encode_record, load_built_cell
from harness.results import RunState, cell_logs, read_events, resolve_run_directory
from harness.system.files import replacing
from harness.system.limits import HostLimits


@dataclass(frozen=True)
class PackResult:
    """The manifest of an archive that was just written, with notes for the user."""

    manifest: ArchiveManifest
    remarks: list[str]


def pack_run(
    directory: Path, file: Path, select: Sequence[str], options: PackOptions, stop: Event
) -> PackResult:
    """Write the cells of a run that match `select` into an archive.

    Cells that were not built go in with their status. Without them, a run of the archive would look
    greener than it is.
    """
    started, journal = read_events(directory)
    state, saved, built_ids = RunState(started, directory), {}, set[str]()
    whole = RunState(started, directory)
    for event in journal:
        whole.apply(event)
        if isinstance(event, events.CellReset):
            built_ids.discard(event.cell)
        # Ignore what a cell's tests did here. The machine that gets the archive runs them itself.
        if getattr(event, "cell", None) not in built_ids:
            state.apply(event)
        if isinstance(event, events.BuildSaved):
            saved[event.cell] = event
            built_ids.add(event.cell)
    run, ends = state.result(), {cell.id: cell for cell in whole.result().cells}
    chosen = select_by_globs(run.cells, select)
    built_ids -= {id for id, cell in ends.items() if _has_unfinished_checks(cell)}
    if not any(cell.id in built_ids for cell in chosen):
        if {c.status for c in chosen} & {CellStatus.BUILT, CellStatus.PASSED, CellStatus.FAILED}:
            raise UsageError(
                f"{directory} has no build trees: it was run on a cluster, or from an archive. "
                "Pack a plain `harness run`, on the machine that made it."
            )
        raise UsageError(
            f"no cell of {directory} was built, so there is nothing to pack. "
            f"`harness show {directory}` says why."
        )
    manifest = ArchiveManifest(
        source=run.source,
        shard=run.shard and run.shard.of_only(cell.id for cell in chosen),
        system=system_name(),
        errors=run.errors,
        cells=tuple(_packed_cell(c, ends[c.id], built=c.id in built_ids) for c in chosen),
    )
    # Every command locks the cells in this order, so that two cannot wait for each other.
    built = sorted((saved[c.id] for c in chosen if c.id in built_ids), key=lambda each: each.home)
    with ExitStack() as held:
        locked = [_lock_and_verify(event, held, stop) for event in built]
        run_dir = resolve_run_directory(directory)
        result = _write_archive(file, manifest, [b for b, _ in locked], run_dir, options, stop)
        if changed := [name for _, copy in locked if copy for name in copy.changed_links()]:
            file.unlink()
            raise UsageError(f"another run changed {changed[0]} while it was packed. Pack again.")
        return result


def pack_cell(
    built: BuiltCell,
    results: tuple[CaseResult, ...],
    source: SourceRevision,
    file: Path,
    options: PackOptions,
    stop: Event,
) -> PackResult:
    """Write an archive of one built cell, with no logs. The caller holds the cell's lock."""
    planned = PlannedCell(id=built.cell.id, axes=dict(built.cell.axes), status=CellStatus.READY)
    cells, system = (PackedCell(planned=planned, stage_results=results),), system_name()
    manifest = ArchiveManifest(source=source, shard=None, system=system, errors=(), cells=cells)
    return _write_archive(file, manifest, [built], None, options, stop)


def _write_archive(
    file: Path,
    manifest: ArchiveManifest,
    built_cells: Sequence[BuiltCell],
    run_dir: Path | None,
    options: PackOptions,
    stop: Event,
) -> PackResult:
    """Add the built cells to the manifest, and write it with their files and the run's logs."""
    with ThreadPoolExecutor(HostLimits().cores()) as pool:
        found = list(pool.map(lambda built: contents_of(built, options), built_cells))
    members, builds = {cell.id: _logs(run_dir, cell.id) for cell in manifest.cells}, {}
    for built, contents in zip(built_cells, found, strict=True):
        builds[built.cell.id] = contents.build
        members[built.cell.id] |= contents.members
    cells = tuple(structs.replace(cell, build=builds.get(cell.id)) for cell in manifest.cells)
    manifest = structs.replace(manifest, cells=cells)
    named = ((f"{id}/{name}", path) for id, own in members.items() for name, path in own.items())
    private = any(each.is_private for each in found)
    write_members(file, [(MANIFEST, encode_record(manifest)), *named], stop, private=private)
    return PackResult(manifest, list(dict.fromkeys(r for each in found for r in each.remarks)))


def _lock_and_verify(
    event: events.BuildSaved, held: ExitStack, stop: Event
) -> tuple[BuiltCell, SourceCopy | None]:
    """Lock a cell's directory, and restore it to the build that the event recorded.

    Raise UsageError if that build is gone or has been altered.
    """
    home = Path(event.home)
    if not home.is_dir():
        raise UsageError(
            f"{event.cell} was built in {home}, which does not exist. "
            "Pack on the machine that built the cell, or run the cell again."
        )
    lock_cell_dir(home, held, stop)
    found, source_copy = load_built_cell(home), None
    if found and found.top != found.original:
        hold_shared_files(home, found.top, held, stop)
        source_copy = SourceCopy.as_last_copied(home, found.original)
    checkpoints = CheckpointStore(home, source_copy)
    before_steps = checkpoints.load(BUILT)
    built = before_steps and (checkpoints.load(AFTER_STEPS) or before_steps)
    if not (found and found.build_id == event.build_id and built):
        raise UsageError(
            f"{event.cell} has been built anew in {home} since that run. "
            "Pack the later run, or run the cell again."
        )
    # What tests wrote here must not reach the tests of the archive.
    for path in checkpoints.altered(built):
        if not is_scaffolding(path.as_posix().removeprefix(home.as_posix())):
            raise UsageError(
                f"{path} has changed since {event.cell} was built, perhaps by one of its tests. "
                "Run the cell again with --build-only, and pack that run."
            )
    checkpoints.restore(built)
    if source_copy and source_copy.changed_during_run:
        delete_built_cell(home)
        raise UsageError(
            f"the tests of {event.cell} changed their copy of {source_copy.changed_during_run[0]}, "
            "and your own file has changed since. Run the cell again, and pack that run."
        )
    return found, source_copy


def _has_unfinished_checks(cell: CellResult) -> bool:
    """Say whether a run ended during a check or a step that comes before the cell's tests."""
    return any(r.cause is NotRunCause.INTERRUPTED for r in cell.tests if not r.is_test)


def _packed_cell(cell: CellResult, end: CellResult, *, built: bool) -> PackedCell:
    """Return a cell's manifest entry, still without its build.

    `cell` is as it was when its build was saved, and `end` as the run left it.
    """
    planned = PlannedCell(**{name: getattr(cell, name) for name in PlannedCell.__struct_fields__})
    if built:
        planned = structs.replace(planned, status=CellStatus.READY, reason=None)
    results = tuple(result for result in end.tests if not result.is_test)
    return PackedCell(
        planned=planned, log=cell.log, diagnostics=end.diagnostics, stage_results=results
    )


def _logs(run_dir: Path | None, cell: str) -> dict[PurePosixPath, Path]:
    logs = cell_logs(run_dir, cell) if run_dir else ()
    return {PurePosixPath(LOGS, log.name): log for log in logs}


def write_members(
    file: Path, members: Iterable[tuple[str, Path | bytes]], stop: Event, *, private: bool = False
) -> None:
    """Write files and bytes into a `.tar.gz`. With `private`, only its owner may read it."""
    first_names: dict[tuple[bytes, int], str] = {}
    with (
        replacing(file) as draft,
        gzip_ng_threaded.open(draft, "wb", threads=HostLimits().cores()) as compressed,
        tarfile.open(fileobj=compressed, mode="w|") as archive,
    ):
        if private:
            draft.chmod(0o600)
        for name, content in members:
            if stop.is_set():
                raise RunStopped
            if isinstance(content, Path):
                _add_member(archive, name, content, first_names)
            else:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def _add_member(
    archive: tarfile.TarFile, name: str, path: Path, first_names: dict[tuple[bytes, int], str]
) -> None:
    """Add a file to the archive, as a hard link if the same content is already there.

    Cells have most of their sources and libraries in common.
    """
    member = tarfile.TarInfo(name)
    status = path.lstat()
    member.mode, member.mtime = stat.S_IMODE(status.st_mode), status.st_mtime
    if path.is_symlink():
        member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
    elif path.is_dir():
        member.type, member.mtime = tarfile.DIRTYPE, 0
    else:
        with path.open("rb") as opened:
            key = hashlib.file_digest(opened, "sha256").digest(), member.mode
            if first_names.setdefault(key, name) == name:
                member.size = opened.tell()
                opened.seek(0)
                return archive.addfile(member, opened)
        member.type, member.linkname = tarfile.LNKTYPE, first_names[key]
    return archive.addfile(member)
