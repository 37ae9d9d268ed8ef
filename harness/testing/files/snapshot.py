"""Restores a cell's files to how they were before its tests, for an experiment."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from harness.system.files import remove_tree
from harness.system.tempdirs import scratch_dir

CLOCK_SECONDS = 0.02
"""The modification time of a file may lag behind the clock by this much."""
# Tools write these, and no test reads them. Coverage counts are among them.
_NOT_WATCHED = ("CMakeFiles", ".git", "__pycache__", ".cmake", ".harness-pytest", ".harness-tests")
_CODE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".cuh", ".py", ".md")
_PRODUCTS = (".o", ".obj", ".a", ".lib", ".so", ".dll", ".exe", ".pdb", ".ninja", ".cmake")
_LARGEST_COPY = 2**20
_ALL_COPIES = 16 * 2**20


class FileState(NamedTuple):
    """The metadata by which a change to a file is noticed."""

    mode: int
    size: int
    modified: int


DirectoryLister = Callable[[str, os.stat_result], Iterable[tuple[str, bool]]]
"""Given a directory and its status, this lists its names, and says which are directories."""


def list_directory(path: str, _: os.stat_result) -> list[tuple[str, bool]]:
    """Return every name in a directory, and whether it is that of a directory."""
    with os.scandir(path) as entries:
        return [(each.name, each.is_dir(follow_symlinks=False)) for each in entries]


def walk_files(
    path: str, is_directory: bool, *, watched: bool = True, lister: DirectoryLister = list_directory
) -> Iterator[tuple[str, FileState]]:
    """Yield a path and all that is under it, each directory before its contents.

    With `watched`, leave out the files of tools, and whatever cannot be read.
    """
    with suppress(OSError) if watched else nullcontext():
        status = os.lstat(path)
        size = 0 if is_directory else status.st_size
        yield path, FileState(status.st_mode, size, status.st_mtime_ns)
        for name, is_subdirectory in lister(path, status) if is_directory else ():
            if not (watched and (name in _NOT_WATCHED or name.endswith(".gcda"))):
                child = f"{path}{os.sep}{name}"
                yield from walk_files(child, is_subdirectory, watched=watched, lister=lister)


def times_since(roots: Sequence[Path], moment: float) -> list[float]:
    """Return when each file or directory was last written, if that was after the moment."""
    times = (state.modified / 1e9 for root in roots for _, state in walk_files(str(root), True))
    return [each for each in times if each > moment]


class FileSnapshot:
    """The files under some directories at one moment, with copies of the small data files.

    What is added later can always be taken back. A file that is changed needs its copy.
    """

    def __init__(self, roots: Sequence[Path], lister: DirectoryLister | None = None) -> None:
        """Watch these directories, the first of which is the build tree.

        `lister` leaves out the files that cells share. A change to those voids all of the results.
        """
        self.roots, self.lister = roots, lister or list_directory
        self._states: dict[str, FileState] = {}
        self._copies: dict[str, bytes] = {}
        self.is_exact = True
        """If true, the last restore brought everything back."""

    def take(self) -> None:
        """Remember the files as they are now."""
        self._states, self._copies, room = self._now(), {}, _ALL_COPIES
        for path, state in self._states.items():
            with suppress(OSError):
                if stat.S_ISLNK(state.mode):
                    self._copies[path] = os.fsencode(Path(path).readlink())
                elif self._is_data(path, state) and state.size <= min(_LARGEST_COPY, room):
                    self._copies[path] = Path(path).read_bytes()
                    room -= state.size

    def _is_data(self, path: str, state: FileState) -> bool:
        """Return whether a test might change the file, which holds data or generated code."""
        if not stat.S_ISREG(state.mode) or state.mode & stat.S_IXUSR or path.endswith(_PRODUCTS):
            return False
        is_generated = path.startswith(str(self.roots[0])) and "_deps" not in path
        return is_generated or not path.endswith(_CODE)

    def _now(self) -> dict[str, FileState]:
        walks = (walk_files(str(root), True, lister=self.lister) for root in self.roots)
        return {path: state for walk in walks for path, state in walk}

    @property
    def newest(self) -> float:
        """Return when the newest of the remembered files was written."""
        times = (state.modified / 1e9 for state in self._states.values())
        return min(max(times, default=0.0), time.time())

    def times_of_changes(self) -> list[float]:
        """Return when each file or directory that differs from the snapshot was last written."""
        now = self._now().items()
        return [state.modified / 1e9 for path, state in now if self._states.get(path) != state]

    def _in_the_way(self, now: dict[str, FileState]) -> list[str]:
        """Return the paths to remove: the topmost added ones, and changed files with a copy."""
        return [
            path
            for path, state in now.items()
            if (path in self._copies and state != self._states[path])
            or (path not in self._states and os.path.dirname(path) in self._states)  # noqa: PTH120
        ]

    def restore(self) -> None:
        """Remove what was added, and bring back what was changed or removed, if it has a copy."""
        now = self._now()
        for path in self._in_the_way(now):
            with suppress(OSError):
                remove_tree(Path(path))
                del now[path]
        for path in [path for path in self._states if path not in now]:
            with suppress(OSError):
                self._bring_back(path)
        self.is_exact = all(
            path in self._copies or stat.S_ISDIR(state.mode) or now.get(path) == state
            for path, state in self._states.items()
        )

    def _bring_back(self, path: str) -> None:
        state, place = self._states[path], Path(path)
        if stat.S_ISDIR(state.mode):
            place.mkdir(stat.S_IMODE(state.mode))
        elif stat.S_ISLNK(state.mode):
            place.symlink_to(os.fsdecode(self._copies[path]))
            self._states[path] = state._replace(modified=place.lstat().st_mtime_ns)
        elif path in self._copies:
            place.write_bytes(self._copies[path])
            place.chmod(stat.S_IMODE(state.mode))
            os.utime(path, ns=(state.modified, state.modified))

    @contextmanager
    def set_aside(self, parent: Path) -> Iterator[None]:
        """Move the tests' files out of the way of experiments, and put them back afterwards."""
        now = self._now()
        removed = [path for path in self._states if path not in now]
        moved: dict[str, Path] = {}
        with scratch_dir(parent) as aside:
            try:
                for number, path in enumerate(self._in_the_way(now)):
                    with suppress(OSError):
                        moved[path] = Path(shutil.move(path, aside / str(number)))
                yield
            finally:
                self.restore()
                for path in [*removed, *moved]:
                    with suppress(OSError):
                        remove_tree(Path(path))
                        if path in moved:
                            shutil.move(moved[path], path)
