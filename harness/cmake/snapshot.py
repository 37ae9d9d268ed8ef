"""The files that a cell's view is to hold, listed once for all the cells of a run."""

import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from harness.cmake import own_place
from harness.cmake.repository import Repository, is_tracked, top_of
from harness.cmake.survey import Survey, has_licence
from harness.cmake.tree import STAMP
from harness.record.folder import JOURNAL
from harness.system.files import cache_folder, digest, link_target, status_of
from harness.system.keeping import keep, recall

# A build tree, a cell's work, a run folder, an environment or a tool's cache.
_MARKS = {"CMakeCache.txt", STAMP, JOURNAL, "pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
_NEVER = {".git", ".hg", ".svn", ".nox", ".tox", "__pycache__"}
_LEFT_BY_CMAKE = {"CMakeCache.txt", "CMakeFiles"}
_HEADER = re.compile(r"\.(h|hh|hpp|hxx|cuh|inc|inl)$")


class Entry(NamedTuple):
    """Enough of a file to tell that it has changed."""

    mode: int
    size: int = 0
    modified: int = 0
    changed: int = 0
    link: str = ""

    @classmethod
    def of(cls, status: os.stat_result, link: str = "") -> "Entry":
        if link:
            return cls(stat.S_IFLNK, link=link)
        if not stat.S_ISREG(status.st_mode):
            return cls(stat.S_IFMT(status.st_mode))
        return cls(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    top: Path
    """What the top of a view stands for."""
    source: Path
    entries: dict[str, Entry]
    """By path from the top, each folder before its contents."""
    repositories: tuple[Repository, ...]
    beyond: tuple[Path, ...]
    """What was added to the source folder by inference."""
    lock: Lock

    @cached_property
    def names(self) -> str:
        """ninja would not notice a new file that the project finds with file(GLOB)."""
        return digest([name for name, entry in self.entries.items() if not entry.is_folder])

    @cached_property
    def versions(self) -> str:
        return digest([entry[1:3] for entry in self.entries.values() if entry.is_file])

    @cached_property
    def namesakes(self) -> str:
        """A new header may hide one of its name, and neither ninja nor ccache would notice."""
        # Most file systems of macOS and Windows ignore case.
        headers = [name.lower() for name in self.entries if _HEADER.search(name)]
        counts = Counter(map(os.path.basename, headers))
        return digest([name for name in headers if counts[name.rpartition("/")[2]] > 1])

    def knows_its_place(self) -> bool:
        with self.lock:
            return self._knows_its_place

    @cached_property
    def _knows_its_place(self) -> bool:
        code = {
            name: entry
            for name, entry in self.entries.items()
            if entry.is_file and own_place.is_code(name)
        }
        memo, state = cache_folder() / "probes" / digest(self.top), digest(code)
        if (kept := (recall(memo) or b"").decode().split())[:1] == [state]:
            return kept[1:] != ["0"]
        answer = own_place.in_files(self.top / name for name in code)
        keep(memo, f"{state} {answer:d}".encode())
        return answer


def take(survey: Survey, root: Path | None, excluded: Collection[Path]) -> Snapshot:
    """Of `root`; or of the source folder, and of what its CMake files name outside it."""
    source = survey.source
    checkout = top_of(source)
    named = [root] if root else [p for p in survey.outside if _belongs(p, source, checkout)]
    roots = [p for p in {source, *named} if not any(r in p.parents for r in {source, *named})]
    # An include path of `..` counts on the source folder's name, if on nothing else.
    above = [] if root else [path for path in survey.outside if path in source.parents]
    top = Path(os.path.commonpath([*roots, *above, checkout or source]))
    scan = _Scan(top, roots, {*excluded, cache_folder()})
    for each in sorted(roots):
        scan.add_root(each)
    repositories = dict.fromkeys(filter(None, [checkout, *scan.checkouts]))
    return Snapshot(
        top=top,
        source=source,
        entries=scan.finish(),
        repositories=tuple(filter(None, map(Repository.at, repositories))),
        beyond=() if root else tuple(sorted(set(roots) - {source})),
        lock=Lock(),
    )


def _belongs(path: Path, source: Path, checkout: Path | None) -> bool:
    """A folder above the source is taken whole only if it is the project's, not just anyone's."""
    if path not in source.parents:
        return path.drive.lower() == source.drive.lower()
    if path == Path.home() or path in Path.home().parents:
        return False
    return path.is_relative_to(checkout) if checkout else has_licence(path)


def _is_stray(folder: Path, names: set[str]) -> bool:
    """One that git tracks is the project's test data, whatever it looks like."""
    marks = _MARKS & names
    return bool(marks) and (bool(marks & {STAMP, JOURNAL}) or not is_tracked(folder / min(marks)))


class _Scan:
    def __init__(self, top: Path, roots: Iterable[Path], excluded: Collection[Path]) -> None:
        self._top = top
        self._roots = list(roots)
        self._excluded = set(map(str, excluded))
        self._entries: dict[str, Entry] = {}
        self._leads_to: dict[str, str] = {}
        self.checkouts: list[Path] = []

    def add_root(self, root: Path) -> None:
        name = root.relative_to(self._top)
        for parent in reversed(name.parents[:-1]):
            self._entries[parent.as_posix()] = Entry(stat.S_IFDIR)
        self._add(str(root), name.as_posix() if name.parts else "", root.stat(), ())

    def finish(self) -> dict[str, Entry]:
        """Without the links to what was left out, such as the latest run folder."""
        for name, target in self._leads_to.items():
            if target != "." and target not in self._entries and (self._top / target).exists():
                del self._entries[name]
        return self._entries

    def _add(self, path: str, name: str, status: os.stat_result, within: tuple[int, ...]) -> None:
        if stat.S_ISREG(status.st_mode):
            if os.access(path, os.R_OK):
                self._entries[name] = Entry.of(status)
        elif written := link_target(path, status):
            self._add_link(Path(path), Path(written), name, within)
        elif stat.S_ISDIR(status.st_mode) and status.st_ino not in within:
            children = sorted(self._children(path), key=lambda child: child.name)
            names = {child.name for child in children}
            is_ours = not within or "CMakeLists.txt" in names
            if not is_ours and (path in self._excluded or _is_stray(Path(path), names)):
                return
            if name:
                self._entries[name] = Entry.of(status)
            self.checkouts += [Path(path)] if ".git" in names else []
            unwanted = _NEVER | _LEFT_BY_CMAKE if is_ours and "CMakeCache.txt" in names else _NEVER
            for child in children:
                if child.name not in unwanted:
                    with suppress(OSError):  # It has gone since it was listed.
                        inner = f"{name}/{child.name}" if name else child.name
                        own = status_of(child)
                        self._add(child.path, inner, own, (*within, status.st_ino))

    @staticmethod
    def _children(path: str) -> Iterator[os.DirEntry[str]]:
        with suppress(PermissionError), os.scandir(path) as children:
            yield from children

    def _add_link(self, path: Path, written: Path, name: str, within: tuple[int, ...]) -> None:
        """No link of a view may lead back to the user's own files."""
        real = Path(os.path.realpath(path))
        if any(real.is_relative_to(root) or real in root.parents for root in self._roots):
            if sys.platform == "win32":
                # A link needs a privilege there, so the view has a copy of what it leads to.
                if real not in path.parents and str(real) not in self._excluded:
                    self._add(str(real), name, real.stat(), within)
            elif real.is_relative_to(self._top):
                self._entries[name] = Entry(stat.S_IFLNK, link=os.path.relpath(real, path.parent))
                self._leads_to[name] = str(real.relative_to(self._top))
        elif written.is_absolute() and real.is_dir() and not real.is_relative_to(self._top):
            self._entries[name] = Entry(stat.S_IFLNK, link=str(real))  # A data set, or an SDK.
        elif real.exists():
            self._add(str(path), name, real.stat(), within)
