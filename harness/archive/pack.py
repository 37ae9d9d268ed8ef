"""Writes a run's built cells into an archive."""

import hashlib
import io
import stat
import tarfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from threading import Event

from msgspec import structs
from zlib_ng import gzip_ng_threaded

from harness.archive.contents import PackOptions, contents_of
from harness.archive.manifest import LOGS, MANIFEST, ArchiveManifest, PackedCell, system_name
from harness.cmake import BUILT, CheckpointStore, SourceCopy, is_scaffolding, lock_cell_dir
from harness.matrix import select_by_globs
from harness.model import events
from harness.model.errors import RunStopped, UsageError
from harness.model.results import CellResult, CellStatus, PlannedCell
from harness.pipeline import BuiltCell, delete_built_cell, encode_record, load_built_cell
from harness.results import RunState, cell_logs, read_events, resolve_run_directory
from harness.system.files import replacing
from harness.system.limits import HostLimits


@dataclass(frozen=True)
class PackResult:
    manifest: ArchiveManifest
    remarks: list[str]


def pack_run(
    directory: Path, file: Path, select: Sequence[str], pack_options: PackOptions, stop: Event
) -> PackResult:
    """Cells that were not built go in with their status, or its tests would look greener."""
    started, journal = read_events(directory)
    state, kept, tested = RunState(started, directory), {}, set[str]()
    for event in journal:
        if isinstance(event, events.CellReset):
            tested.discard(event.cell)
        # What a cell's tests said here is for the other machine to say.
        if getattr(event, "cell", None) not in tested:
            state.apply(event)
        if isinstance(event, events.BuildSaved):
            kept[event.cell] = event
            tested.add(event.cell)
    run = state.result()
    chosen = select_by_globs(run.cells, select)
    if not any(cell.id in tested for cell in chosen):
        if any(
            cell.status in (CellStatus.BUILT, CellStatus.PASSED, CellStatus.FAILED)
            for cell in chosen
        ):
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
        cells=tuple(_without_cargo(cell, built=cell.id in tested) for cell in chosen),
    )
    # In one order, so that two of these cannot wait for each other.
    built = sorted((kept[cell.id] for cell in chosen if cell.id in tested), key=lambda e: e.home)
    with ExitStack() as held:
        saved_builds = [_claim(event, held, stop) for event in built]
        return write_archive(
            file, manifest, saved_builds, resolve_run_directory(directory), pack_options, stop
        )


def write_archive(
    file: Path,
    manifest: ArchiveManifest,
    saved_builds: Sequence[BuiltCell],
    run_dir: Path | None,
    pack_options: PackOptions,
    stop: Event,
) -> PackResult:
    """The cells that have kits get their cargo here. The caller holds their directories."""
    with ThreadPoolExecutor(HostLimits().cores()) as pool:
        found = list(pool.map(partial(contents_of, pack_options=pack_options), saved_builds))
    members = {cell.id: _logs(run_dir, cell.id) for cell in manifest.cells}
    cargoes = {contents.cargo.built_cell.cell.id: contents.cargo for contents in found}
    for id, contents in zip(cargoes, found, strict=True):
        members[id] |= contents.members
    cells = tuple(structs.replace(cell, cargo=cargoes.get(cell.id)) for cell in manifest.cells)
    manifest = structs.replace(manifest, cells=cells)
    named = ((f"{id}/{name}", path) for id, own in members.items() for name, path in own.items())
    is_private = any(each.is_private for each in found)
    write_members(
        file, chain([(MANIFEST, encode_record(manifest))], named), stop, private=is_private
    )
    return PackResult(manifest, list(dict.fromkeys(r for each in found for r in each.remarks)))


def _claim(event: events.BuildSaved, held: ExitStack, stop: Event) -> BuiltCell:
    home = Path(event.home)
    if not home.is_dir():
        raise UsageError(
            f"{event.cell} was built in {home}, which is not there. "
            "Pack on the machine that built it, or run it again."
        )
    lock_cell_dir(home, held, stop)
    found = load_built_cell(home)
    source_copy = (
        SourceCopy.as_last_copied(home, found.original)
        if found and found.top != found.original
        else None
    )
    checkpoints = CheckpointStore(home, source_copy)
    if not (found and found.seal == event.seal and (built := checkpoints.load(BUILT))):
        raise UsageError(
            f"{event.cell} has been built anew since that run, in {home}. "
            "Pack the later run, or run it again."
        )
    # What tests wrote here must not reach the tests of the archive.
    if altered := [
        path
        for path in checkpoints.altered(built)
        if not is_scaffolding(path.as_posix().removeprefix(home.as_posix()))
    ]:
        raise UsageError(
            f"{altered[0]} has changed since {event.cell} was built, perhaps by one of its tests. "
            "Run it again with --build-only, and pack that run."
        )
    checkpoints.restore(built)
    if source_copy and source_copy.changed_during_run:
        delete_built_cell(home)
        raise UsageError(
            f"the tests of {event.cell} changed their copy of {source_copy.changed_during_run[0]}, "
            "and yours has changed since. Run it again, and pack that run."
        )
    return found


def _without_cargo(cell: CellResult, *, built: bool) -> PackedCell:
    planned = PlannedCell(**{name: getattr(cell, name) for name in PlannedCell.__struct_fields__})
    if built:
        planned = structs.replace(planned, status=CellStatus.READY, reason=None)
    return PackedCell(planned=planned, log=cell.log, diagnostics=cell.diagnostics)


def _logs(run_dir: Path | None, cell: str) -> dict[PurePosixPath, Path]:
    logs = cell_logs(run_dir, cell) if run_dir else ()
    return {PurePosixPath(LOGS, log.name): log for log in logs}


def write_members(
    file: Path, members: Iterable[tuple[str, Path | bytes]], stop: Event, *, private: bool = False
) -> None:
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
                _add(archive, name, content, first_names)
            else:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def _add(
    archive: tarfile.TarFile, name: str, path: Path, first_names: dict[tuple[bytes, int], str]
) -> None:
    """Cells have most of their sources and libraries in common. A second copy is a hard link."""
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
