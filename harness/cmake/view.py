"""A cell's private copy of the sources, brought up to date with as few writes as will do."""

import filecmp
import os
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Lock

import msgspec

from harness.cmake.places import view_name
from harness.cmake.snapshot import Entry, Snapshot
from harness.cmake.tree import load_record, save_record
from harness.system.files import clone, digest, link, link_target, remove_tree, status_of

FOLDER = "source"
_RECORD = ".harness-view"
_WRITABLE = 0o222 if sys.platform == "win32" else 0o200


class _Record(msgspec.Struct):
    top: str = ""
    origins: dict[str, Entry] = {}
    """The user's files, as they were when they were copied."""
    copies: dict[str, Entry] = {}
    """Their copies, as they were then."""
    checkouts: tuple[str, ...] = ()
    """The paths of the view's own `.git` folders."""
    repositories: str = ""
    """A digest of the user's repositories and of those folders."""


def folder_in(home: Path, top: Path) -> Path:
    return home / FOLDER / view_name(top)


class View:
    """The copy of a snapshot in one cell's folder."""

    def __init__(self, home: Path, snapshot: Snapshot) -> None:
        self.folder = folder_in(home, snapshot.top)
        self.source = self.folder / snapshot.source.relative_to(snapshot.top)
        self.overtaken: list[str] = []
        """Files that the user changed after the run had begun."""
        self._snapshot = snapshot
        self._file = home / _RECORD
        self._record = load_record(self._file, _Record) or _Record()
        if self._record.top != str(snapshot.top):
            self._record = _Record(top=str(snapshot.top))
        tops = (each.checkout.relative_to(snapshot.top) for each in snapshot.repositories)
        self._checkouts = tuple((top / ".git").as_posix() for top in tops)

    @classmethod
    def as_last_copied(cls, home: Path, top: Path) -> "View":
        """Return the view of the sources as they were, with its repositories left alone."""
        record = load_record(home / _RECORD, _Record) or _Record()
        files = record.origins
        view = cls(
            home,
            Snapshot(top=top, source=top, entries=files, repositories=(), beyond=(), lock=Lock()),
        )
        view._checkouts = record.checkouts
        return view

    def update(self, *, keeping: Collection[str] = ()) -> None:
        """Make the view equal to the sources, but for the paths to keep as they are."""
        record, wanted, present = self._record, self._snapshot.entries, self._listing()
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in present.keys() - wanted.keys() - set(keeping):
            remove_tree(self.folder / name)
        copies = {name: record.copies[name] for name in keeping if name in record.copies}
        emptied = {"\0"}
        for name, entry in wanted.items():
            ours = None if name.rpartition("/")[0] in emptied else present.get(name)
            if name in keeping:
                continue
            is_same = record.origins.get(name) == entry and record.copies.get(name) == ours
            if not (ours and is_same and entry.is_precise and ours.is_precise):
                emptied.update([] if self._refresh(name, entry, ours) else [name])
                ours = entry_at(self.folder / name)
            copies |= {name: ours} if ours and name not in self.overtaken else {}
        repositories = self._update_repositories()
        self._record = _Record(record.top, wanted, copies, self._checkouts, repositories)
        if self._record != record:
            save_record(self._file, self._record)

    def changes(self) -> dict[str, Entry | None]:
        """Return what has been made, changed or removed since the last update."""
        present, copies = self._listing(), self._record.copies
        names = {*present, *copies}.difference(self.overtaken)
        return {n: present.get(n) for n in names if present.get(n) != copies.get(n)}

    def _listing(self) -> dict[str, Entry]:
        return dict(listing(self.folder, self._checkouts))

    def _refresh(self, name: str, entry: Entry, ours: Entry | None) -> bool:
        """Bring one path up to date. Return True if what was there could stay."""
        original, copy = self._snapshot.top / name, self.folder / name
        if not (stays := bool(ours and self._is_equal(name, entry, ours))):
            remove_tree(copy)
        if entry.is_folder:
            copy.mkdir(exist_ok=True)
        elif entry.link and not stays:
            link(copy, entry.link)
        elif entry.is_file:
            try:
                if not stays:
                    clone(original, copy)
                    copy.chmod(entry.mode | _WRITABLE)
                self.overtaken += [] if Entry.of(original.stat()) == entry else [name]
            except FileNotFoundError:
                self.overtaken.append(name)
                return False
            # ninja would configure again and again for a file from the future.
            modified = min(entry.modified, time.time_ns())
            os.utime(copy, ns=(modified, modified))
        return stays

    def _is_equal(self, name: str, entry: Entry, ours: Entry) -> bool:
        if entry.is_folder:
            return ours == self._record.copies.get(name) and ours.is_folder
        if not (entry.is_file and ours.is_file):
            return ours == entry
        with suppress(OSError):
            filecmp.clear_cache()
            same = filecmp.cmp(self.folder / name, self._snapshot.top / name, shallow=False)
            return same and ours.mode == entry.mode | _WRITABLE
        return False

    def _update_repositories(self) -> str:
        """Copy the repositories again if they or their copies have changed. Return their digest."""
        repositories = self._snapshot.repositories

        # Tracked files that the view lacks are marked as such in its index.
        names = digest([*self._snapshot.entries]) if repositories else ""

        def state() -> str:
            ours = [sorted(listing(self.folder / name)) for name in self._checkouts]
            return digest([[each.state for each in repositories], ours, names])

        if not repositories or state() == self._record.repositories:
            return self._record.repositories
        for each in repositories:
            each.copy_to(self.folder / each.checkout.relative_to(self._snapshot.top))
        return state()


def entry_at(path: Path) -> Entry | None:
    """Return what is at the path, as a listing has it."""
    try:
        return _entry(path, path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None


def listing(
    folder: Path | str, skipped: Collection[str] = (), prefix: str = ""
) -> Iterator[tuple[str, Entry]]:
    """Yield all that is under the folder, by its path from there, each folder first."""
    with suppress(FileNotFoundError, PermissionError), os.scandir(folder) as children:
        for child in children:
            if (name := prefix + child.name) not in skipped:
                yield name, (entry := _entry(child.path, status_of(child)))
                if entry.is_folder:
                    yield from listing(child.path, skipped, f"{name}/")


def _entry(path: Path | str, status: os.stat_result) -> Entry:
    entry = Entry.of(status, link_target(path, status))
    # A test may take a folder's permissions away.
    return Entry(status.st_mode) if entry.is_folder else entry
