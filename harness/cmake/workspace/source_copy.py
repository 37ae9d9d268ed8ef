"""Keeps a cell's private copy of the sources up to date, with as few writes as possible."""

import filecmp
import os
import stat
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.cmake.cell_dir import load_record, save_record
from harness.cmake.workspace.cell_paths import SOURCE_COPY_DIR, link_readable_name, source_copy_in
from harness.cmake.workspace.snapshot import FileStatus, SourceSnapshot
from harness.system.files import clone, digest, link, link_target, remove_tree, status_of

_RECORD = ".harness-view"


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


class SourceCopy:
    """One cell's private copy of the project's sources."""

    def __init__(self, home: Path, snapshot: SourceSnapshot) -> None:
        self.directory = source_copy_in(home, snapshot.top)
        self.source = self.directory / snapshot.source.relative_to(snapshot.top)
        self.changed_during_run: list[str] = []
        """The user changed these files after the run had begun."""
        self.snapshot = snapshot
        self._file = home / _RECORD
        self._record = load_record(self._file, _SourceCopyState) or _SourceCopyState()
        if self._record.top != str(snapshot.top):
            self._record = _SourceCopyState(top=str(snapshot.top))
        tops = (each.checkout.relative_to(snapshot.top) for each in snapshot.repositories)
        self._checkouts = tuple((top / ".git").as_posix() for top in tops)

    @classmethod
    def as_last_copied(cls, home: Path, top: Path) -> "SourceCopy":
        """Return the copy with the sources as they last were. Its repositories are left alone."""
        record = load_record(home / _RECORD, _SourceCopyState) or _SourceCopyState()
        snapshot = SourceSnapshot(top=top, source=top, entries=record.origins, mode=record.mode)
        source_copy = cls(home, snapshot)
        source_copy._checkouts = record.checkouts
        return source_copy

    def update(self, *, keeping: Collection[str] = ()) -> None:
        """Make the copy equal to the sources, except for the paths in `keeping`."""
        record, wanted = self._record, self.snapshot.entries
        self.directory.mkdir(parents=True, exist_ok=True)
        link_readable_name(self.directory.parent, SOURCE_COPY_DIR)
        self.directory.chmod(self.snapshot.mode | stat.S_IRWXU)
        present = self._listing()
        # Read-only directories are made writable until the update is done.
        closed = {n: e.mode for n, e in present.items() if e.is_dir and not _is_open(e.mode)}
        for name, mode in closed.items():
            (self.directory / name).chmod(mode | stat.S_IRWXU)
        for name in present.keys() - wanted.keys() - set(keeping):
            remove_tree(self.directory / name)
        copies = {name: record.copies[name] for name in keeping if name in record.copies}
        emptied: set[str] = set()  # These paths were made anew, so what was under them is gone.
        for name, entry in wanted.items():
            ours = None if name.rpartition("/")[0] in emptied else present.get(name)
            if name in keeping:
                continue
            is_same = record.origins.get(name) == entry and record.copies.get(name) == ours
            if not (ours and is_same and entry.is_precise and ours.is_precise):
                emptied.update([] if self._refresh(name, entry, ours) else [name])
                ours = entry_at(self.directory / name)
            copies |= {name: ours} if ours and name not in self.changed_during_run else {}
        repositories = self._update_repositories()
        modes = {name: mode for name, mode in closed.items() if name in keeping}
        modes |= {n: _mode_of_copy(e) for n, e in wanted.items() if e.is_dir and n not in keeping}
        copies |= self._set_modes(modes, keeping)
        self.directory.chmod(_mode_of_copy(FileStatus(self.snapshot.mode)))
        self._record = _SourceCopyState(
            record.top, self.snapshot.mode, wanted, copies, self._checkouts, repositories
        )
        if self._record != record:
            save_record(self._file, self._record)

    def changes(self) -> dict[str, FileStatus | None]:
        """Return what has been made, changed or removed since the last update."""
        present, copies = self._listing(), self._record.copies
        names = {*present, *copies}.difference(self.changed_during_run)
        return {n: present.get(n) for n in names if present.get(n) != copies.get(n)}

    def edited_sources(self) -> list[str]:
        """Return the user's files that were added, changed or removed since the last update."""
        before, now = self._record.origins, self.snapshot.entries
        return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))

    def _listing(self) -> dict[str, FileStatus]:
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
                    copy.chmod(_mode_of_copy(entry))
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
            return ours.is_dir and ours.mode == _mode_of_copy(ours)
        if not (entry.is_file and ours.is_file):
            return ours == entry
        with suppress(OSError):
            filecmp.clear_cache()
            same = filecmp.cmp(self.directory / name, self.snapshot.top / name, shallow=False)
            return same and ours.mode == _mode_of_copy(entry)
        return False

    def _update_repositories(self) -> str:
        """Copy the repositories again if they or their copies have changed. Return their digest."""
        repositories = self.snapshot.repositories

        # The copy's index marks the tracked files that were left out, so the names count too.
        names = digest([*self.snapshot.entries]) if repositories else ""

        def state() -> str:
            ours = [sorted(list_tree(self.directory / name)) for name in self._checkouts]
            return digest([[each.state for each in repositories], ours, names])

        if not repositories or state() == self._record.repositories:
            return self._record.repositories
        for each in repositories:
            each.copy_to(self.directory / each.checkout.relative_to(self.snapshot.top))
        return state()


def _mode_of_copy(original: FileStatus) -> int:
    """Return the original's mode, made readable for the copy's owner, who may be another user."""
    if sys.platform == "win32":
        return original.mode | 0o222  # There, a read-only file cannot be removed.
    return original.mode | stat.S_IRUSR | (stat.S_IXUSR if original.is_dir else 0)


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
