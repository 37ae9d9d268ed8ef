"""Settles an unpacked cell in a new place, and has its files name that place."""

import os
import re
import secrets
import shutil
import stat
import string
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from harness.archive.embedded_paths import PREFIX_BYTES
from harness.archive.manifest import ArchivedBuild, path_in_archive
from harness.cache import extraction
from harness.cmake import build_tool_path, cmake_root_dir
from harness.pipeline import BuiltCell, decode_record, encode_record
from harness.system.files import link, remove_tree

_TEMPORARY = "/tmp/"
_TRIES = 100


class PathRewriter:
    """Replaces whole paths, and the beginnings of longer ones."""

    def __init__(self, places: Mapping[str, str]) -> None:
        self.places = {old: new for old, new in places.items() if old != new}
        # A short one, such as /src, is also the end of many others.
        each = (
            rf"(?<![\w./-]){re.escape(old)}" if len(old) < 2 * PREFIX_BYTES else re.escape(old)
            for old in sorted(self.places, key=len, reverse=True)
        )
        self._pattern = re.compile(rf"(?:{'|'.join(each) or '(?!)'})(?![\w-])")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda found: self.places[found[0]], text)

    def throughout(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.throughout(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.throughout(each) for each in value]
        return self(value) if isinstance(value, str) else value


class CellRelocator:
    def __init__(self, cargo: ArchivedBuild, directory: Path, held: ExitStack) -> None:
        """`directory` is the cell's in the unpacked archive. The new place lasts as `held` does."""
        self._cargo, self._directory = cargo, directory
        # On macOS a changed program loses its signature.
        roots = cargo.roots if sys.platform == "linux" else ()
        self._heads = dict(_new_heads([os.fsencode(root) for root in roots], held))
        places = {Path(root).as_posix(): self._place_of(root).as_posix() for root in cargo.roots}
        stand_ins = {old: _stand_in(Path(old)) for old in cargo.programs}
        self.absent = [old for old, new in stand_ins.items() if not new]
        """The programs that this host lacks."""
        self.unmoved = bool(cargo.offsets) and any(not self._alias(root) for root in cargo.roots)
        """Whether programs still name a directory of the machine that built them."""
        self.back = PathRewriter({new: old for old, new in places.items()})
        places |= {Path(old).as_posix(): new.as_posix() for old, new in stand_ins.items() if new}
        self._forth = PathRewriter({**places, cargo.cmake: cmake_root_dir().as_posix()})

    def settle(self) -> BuiltCell:
        cargo = self._cargo
        for name, offsets in cargo.offsets.items():
            self._patch(self._stored(name), offsets)
        for file in map(self._stored, cargo.texts):
            with _same_time(file):
                file.write_bytes(os.fsencode(self._forth(os.fsdecode(file.read_bytes()))))
        for name, target in cargo.links.items():
            link(self._stored(name), self._forth(target))
        for root in cargo.roots:
            if alias := self._alias(root):
                _move(self._stored(root), alias)
        fields = self._forth.throughout(
            msgspec.to_builtins(cargo.built_cell, enc_hook=Path.as_posix)
        )
        return decode_record(encode_record(fields), BuiltCell)

    def _stored(self, name: str) -> Path:
        return extraction.member_path(self._directory, path_in_archive(Path(name)))

    def _alias(self, root: str) -> Path | None:
        written = os.fsencode(root)
        head = self._heads.get(written[:PREFIX_BYTES])
        return Path(os.fsdecode(head + written[PREFIX_BYTES:])) if head else None

    def _place_of(self, root: str) -> Path:
        return self._alias(root) or self._directory / path_in_archive(Path(root))

    def _patch(self, file: Path, offsets: Sequence[int]) -> None:
        with _same_time(file), file.open("r+b") as opened:
            for offset in offsets:
                opened.seek(offset)
                if head := self._heads.get(opened.read(PREFIX_BYTES)):
                    opened.seek(offset)
                    opened.write(head)


def _new_heads(roots: Sequence[bytes], held: ExitStack) -> Iterator[tuple[bytes, bytes]]:
    """For each first 8 bytes, others that lead into new and private directories under /tmp."""
    for head in {root[:PREFIX_BYTES] for root in roots if len(root) >= PREFIX_BYTES}:
        rests = {root[PREFIX_BYTES:].partition(b"/")[0] for root in roots if root.startswith(head)}
        for _ in range(_TRIES):
            letters = (
                secrets.choice(string.ascii_letters) for _ in range(PREFIX_BYTES - len(_TEMPORARY))
            )
            new = os.fsencode(_TEMPORARY + "".join(letters))
            if _make_all((Path(os.fsdecode(new + rest)) for rest in rests), held):
                yield head, new
                break


def _make_all(directories: Iterable[Path], held: ExitStack) -> bool:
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


def _stand_in(old: Path) -> Path | None:
    if old.stem in ("cmake", "ctest"):
        return build_tool_path(old.stem)
    if old.is_file():
        return old
    found = shutil.which(old.name) or (sys.executable if old.name.startswith("python") else None)
    return Path(found) if found else None


@contextmanager
def _same_time(file: Path) -> Iterator[None]:
    """Let a file be changed, though it be read-only, and give it its time and mode back."""
    status = file.stat()
    file.chmod(status.st_mode | stat.S_IWUSR)
    yield
    file.chmod(status.st_mode)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
