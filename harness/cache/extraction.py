"""Unpacks tar and zip files safely: only inside their directory, and only up to fixed limits.

Nothing is written through a link. That is simple to check, while finding out where links lead is
not: `realpath` gives up silently on a long enough chain. Python's own filters rely on it, and came
only with 3.11.4.
"""

import errno
import io
import os
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path, PurePath
from threading import Event
from typing import IO, Any

from harness.model.errors import RunStopped
from harness.system.files import clone

MOST_BYTES = 500 * 10**9
MOST_MEMBERS = 5_000_000
MOST_DEPTH = 200

_CHUNK = 2**20
_LONGEST_HEADER = 2**20
_LONGEST_LINK = 4096
_DECOMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ": "lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd",
}
_CONTENT_ERRNOS = (None, errno.EINVAL, errno.EISDIR, errno.ENAMETOOLONG)


class BadArchive(ValueError):
    """An archive is damaged or unsafe. The message says what is wrong with it."""


class ArchiveTooLarge(BadArchive):
    """An archive exceeds a limit on size, members or depth, though it may be valid."""


def member_path(directory: Path, name: PurePath) -> Path:
    """Return a member's path in an unpacked directory. Raise BadArchive if a link is on the way."""
    path = directory
    for part in _parts(str(name)):
        if (path := path / part).is_symlink():
            raise _leads_out(name)
    return path


class ArchiveExtractor:
    """Writes an archive's members into one directory, without their owners or special bits."""

    def __init__(self, directory: Path, stop: Event) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._stop = directory, stop
        self._directories: set[tuple[str, ...]] = {()}
        self._members = self._bytes = 0

    def add_dir(self, name: str) -> None:
        """Create a directory member."""
        self._count(members=1)
        self._make_dirs(_parts(name), name)

    def add_file(self, name: str, content: IO[bytes], size: int, mode: int) -> Path:
        """Write a regular file, and return its path."""
        self._count(size=size)
        with (path := self._prepare_path(name)).open("xb") as file:
            while chunk := content.read(_CHUNK):
                self._count()
                file.write(chunk)
        path.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
        return path

    def add_link(self, name: str, target: str) -> None:
        """Create a symbolic link. Raise BadArchive if it points outside the archive."""
        # With `..` only at its start, no other link can change how far up it goes.
        relative = PurePath(os.path.normpath(target))
        if relative.anchor or relative.parts.count("..") >= len(_parts(name)):
            raise _leads_out(name)
        path = self._prepare_path(name)
        try:
            path.symlink_to(relative)
        except OSError:
            if not (path.parent / relative).is_file():
                raise
            clone(path.parent / relative, path)  # On Windows, a symbolic link needs a privilege.

    def add_hard_link(self, name: str, first: str, *, linked: bool) -> Path:
        """Hard-link or copy the earlier member `first` to `name`, and return the new path."""
        if not (original := member_path(self._directory, PurePath(first))).is_file():
            raise BadArchive(
                f"{name} is a hard link to {first}, which is not a file in the archive"
            )
        if (path := self._directory.joinpath(*_parts(name))) == original:
            return path
        self._prepare_path(name)
        if linked:
            with suppress(OSError):
                path.hardlink_to(original)
                return path
        self._count(size=(status := original.stat()).st_size)
        clone(original, path)
        path.chmod(status.st_mode)
        return path

    def add_member(
        self, archive: tarfile.TarFile, member: tarfile.TarInfo, *, linked: bool = True
    ) -> Path | None:
        """Write a tar member, and return its path if it is a file. Skip devices and pipes."""
        if member.isfile() and (content := archive.extractfile(member)):
            return self.add_file(member.name, content, member.size, member.mode)
        if member.islnk():
            return self.add_hard_link(member.name, member.linkname, linked=linked)
        if member.issym():
            self.add_link(member.name, member.linkname)
        elif member.isdir():
            self.add_dir(member.name)
        else:
            self._count(members=1, size=member.size)
        return None

    def _prepare_path(self, name: str) -> Path:
        """Return a member's path, with its parents made and any earlier member there removed."""
        self._count(members=1)
        if not (parts := _parts(name)):
            raise BadArchive("a member has no name")
        self._make_dirs(parts[:-1], name)
        (path := self._directory.joinpath(*parts)).unlink(missing_ok=True)
        return path

    def _make_dirs(self, parts: tuple[str, ...], name: str) -> None:
        if parts in self._directories:
            return
        self._make_dirs(parts[:-1], name)
        with suppress(FileExistsError):
            (path := self._directory.joinpath(*parts)).mkdir()
        if not stat.S_ISDIR(path.lstat().st_mode):
            raise BadArchive(f"the path of {name} goes through a link or a file")
        self._directories.add(parts)

    def _count(self, *, members: int = 0, size: int = 0) -> None:
        """Add to the totals, and raise if one exceeds its limit or the run is stopping."""
        if self._stop.is_set():
            raise RunStopped
        self._members += members
        self._bytes += max(size, 0)
        if max(self._members, len(self._directories)) > MOST_MEMBERS:
            raise ArchiveTooLarge(f"it has more than {MOST_MEMBERS:,} members")
        if self._bytes > MOST_BYTES:
            raise ArchiveTooLarge(f"it unpacks to more than {MOST_BYTES // 10**9} GB")


def _parts(name: str) -> tuple[str, ...]:
    path = PurePath(name)
    # On Windows, a drive in any part begins the path anew.
    if ".." in path.parts or any(PurePath(part).anchor for part in path.parts):
        raise _leads_out(name)
    if len(path.parts) > MOST_DEPTH:
        raise ArchiveTooLarge(f"its directories nest more than {MOST_DEPTH} deep")
    return path.parts


def _leads_out(name: object) -> BadArchive:
    return BadArchive(f"{str(name)[:200]} leads out of the archive")


def unpack(file: Path, directory: Path, stop: Event) -> None:
    """Unpack a tar or zip file into the directory. Raise BadArchive if it is damaged or unsafe."""
    destination = ArchiveExtractor(directory, stop)
    with as_archive_errors():
        if _first_bytes(file).startswith(b"PK") and zipfile.is_zipfile(file):
            _unzip(file, destination)
        else:
            for archive, member in tar_members(file):
                destination.add_member(archive, member)


def _unzip(file: Path, destination: ArchiveExtractor) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            name, mode = member.filename, member.external_attr >> 16
            if member.is_dir():
                destination.add_dir(name)
                continue
            with archive.open(member) as content:
                if stat.S_ISLNK(mode):
                    destination.add_link(name, os.fsdecode(content.read(_LONGEST_LINK)))
                else:
                    destination.add_file(name, content, member.file_size, mode)


def tar_members(file: Path) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Yield a tar file's members in one pass. Iterate inside `as_archive_errors`."""
    with _decompressed(file) as plain:
        bounded = _BoundedReader(plain)
        with tarfile.open(fileobj=bounded, mode="r|") as archive:
            while member := archive.next():
                vars(archive)["members"].clear()  # tarfile would keep them all in memory.
                bounded.end = archive.offset + _LONGEST_HEADER
                yield archive, member
        # tarfile takes a damaged header for the end. The checksum is last, after some padding.
        if len(plain.read(_CHUNK)) == _CHUNK:
            raise BadArchive("it has more data after its last valid member")


class _BoundedReader(io.RawIOBase):
    """A stream that refuses to read past `end`, since tarfile loads a header of any length."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._position = 0
        self.end = _LONGEST_HEADER

    def read(self, size: int = -1) -> bytes:
        self._position += size
        if self._position > self.end:
            raise ArchiveTooLarge("a member's header is longer than 1 MB")
        return self._stream.read(size)


def _first_bytes(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(8)


def _decompressed(file: Path) -> Any:
    """Open the file through the decompressor that its first bytes call for.

    tarfile's own streams unpack whole blocks at once, and a block may be gigabytes.
    """
    start = _first_bytes(file)
    for magic, module in _DECOMPRESSORS.items():
        if start.startswith(magic):
            try:
                return import_module(module).open(file)
            except ImportError:
                raise BadArchive(
                    f"it needs the module {module}, which this Python does not have"
                ) from None
    return file.open("rb")


@contextmanager
def as_archive_errors() -> Iterator[None]:
    """Convert the many errors that an archive's content can cause into BadArchive."""
    try:
        yield
    except (BadArchive, RunStopped):
        raise
    except RecursionError:
        raise ArchiveTooLarge("its contents nest too deeply") from None
    except OSError as error:
        if error.errno not in _CONTENT_ERRNOS:
            raise
        raise BadArchive(error.strerror or error) from None
    except Exception as error:  # Each decompressor has its own error classes.
        raise BadArchive(str(error) or type(error).__name__) from None
