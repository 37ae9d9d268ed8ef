"""A cell's private copy of the sources, brought up to date with as few writes as will do.

What configuring and building do to it stays, since the build tree counts on that. What tests do
to it is undone before the next run.
"""

import filecmp
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from threading import Lock

import msgspec

from harness.cmake.places import view_name
from harness.cmake.snapshot import Entry, Snapshot
from harness.system.files import clone, digest, link, link_target, remove_tree, replacing, status_of

FOLDER = "source"
_RECORD = ".harness-view"
_WRITABLE = 0o222 if sys.platform == "win32" else 0o200
_UNWATCHED = (".git", "__pycache__")


class _Record(msgspec.Struct):
    top: str = ""
    origins: dict[str, Entry] = {}
    """The user's files, as they were when they were copied."""
    copies: dict[str, Entry] = {}
    made: set[str] = set()
    """What the build has made, changed or removed."""
    repositories: str = ""


def folder_in(home: Path, top: Path) -> Path:
    return home / FOLDER / view_name(top)


class View:
    def __init__(self, home: Path, snapshot: Snapshot) -> None:
        self.folder = folder_in(home, snapshot.top)
        self.source = self.folder / snapshot.source.relative_to(snapshot.top)
        self.overtaken: list[str] = []
        """Files that the user changed after the run had begun."""
        self._snapshot = snapshot
        self._file = home / _RECORD
        self._marker = home / ".harness-building"
        self._record = _record_in(home)
        self._present = dict(_listing(self.folder))
        if self._record.top != str(snapshot.top):
            self._record = _Record(top=str(snapshot.top))
        elif self._marker.exists():
            self._accept()

    def suits_its_build(self) -> bool:
        """False if something that the build made here is lost, or has to give way."""
        record, wanted = self._record, self._snapshot.entries
        gone = {name for name in record.origins if name not in wanted}
        # ninja looks through a link, at a file that may be older than the objects.
        if any(was.link and wanted.get(name, was) != was for name, was in record.origins.items()):
            return False
        return bool(record.origins) and not any(
            self._present.get(name) != record.copies.get(name)
            or wanted.get(name) != record.origins.get(name)
            or not gone.isdisjoint(map(str, PurePosixPath(name).parents))
            for name in record.made
        )

    def update(self, *, afresh: bool) -> None:
        """`afresh`, for an empty build tree, also undoes what earlier builds did."""
        record, wanted = self._record, self._snapshot.entries
        kept = set() if afresh else record.made
        surplus = [name for name in self._present if name not in wanted and name not in kept]
        undone = record.made - kept
        due = [
            name
            for name, entry in wanted.items()
            if name not in kept
            and (
                name in undone
                or record.origins.get(name) != entry
                or self._present.get(name) != record.copies.get(name)
            )
        ]
        repositories = digest([each.state for each in self._snapshot.repositories])
        if not (surplus or due or undone or repositories != record.repositories):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in surplus:
            remove_tree(self.folder / name)
        for name in due:
            self._copy(name, wanted[name], keep_time=afresh)
        for each in self._snapshot.repositories:
            each.copy_to(self.folder / each.checkout.relative_to(self._snapshot.top))
        self._present = dict(_listing(self.folder))
        self._record = _Record(record.top, wanted, self._present, kept, repositories)
        self._save()

    @contextmanager
    def in_use_by_build(self) -> Iterator[None]:
        # Should the harness be killed, the next run takes what it finds for the build's.
        self._marker.touch()
        try:
            yield
        finally:
            self._present = dict(_listing(self.folder))
            self._accept()

    def _accept(self) -> None:
        record, present = self._record, self._present
        if present != record.copies:
            for name in {*present, *record.copies}:
                if present.get(name) != record.copies.get(name) and not self._is_original(name):
                    record.made.add(name)
            record.copies = present
            self._save()
        self._marker.unlink(missing_ok=True)

    def _is_original(self, name: str) -> bool:
        """A file that was only touched still is."""
        ours, theirs = self._present.get(name), self._snapshot.entries.get(name)
        if not (ours and theirs and ours.is_file and theirs.is_file):
            return ours == theirs
        with suppress(OSError):
            filecmp.clear_cache()
            same = filecmp.cmp(self.folder / name, self._snapshot.top / name, shallow=False)
            return same and ours.mode == theirs.mode | _WRITABLE
        return False

    def _copy(self, name: str, entry: Entry, *, keep_time: bool) -> None:
        original, copy = self._snapshot.top / name, self.folder / name
        if self._is_original(name):
            return
        remove_tree(copy)
        if entry.is_folder:
            copy.mkdir()
        elif entry.link:
            link(copy, entry.link)
        else:
            try:
                clone(original, copy)
                is_current = Entry.of(original.stat()) == entry
            except FileNotFoundError:
                self.overtaken.append(name)
                return
            self.overtaken += [] if is_current else [name]
            copy.chmod(entry.mode | _WRITABLE)
            # Beside old objects a file has to be new, even if the user went back to an older one.
            if keep_time and entry.modified < time.time_ns():
                os.utime(copy, ns=(entry.modified, entry.modified))

    def _save(self) -> None:
        with replacing(self._file) as draft:
            draft.write_text(json.dumps(msgspec.to_builtins(self._record)))


def undo_tests(home: Path, top: Path) -> list[str]:
    """Gives the files that it could not restore, since the user has changed them too."""
    entries = _record_in(home).origins
    copied = Snapshot(top=top, source=top, entries=entries, repositories=(), beyond=(), lock=Lock())
    view = View(home, copied)
    if entries:
        view.update(afresh=False)
    return view.overtaken


def _record_in(home: Path) -> _Record:
    with suppress(OSError, ValueError):
        # File names need not be valid UTF-8, which msgspec insists on.
        return msgspec.convert(json.loads((home / _RECORD).read_bytes()), _Record)
    return _Record()


def _listing(folder: Path | str, prefix: str = "") -> Iterator[tuple[str, Entry]]:
    with suppress(FileNotFoundError, PermissionError), os.scandir(folder) as children:
        for child in children:
            if child.name not in _UNWATCHED:
                status = status_of(child)
                entry = Entry.of(status, link_target(child.path, status))
                yield prefix + child.name, entry
                if entry.is_folder:
                    yield from _listing(child.path, f"{prefix}{child.name}/")
