"""Reads an archive's manifest and extracts its files, refusing a damaged or unsafe archive."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from threading import Event

from msgspec import Struct

from harness.archive.manifest import LIBRARIES, MANIFEST, ArchiveManifest
from harness.cache import extraction
from harness.model.errors import UsageError
from harness.model.results import FORMAT
from harness.pipeline import decode_record

LARGEST_MANIFEST = 100 * 10**6
_KEPT_BITS = 0o755
# On Windows, a read-only file cannot be removed.
_OF_EVERY_FILE = stat.S_IRUSR | (stat.S_IWUSR if sys.platform == "win32" else 0)


class _ManifestHeader(Struct):
    """The one key that a manifest has in every format."""

    format: int


def read_manifest(file: Path) -> ArchiveManifest:
    """Return an archive's manifest. Raise UsageError if it is damaged, unsafe or too new."""
    with _reading(file):
        content = _first_member(file)
        is_newer = decode_record(content, _ManifestHeader).format > FORMAT
    if is_newer:
        raise UsageError(f"{file} is of a newer format. Upgrade matrix-harness.")
    with _reading(file):
        manifest = decode_record(content, ArchiveManifest)
        _check_names(manifest)
    return manifest


def _first_member(file: Path) -> bytes:
    for archive, first in extraction.tar_members(file):
        if first.name != MANIFEST or not first.isfile():
            break
        if first.size > LARGEST_MANIFEST:
            raise extraction.ArchiveTooLarge(f"its manifest is over {LARGEST_MANIFEST // 10**6} MB")
        if content := archive.extractfile(first):
            return content.read()
    raise ValueError(f"it has no {MANIFEST}")


def _check_names(manifest: ArchiveManifest) -> None:
    """Raise ValueError if a name in the manifest would have a file written outside the archive."""
    builds = [cell.build for cell in manifest.cells if cell.build]
    names = [cell.id for cell in manifest.cells]
    for name in [*names, *(each.name for build in builds for each in build.libraries)]:
        if Path(name).name != name or name in ("", ".."):
            raise ValueError(f"{name} leads out of the archive")
    for path in (p for b in builds for p in (*b.roots, *b.links, *b.text_files, *b.offsets)):
        if ".." in Path(path).parts or len(Path(path).parts) < 2:
            raise ValueError(f"{path} leads out of the archive")


def extract_archive(file: Path, directory: Path, stop: Event) -> None:
    """Extract an archive into a directory, keeping the times and modes of its files."""
    destination = extraction.ArchiveExtractor(directory, stop)
    with _reading(file):
        for archive, member in extraction.tar_members(file):
            # Only libraries stay hard links, since one cell's tests may write to any other file.
            shared = PurePosixPath(member.name).match(f"{LIBRARIES}/*")
            if path := destination.add_member(archive, member, linked=shared):
                # CTest uses a file's time to decide whether its list of cases is current.
                os.utime(path, (member.mtime, member.mtime))
                path.chmod(member.mode & _KEPT_BITS | _OF_EVERY_FILE)
            elif member.isdir():
                # The owner must still be able to fill the directory, and to move it.
                (directory / member.name).chmod(member.mode & _KEPT_BITS | stat.S_IRWXU)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    """Turn an error in reading an archive into a UsageError that says what to do."""
    if not file.is_file():
        raise UsageError(f"{file} is not a file. Give one that `harness pack` wrote.")
    try:
        with extraction.as_archive_errors():
            yield
    except extraction.ArchiveTooLarge as error:
        raise UsageError(
            f"{file} is beyond the limits of an archive: {error}. "
            "Pack fewer cells with -k, or fewer files with --leave."
        ) from None
    except extraction.BadArchive as error:
        raise UsageError(
            f"{file} is damaged, or was not written by `harness pack` ({error}). "
            "Copy it again, or pack again."
        ) from None
