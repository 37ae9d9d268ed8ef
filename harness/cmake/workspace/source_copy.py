"""Keeps a cell's copy of the sources up to date, with as few writes as possible.

The files that the cell shares with others are not this module's to list, copy or repair.
"""

import filecmp
import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.cmake.cell_dir import load_record, save_record
from harness.cmake.workspace.cell_paths import SOURCE_COPY_DIR, link_readable_name, source_copy_in
from harness.cmake.workspace.git_submodules import copy_repositories
from harness.cmake.workspace.permissions import mode_of_copy
from harness.cmake.workspace.shared_sources import SharedSources
from harness.cmake.workspace.shared_store import has_contents, read_origins
from harness.cmake.workspace.snapshot import FileStatus, SourceSnapshot
from harness.cmake.workspace.unlinked_files import UnlinkedFileLister
from harness.model.errors import UsageError
from harness.system.files import clone, digest, link, link_target, remove_tree, status_of

_RECORD = ".harness-view"
_SHARED_ORIGINS = ".harness-view-shared"


class _SourceCopyState(msgspec.Struct):
    """The saved state of a source copy after its last update."""

    top: str = ""
    mode: int = stat.S_IFDIR | stat.S_IRWXU
    """This is the mode of the user's top directory."""
    origins: dict[str, FileStatus] = {}
    """These are the user's files, as they were when they were copied."""
    copies: dict[str, FileStatus] = {}
    """These are the copies, as they were then."""
    checkouts: tuple[str, ...] = ()
    """These are the paths of the copy's own `.git` directories."""
    repositories: str = ""
    """This is a digest of the user's repositories and of those directories."""
    store: str = ""
    """The other files came from this version of a store, whose list of them is kept beside this."""


class SourceCopy:
    """One cell's copy of the project's sources."""

    def __init__(
        self, home: Path, snapshot: SourceSnapshot, shared: SharedSources | None = None
    ) -> None:
        self.directory = source_copy_in(home, snapshot.top)
        self.source = self.directory / snapshot.source.relative_to(snapshot.top)
        self.changed_during_run: list[str] = []
        """The user changed these files after the run had begun."""
        self.snapshot = snapshot
        self._file, self._shared_origins = home / _RECORD, home / _SHARED_ORIGINS
        self._shared, self._lister = shared, shared and shared.lister
        self._wanted = shared.own_entries if shared else snapshot.entries
        self._store = shared.store.version if shared else ""
        self._links: dict[str, FileStatus | None] = {}
        self._record = load_record(self._file, _SourceCopyState) or _SourceCopyState()
        if self._record.top != str(snapshot.top):
            self._record = _SourceCopyState(top=str(snapshot.top))
        tops = (each.checkout.relative_to(snapshot.top) for each in snapshot.repositories)
        self._checkouts = tuple((top / ".git").as_posix() for top in tops)

    @classmethod
    def as_last_copied(cls, home: Path, top: Path) -> "SourceCopy":
        """Return the copy with the sources as they last were. Its repositories are left alone."""
        record = load_record(home / _RECORD, _SourceCopyState) or _SourceCopyState()
        directory, wanted, links = source_copy_in(home, top), dict(record.origins), {}
        shared = read_origins(home / _SHARED_ORIGINS) if record.store else {}
        if shared is None:
            raise UsageError(f"the record of the sources in {home} is damaged. Run the cell again.")
        # Any cell may have written to a shared file since, so only its contents can vouch for it.
        for name in shared.keys() - wanted.keys():
            status = entry_at(directory / name)
            if has_contents(f"{directory}/{name}", *shared[name]):
                links[name] = status
            else:
                wanted[name] = shared[name][0]
        snapshot = SourceSnapshot(top=top, source=top, entries=wanted, mode=record.mode)
        source_copy = cls(home, snapshot)
        source_copy._checkouts, source_copy._store = record.checkouts, record.store
        source_copy._links = links
        source_copy._lister = UnlinkedFileLister(home, directory, links) if links else None
        return source_copy

    def changed_links(self) -> list[str]:
        """Return the shared files that have changed since `as_last_copied` found them good."""
        return [name for name, was in self._links.items() if entry_at(self.directory / name) != was]

    def update(self, *, keeping: Collection[str] = ()) -> None:
        """Make the copy equal to the sources, except for the paths in `keeping`."""
        record, wanted = self._record, self._wanted
        self.directory.mkdir(parents=True, exist_ok=True)
        link_readable_name(padded := self.directory.parent, padded.with_name(SOURCE_COPY_DIR))
        self.directory.chmod(self.snapshot.mode | stat.S_IRWXU)
        present = self._listing()
        # Read-only directories are made writable until the update is done.
        closed = {n: e.mode for n, e in present.items() if e.is_dir and not _is_open(e.mode)}
        for name, mode in closed.items():
            (self.directory / name).chmod(mode | stat.S_IRWXU)
        for name in present.keys() - wanted.keys() - set(keeping):
            remove_tree(self.directory / name)
        copies = {name: record.copies[name] for name in keeping if name in record.copies}
        modes = {name: mode for name, mode in closed.items() if name in keeping}
        emptied: set[str] = set()  # These paths were made anew, so what was under them is gone.
        for name, entry in wanted.items():
            ours = None if name.rpartition("/")[0] in emptied else present.get(name)
            if name in keeping:
                continue
            is_same = record.origins.get(name) == entry and record.copies.get(name) == ours
            if not (ours and is_same and entry.is_precise and ours.is_precise):
                emptied.update([] if self._refresh(name, entry, ours) else [name])
                ours = entry_at(self.directory / name)
            if ours and name not in self.changed_during_run:
                copies[name] = ours
            if ours and entry.is_dir and (name in closed or ours.mode != mode_of_copy(entry.mode)):
                modes[name] = mode_of_copy(entry.mode)
        # A submodule that the kept step checked out would be lost without its repository.
        is_kept = not set(keeping).isdisjoint(self._checkouts)
        repositories = record.repositories if is_kept else self._update_repositories()
        copies |= self._set_modes(modes, keeping)
        self.directory.chmod(mode_of_copy(self.snapshot.mode))
        self._save(copies, repositories)

    def _save(self, copies: dict[str, FileStatus], repositories: str) -> None:
        old, mode, store = self._record, self.snapshot.mode, self._store
        self._record = _SourceCopyState(
            old.top, mode, self._wanted, copies, self._checkouts, repositories, store
        )
        if self._shared and not (old.store == store and self._shared_origins.exists()):
            self._file.unlink(missing_ok=True)
            self._shared_origins.unlink(missing_ok=True)
            self._shared_origins.hardlink_to(self._shared.store.origins_file)
        elif self._record == old:
            return
        save_record(self._file, self._record)

    def changes(self) -> dict[str, FileStatus | None]:
        """Return what has been made, changed or removed since the last update."""
        present, copies = self._listing(), self._record.copies
        names = {*present, *copies}.difference(self.changed_during_run)
        changed = {n: present.get(n) for n in names if present.get(n) != copies.get(n)}
        if self.snapshot.repositories and self._repositories_digest() != self._record.repositories:
            changed |= {name: entry_at(self.directory / name) for name in self._checkouts}
        return changed

    def edited_sources(self) -> list[str]:
        """Return the user's files that were added, changed or removed since the last update."""
        before, now = dict(self._record.origins), self.snapshot.entries
        shared = self._record.store and read_origins(self._shared_origins)
        for name, (origin, contents) in shared.items() if shared else ():
            # The store is not filled again for a new ctime alone.
            is_same = name in now and self.snapshot.contents.get(name) == contents
            before.setdefault(
                name, origin._replace(changed=now[name].changed) if is_same else origin
            )
        return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))

    def _listing(self) -> dict[str, FileStatus]:
        if self._lister:
            return dict(self._lister.list_copy(self._checkouts))
        return dict(list_tree(self.directory, self._checkouts))

    def _set_modes(self, modes: dict[str, int], keeping: Collection[str]) -> dict[str, FileStatus]:
        """Set the modes of directories, the innermost first. Return the copies that changed."""
        changed = {}
        for name, mode in sorted(modes.items(), reverse=True):
            if (ours := entry_at(self.directory / name)) and ours.mode != mode:
                (self.directory / name).chmod(mode)
                changed[name] = FileStatus.of((self.directory / name).stat())
        return {name: entry for name, entry in changed.items() if name not in keeping}

    def _refresh(self, name: str, entry: FileStatus, ours: FileStatus | None) -> bool:
        """Bring one path up to date. Return True if what was there could stay."""
        original, copy = self.snapshot.top / name, self.directory / name
        if not (stays := bool(ours and self._is_equal(name, entry, ours))):
            remove_tree(copy)
        if entry.is_dir:
            copy.mkdir(exist_ok=True)
        elif entry.link and not stays:
            link(copy, entry.link)
        elif entry.is_file:
            try:
                if not stays:
                    clone(original, copy)
                    copy.chmod(mode_of_copy(entry.mode))
                self.changed_during_run += [] if FileStatus.of(original.stat()) == entry else [name]
            except FileNotFoundError:
                self.changed_during_run.append(name)
                return False
            # ninja would configure again and again for a file from the future.
            modified = min(entry.modified, time.time_ns())
            os.utime(copy, ns=(modified, modified))
        return stays

    def _is_equal(self, name: str, entry: FileStatus, ours: FileStatus) -> bool:
        """Say whether the copy of a path has the same contents and mode as the original."""
        if entry.is_dir:
            # If a test has made the directory unreadable, its contents could not be listed.
            return ours.is_dir and ours.mode == mode_of_copy(ours.mode)
        if not (entry.is_file and ours.is_file):
            return ours == entry
        with suppress(OSError):
            if (self.directory / name).stat().st_nlink > 1:
                return False  # Another cell may have the same file.
            filecmp.clear_cache()
            same = filecmp.cmp(self.directory / name, self.snapshot.top / name, shallow=False)
            return same and ours.mode == mode_of_copy(entry.mode)
        return False

    def _update_repositories(self) -> str:
        """Copy the repositories again if they or their copies have changed. Return their digest."""
        repositories = self.snapshot.repositories
        if not repositories or self._repositories_digest() == self._record.repositories:
            return self._record.repositories
        copy_repositories(repositories, self.snapshot.top, self.directory)
        return self._repositories_digest()

    def _repositories_digest(self) -> str:
        """Return a digest of the user's repositories and of their copies as they are now."""
        paths = (self.directory / name for name in self._checkouts)
        ours = [sorted(list_tree(path)) if path.is_dir() else entry_at(path) for path in paths]
        theirs = [each.state for each in self.snapshot.repositories]
        # The copy's index marks the tracked files that were left out, so the names count too.
        return digest([theirs, ours, self.snapshot.names_digest])


def _is_open(mode: int) -> bool:
    return mode & stat.S_IRWXU == stat.S_IRWXU


def entry_at(path: Path) -> FileStatus | None:
    """Return the entry for a path, or None if nothing is there."""
    try:
        return _entry(path, path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None


def list_tree(
    directory: Path | str, skipped: Collection[str] = (), prefix: str = ""
) -> Iterator[tuple[str, FileStatus]]:
    """Yield all that is under the directory, by its path from there, each directory first."""
    with suppress(FileNotFoundError, PermissionError), os.scandir(directory) as children:
        for child in children:
            if (name := prefix + child.name) not in skipped:
                yield name, (entry := _entry(child.path, status_of(child)))
                if entry.is_dir:
                    yield from list_tree(child.path, skipped, f"{name}/")


def _entry(path: Path | str, status: os.stat_result) -> FileStatus:
    return FileStatus.of(status, link_target(path, status))
