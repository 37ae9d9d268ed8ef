"""Moves a packed cell to a new place: finds the paths in its files, and later rewrites them.

A path in a program cannot change its length. An optimiser also cuts it into pieces of 8 or 16
bytes, and puts those anywhere. So a moved cell gets paths that differ in their first 8 bytes only,
and it is enough to find the first piece.
"""

import mmap
import os
import re
import shutil
import stat
import string
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from random import SystemRandom
from typing import Any

import msgspec

from harness.archive.manifest import ArchivedBuild, path_in_archive
from harness.cache import extraction
from harness.cmake import build_tool_path, cmake_root_dir
from harness.pipeline import BuiltCell, decode_record, encode_record
from harness.system.files import link, remove_tree

PREFIX_BYTES = 8

_PIECE = 16
_PROGRAM_MAGIC = (b"\x7fELF", b"MZ")
_NAME_GOES_ON = re.compile(rb"[\w-]")
_MOVABS = re.compile(rb"[\x48\x49][\xb8-\xbf]")
_NEARBY = 1024

_TEMPORARY = "/tmp/"
_TRIES = 100


def find_embedded_paths(file: Path, roots: Sequence[bytes]) -> bool | tuple[int, ...]:
    """Return the offsets at which a program names a root, or whether a text file names any.

    Return False for other data, which is left alone.
    """
    if not file.stat().st_size:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:4].startswith(_PROGRAM_MAGIC) and data.find(b"\0") >= 0:
            long_enough = (root for root in roots if len(root) >= PREFIX_BYTES)
            return tuple(sorted({at for root in long_enough for at in _offsets_of(data, root)}))
        return any(data.find(root) >= 0 for root in roots) and data.find(b"\0") < 0


def _offsets_of(data: mmap.mmap, root: bytes) -> Iterator[int]:
    """Yield each offset at which a program holds the start of a root's path."""
    at = data.find(root[:PREFIX_BYTES])
    while at >= 0:
        text = data[at : at + len(root) + 256]
        if text.startswith(root):
            if not _NAME_GOES_ON.match(text, len(root)):
                yield at
        elif _is_vector(at, text, root) or _is_immediate(data, at, root):
            yield at
        at = data.find(root[:PREFIX_BYTES], at + PREFIX_BYTES)


def _is_vector(at: int, text: bytes, root: bytes) -> bool:
    """Return whether the text is the first 16 bytes of a root, stored as a vector constant.

    Any other constant may follow such a piece. If the text goes on to name something that exists,
    it is a different path.
    """
    if at % _PIECE or len(root) < _PIECE or not text.startswith(root[:_PIECE]):
        return False
    alike = len(os.path.commonprefix([text, root]))  # noqa: RUF071
    rest = re.split(rb"[/:\0]", text[alike:], maxsplit=1)[0]
    return not os.path.lexists(text[:alike] + rest) or (not rest and alike % _PIECE == 0)


def _is_immediate(data: mmap.mmap, at: int, root: bytes) -> bool:
    """Return whether x86-64 code loads a root's path in 8-byte immediates, starting here."""
    if not _MOVABS.fullmatch(data[at - 2 : at]):
        return False
    code = data[max(at - _NEARBY, 0) : at + _NEARBY]
    starts = range(PREFIX_BYTES, len(root) - PREFIX_BYTES + 1, PREFIX_BYTES)
    return all(root[start : start + PREFIX_BYTES] in code for start in starts)


class PathRewriter:
    """A function that replaces given paths in a text, also where they begin longer paths."""

    def __init__(self, places: Mapping[str, str]) -> None:
        self.places = {old: new for old, new in places.items() if old != new}
        # A short path, such as /src, is also the end of many other paths.
        each = (
            rf"(?<![\w./-]){re.escape(old)}" if len(old) < 2 * PREFIX_BYTES else re.escape(old)
            for old in sorted(self.places, key=len, reverse=True)
        )
        self._pattern = re.compile(rf"(?:{'|'.join(each) or '(?!)'})(?![\w-])")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self.places[found[0]], text)

    def rewrite_all(self, value: Any) -> Any:
        """Rewrite the paths in every string of a JSON value."""
        if isinstance(value, dict):
            return {key: self.rewrite_all(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.rewrite_all(each) for each in value]
        return self(value) if isinstance(value, str) else value


class TempPathRestorer(list[Callable[[str], str]]):
    """A growing list of functions that map temporary paths back to source paths, for messages."""

    def __call__(self, text: str) -> str:
        for restore in self if re.search(r"[/\\]", text) else ():
            text = restore(text)
        return text


class CellRelocator:
    """The mover of one extracted cell, which rewrites the paths in its files for this host."""

    def __init__(
        self, build: ArchivedBuild, directory: Path, held: ExitStack, cmake: Path | None = None
    ) -> None:
        """Choose new places for a cell that is extracted in `directory`. They last with `held`.

        `cmake` is this host's copy of the cell's own CMake, if the cell has one.
        """
        self._build, self._directory = build, directory
        # On macOS, a changed program loses its signature.
        roots = build.roots if sys.platform == "linux" else ()
        self._prefixes = dict(_new_prefixes([os.fsencode(root) for root in roots], held))
        places = {Path(root).as_posix(): self._place_of(root).as_posix() for root in build.roots}
        local = {old: _find_program(Path(old), cmake) for old in build.host_programs}
        self.missing_programs = [old for old, new in local.items() if not new]
        """The tests name these programs, which this host does not have."""
        self.has_stale_paths = bool(build.offsets) and not all(map(self._patched_path, build.roots))
        """If true, programs still name a directory of the machine that built them."""
        self.to_old_paths = PathRewriter({new: old for old, new in places.items()})
        places |= {Path(old).as_posix(): new.as_posix() for old, new in local.items() if new}
        if cmake and (packed := build.built_cell.tree.cmake):
            places[packed.parents[1].as_posix()] = cmake.parents[1].as_posix()
        self._rewrite = PathRewriter({**places, build.cmake_root: cmake_root_dir().as_posix()})

    def relocate(self) -> BuiltCell:
        """Rewrite and move the cell's files. Return the built cell with its new paths."""
        build = self._build
        for name, offsets in build.offsets.items():
            self._patch(self._extracted(name), offsets)
        for file in map(self._extracted, build.text_files):
            with _keeping_time_and_mode(file):
                file.write_bytes(os.fsencode(self._rewrite(os.fsdecode(file.read_bytes()))))
        for name, target in build.links.items():
            link(self._extracted(name), self._rewrite(target))
        for root in build.roots:
            if alias := self._patched_path(root):
                _move(self._extracted(root), alias)
        fields = msgspec.to_builtins(build.built_cell, enc_hook=Path.as_posix)
        return decode_record(encode_record(self._rewrite.rewrite_all(fields)), BuiltCell)

    def _extracted(self, name: str) -> Path:
        return extraction.member_path(self._directory, path_in_archive(Path(name)))

    def _patched_path(self, root: str) -> Path | None:
        """Return a root's new path, which differs in its first 8 bytes only, if it has one."""
        written = os.fsencode(root)
        prefix = self._prefixes.get(written[:PREFIX_BYTES])
        return Path(os.fsdecode(prefix + written[PREFIX_BYTES:])) if prefix else None

    def _place_of(self, root: str) -> Path:
        return self._patched_path(root) or self._directory / path_in_archive(Path(root))

    def _patch(self, file: Path, offsets: Sequence[int]) -> None:
        with _keeping_time_and_mode(file), file.open("r+b") as opened:
            for offset in offsets:
                opened.seek(offset)
                if prefix := self._prefixes.get(opened.read(PREFIX_BYTES)):
                    opened.seek(offset)
                    opened.write(prefix)


def _new_prefixes(roots: Sequence[bytes], held: ExitStack) -> Iterator[tuple[bytes, bytes]]:
    """Yield each root's first 8 bytes, with new ones that lead to private directories in /tmp."""
    for prefix in {root[:PREFIX_BYTES] for root in roots if len(root) >= PREFIX_BYTES}:
        rests = {r[PREFIX_BYTES:].partition(b"/")[0] for r in roots if r.startswith(prefix)}
        for _ in range(_TRIES):
            letters = SystemRandom().choices(string.ascii_letters, k=PREFIX_BYTES - len(_TEMPORARY))
            new = os.fsencode(_TEMPORARY + "".join(letters))
            if _make_all((Path(os.fsdecode(new + rest)) for rest in rests), held):
                yield prefix, new
                break


def _make_all(directories: Iterable[Path], held: ExitStack) -> bool:
    """Create all of the directories or none, and return whether that succeeded."""
    with suppress(OSError), ExitStack() as made:
        for directory in directories:
            directory.mkdir(0o700)
            made.callback(remove_tree, directory)
        held.push(made.pop_all())
        return True
    return False


def _move(old: Path, new: Path) -> None:
    new.parent.mkdir(parents=True, exist_ok=True)
    if new.is_dir():
        new.rmdir()
    try:
        old.rename(new)
    except OSError:
        new.symlink_to(old)  # /tmp is another file system, and may be a small one.


def _find_program(old: Path, cmake: Path | None) -> Path | None:
    """Return this host's counterpart of a program on the machine that packed the cell."""
    if old.stem in ("cmake", "ctest"):
        return cmake.with_name(old.name) if cmake else build_tool_path(old.stem)
    if old.is_file():
        return old
    found = shutil.which(old.name) or (sys.executable if old.name.startswith("python") else None)
    return Path(found) if found else None


@contextmanager
def _keeping_time_and_mode(file: Path) -> Iterator[None]:
    """Let a file be changed even if it is read-only, and then restore its time and mode."""
    status = file.stat()
    file.chmod(status.st_mode | stat.S_IWUSR)
    yield
    file.chmod(status.st_mode)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
