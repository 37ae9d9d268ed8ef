"""Lists the files that go into each cell's source copy, once for all the cells of a run."""

import marshal
import os
import stat
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from harness.cache import layout
from harness.cache.file_digests import digests_under
from harness.cache.small_files import read_cached, write_cached
from harness.cmake.analysis.scan import CMakeProjectScan
from harness.cmake.workspace import generated_dirs, permissions, upward_includes
from harness.cmake.workspace.git_copy import GitRepository, checkout_top, git_tracked_under
from harness.cmake.workspace.git_ignored import git_ignored_under
from harness.cmake.workspace.outside_paths import paths_to_copy
from harness.launcher.identity import digest_of_bytes
from harness.system.files import cache_dir, digest, link_target, status_of, user_id

SETTLED_NANOSECONDS = 50 * 10**6
"""A file's times come from a clock that ticks. A second change this soon may not alter them."""
_LEFT_BY_CMAKE = {"CMakeCache.txt", "CMakeFiles"}


class FileStatus(NamedTuple):
    """The mode, size, times and link target of a file, which show whether it has changed."""

    mode: int
    size: int = 0
    modified: int = 0
    changed: int = 0
    link: str = ""

    @classmethod
    def of(cls, status: os.stat_result, link: str = "") -> "FileStatus":
        """Return the entry for a file's status. Only a regular file keeps its size and times."""
        if link:
            return cls(stat.S_IFLNK, link=link)
        if not stat.S_ISREG(status.st_mode):
            return cls(status.st_mode)
        return cls(status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_dir(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_precise(self) -> bool:
        """Say whether the times have fractions of a second. If not, a change may go unseen."""
        return not self.is_file or bool(self.changed % 10**9)


@dataclass(frozen=True, kw_only=True)
class SourceSnapshot:
    """The listing of a project's source files at the start of a run."""

    top: Path
    """The top of a source copy stands for this directory."""
    source: Path
    entries: dict[str, FileStatus]
    """These are keyed by path from the top, with each directory before its contents."""
    repositories: tuple[GitRepository, ...] = ()
    beyond: tuple[Path, ...] = ()
    """Inference added these paths from outside the source directory."""
    lock: Lock = field(default_factory=Lock)
    mode: int
    """This is the mode of the top directory."""
    taken_from: dict[str, Path] = field(default_factory=dict)
    """These are the real paths of the entries behind a link, or beside the source directory."""
    listing_id: str = ""
    """If this is set, any snapshot with the same one has the same files, with the same contents."""
    _digests: dict[str, str] = field(default_factory=dict, init=False)

    @cached_property
    def is_private(self) -> bool:
        """Say whether there is anything among the sources that not every user can read."""
        modes = {self.mode, *(entry.mode for entry in self.entries.values())}
        modes |= {each.mode for each in self.repositories}
        is_readable = all(map(permissions.is_world_readable, modes))
        return not (is_readable and permissions.is_world_reachable(self.top))

    @cached_property
    def ignored(self) -> tuple[str, ...]:
        """Return the ignored entries, without the contents of directories, or raise HostError."""
        checkouts = (each.checkout for each in self.repositories)
        names = git_ignored_under(self.top, self.source, checkouts, self.taken_from)
        return tuple(sorted(name for name in names if name in self.entries))

    @cached_property
    def contents(self) -> dict[str, str]:
        """Return the digest of each file."""
        files = (name for name, entry in self.entries.items() if entry.is_file)
        return digests_under(self.top, files, memo_name=str(self.source))

    @cached_property
    def linked_dirs(self) -> list[Path]:
        """Return the outside directories, such as data sets, that are linked to and not copied."""
        links = (Path(entry.link) for entry in self.entries.values() if entry.link)
        return [link for link in links if os.path.isabs(link)]  # noqa: PTH117

    @cached_property
    def names_digest(self) -> str:
        """Return a digest of the entries' names."""
        return self.cached_digest("names", lambda: digest([*self.entries]))

    def cached_digest(self, label: str, compute: Callable[[], str]) -> str:
        """Return a digest that depends on the entries alone. Compute it only if they changed."""
        if label not in self._digests:
            memo = layout.probe(["listing", self.source, label])
            listing_id, _, value = (read_cached(memo) or b"").decode().partition(" ")
            if not self.listing_id or listing_id != self.listing_id:
                value = compute()
                if self.listing_id:
                    write_cached(memo, f"{self.listing_id} {value}".encode())
            self._digests[label] = value
        return self._digests[label]

    def digest(self, ignored: Collection[str] = ()) -> str:
        """Return a digest of the names, contents and kinds of the files, without their times."""
        present = {name for name in ignored if name in self.entries}
        return self._digest(present) if present else self.cached_digest("all", self._digest)

    def _digest(self, ignored: Collection[str] = ()) -> str:
        rows = []
        for name, entry in self.entries.items():
            if name not in ignored:
                kind = stat.S_IFMT(entry.mode)
                executable = entry.mode & stat.S_IXUSR if entry.is_file else 0
                rows.append((name, kind, executable, entry.link, self.contents.get(name)))
        return digest(rows)


def take_source_snapshot(
    scan: CMakeProjectScan, root: Path | None, excluded: Collection[Path]
) -> SourceSnapshot:
    """List `root`, or else the source directory and what its CMake files name outside it.

    `excluded` are work directories. Only what the harness has made in them is left out.
    """
    source = scan.source
    checkout = checkout_top(source)
    named = [root] if root else paths_to_copy(scan, checkout)
    roots = [p for p in {source, *named} if not any(r in p.parents for r in {source, *named})]
    # An include path of `..` relies at least on the name of the source directory.
    above = [] if root else [path for path in scan.outside if path in source.parents]
    top = Path(os.path.commonpath([*roots, *above, checkout or source]))
    began = time.time_ns()
    walker = _SourceWalker(top, roots, {*excluded, cache_dir()}, scan.dir_names)
    for each in sorted(roots):
        walker.add_root(each)
        if not source.is_relative_to(each):
            walker.taken_from[each.relative_to(top).as_posix()] = each.resolve()
    repositories = dict.fromkeys(filter(None, [checkout, *walker.checkouts]))
    entries = walker.finish()
    return SourceSnapshot(
        top=top,
        source=source,
        entries=entries,
        repositories=tuple(filter(None, map(GitRepository.at, repositories))),
        beyond=() if root else tuple(sorted(set(roots) - {source})),
        mode=top.stat().st_mode,
        taken_from=walker.taken_from,
        listing_id=_listing_id(entries, walker.inodes, began),
    )


def _listing_id(entries: dict[str, FileStatus], inodes: list[int], began: int) -> str:
    """Return a digest of a listing, or "" if a file could change and leave the listing the same."""
    ctimes = {entry.changed for entry in entries.values()} - {0}
    is_settled = max(ctimes, default=0) < began - SETTLED_NANOSECONDS
    if sys.platform == "win32" or not (is_settled and all(each % 10**9 for each in ctimes)):
        return ""
    return digest_of_bytes(marshal.dumps([[*entries], [*chain(*entries.values())], inodes], 2))


def _children(directory: str) -> dict[str, os.DirEntry[str]]:
    """Return a directory's entries by name, in the order of their names."""
    with suppress(PermissionError), os.scandir(directory) as children:
        return dict(sorted([(child.name, child) for child in children]))
    return {}


class _SourceWalker:
    """A walk over the sources that lists what a source copy has to hold.

    `named` has the directory names that appear in the paths of the project's CMake files.
    """

    def __init__(
        self, top: Path, roots: Iterable[Path], excluded: Collection[Path], named: Collection[str]
    ) -> None:
        self._top, self._roots, self._named = top, list(roots), named
        self._excluded = set(map(str, excluded))
        self._entries: dict[str, FileStatus] = {}
        self._leads_to: dict[str, str] = {}
        self._tracked: set[Path] | None = None
        """Inside a directory that is left out, these are git's tracked files and their parents."""
        self._emptied: set[str] = set()
        """These directories have had something left out."""
        self._user = user_id()
        self.inodes: list[int] = []
        self.checkouts: list[Path] = []
        self.taken_from: dict[str, Path] = {}

    def add_root(self, root: Path) -> None:
        """Add a directory or a file, and the directories that lead to it from the top."""
        name = root.relative_to(self._top)
        for parent in reversed(name.parents[:-1]):
            self._entries[parent.as_posix()] = FileStatus.of((self._top / parent).stat())
        self._add(str(root), name.as_posix() if name.parts else "", root.stat(), ())

    def finish(self) -> dict[str, FileStatus]:
        """Return the entries, without those that only lead to what was left out."""
        self._drop_emptied_dirs()
        for name, target in self._leads_to.items():
            if target != "." and target not in self._entries and (self._top / target).exists():
                self._leave_out(name)
                # The link's target was left out. A link that git tracks gets a copy of its target.
                # The harness's own link to the latest run is never tracked.
                if (link := self._top / name) in git_tracked_under(link.parent, link.name):
                    self._add_copy(self._top / target, name, ())
        self._drop_emptied_dirs()
        return self._entries

    def _drop_emptied_dirs(self) -> None:
        """Leave out emptied directories, or a new reports/ would count as a changed source."""
        if not any(name in self._entries for name in self._emptied):
            return
        counts = Counter(name.rpartition("/")[0] for name in self._entries)
        for name in reversed([*self._entries]):
            if name in self._emptied and not counts[name]:
                self._leave_out(name)
                counts[name.rpartition("/")[0]] -= 1

    def _leave_out(self, name: str) -> None:
        self._entries.pop(name, None)
        self._emptied.add(name.rpartition("/")[0])

    def _add(self, path: str, name: str, status: os.stat_result, within: tuple[int, ...]) -> None:
        if stat.S_ISREG(status.st_mode):
            is_own = status.st_uid == self._user and status.st_mode & stat.S_IRUSR
            if is_own or os.access(path, os.R_OK):
                self._entries[name] = FileStatus.of(status)
                self.inodes.append(status.st_ino)
        elif written := link_target(path, status):
            self._add_link(Path(path), Path(written), name, within)
        elif stat.S_ISDIR(status.st_mode) and status.st_ino not in within:
            self._add_dir(path, name, status, within)

    def _add_copy(self, path: Path, name: str, within: tuple[int, ...]) -> None:
        """Add what a link leads to, in the link's place."""
        self.taken_from[name] = path.resolve()
        self._add(str(path), name, path.stat(), within)

    def _add_dir(
        self, path: str, name: str, status: os.stat_result, within: tuple[int, ...]
    ) -> None:
        children = _children(path)
        if name:
            self._entries[name] = FileStatus.of(status)
        prefix, inside = name and f"{name}/", (*within, status.st_ino)
        is_plain = self._tracked is None and path not in self._excluded
        if is_plain and ".git" not in children and generated_dirs.SIGNS.isdisjoint(children):
            self._add_children(children.values(), prefix, inside)
            return
        directory, names = Path(path), set(children)
        self.checkouts += [directory] if ".git" in names else []
        unwanted = self._unwanted(directory, names, is_root=not within)
        if unwanted - generated_dirs.NEVER_COPIED or str(directory) in self._excluded:
            self._emptied.add(name)
        # If all of the directory is unwanted, one question to git serves all its children.
        tracked = git_tracked_under(directory, ".") if unwanted == names else None
        outer = self._tracked
        for child in (child for child in children.values() if child.name != ".git"):
            if outer is None and child.name in unwanted:
                self._tracked = (
                    git_tracked_under(directory, child.name) if tracked is None else tracked
                )
            if self._tracked is None or directory / child.name in self._tracked:
                self._add_children([child], prefix, inside)
            self._tracked = outer

    def _add_children(
        self, children: Iterable[os.DirEntry[str]], prefix: str, within: tuple[int, ...]
    ) -> None:
        for child in children:
            try:
                self._add(child.path, prefix + child.name, status_of(child), within)
            except OSError:
                continue  # It has gone since it was listed.

    def _unwanted(self, directory: Path, names: set[str], *, is_root: bool) -> set[str]:
        """Return the names in the directory of which only the files that git tracks are copied."""
        always = names & generated_dirs.NEVER_COPIED
        if self._tracked is not None:
            return set()
        if str(directory) in self._excluded:
            ours = (layout.TRIAGE_WORK, layout.SHARED_PREFIX)
            always |= {name for name in names if name.startswith(ours)}
        # CMake may have been run by mistake in a directory that the project takes files from.
        is_misused = "CMakeCache.txt" in names and directory.name in self._named
        if is_root or "CMakeLists.txt" in names or is_misused:
            is_build_tree = generated_dirs.is_build_tree(directory, names)
            return always | (names & _LEFT_BY_CMAKE) if is_build_tree else always
        if directory == cache_dir():
            return names
        proof = generated_dirs.proof_of_being_generated(directory, names)
        # If git tracks the proof, the directory is the project's test data, whatever it looks like.
        is_generated = proof and directory / proof not in git_tracked_under(directory, proof)
        return names if is_generated else always

    def _add_link(self, path: Path, written: Path, name: str, within: tuple[int, ...]) -> None:
        """Add a symbolic link, but never one that leads back to the user's own files."""
        real = Path(os.path.realpath(path))
        if any(real.is_relative_to(root) or real in root.parents for root in self._roots):
            if sys.platform == "win32":
                # A link needs a privilege there, so its target is copied instead.
                if real not in path.parents and str(real) not in self._excluded:
                    self._add_copy(real, name, within)
            elif real.is_relative_to(self._top):
                # A link to another link is kept as such, if that link is among the sources too.
                step = Path(os.path.normpath(path.parent / written))
                is_direct = path.parent.resolve() == path.parent and step.resolve() == real
                stays = is_direct and any(step.is_relative_to(root) for root in self._roots)
                target = os.path.relpath(step if stays else real, path.parent)
                self._entries[name] = FileStatus(stat.S_IFLNK, link=target)
                self._leads_to[name] = str(real.relative_to(self._top))
        elif real.is_dir() and (
            (written.is_absolute() and not real.is_relative_to(self._top))
            or upward_includes.includes_from_above(real)
        ):
            self._entries[name] = FileStatus(stat.S_IFLNK, link=str(real))  # It is data or an SDK.
        elif real.exists():
            self._add_copy(path, name, within)
        elif not real.is_relative_to(self._top):
            self._entries[name] = FileStatus(stat.S_IFLNK, link=str(real))  # It leads nowhere yet.
