"""Looks for secrets inside archives and compressed files, where they cannot be overwritten."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from harness.results.redaction.redactor import SecretRedactor

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# zipfile raises RuntimeError for an encrypted member, and for an unknown method.
_UNREADABLE = (
    *(OSError, EOFError, RuntimeError, ValueError),
    *(zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)
_BLOCK, _SMALL_READ = 2**22, 2**12
_LONGEST_SECRET = 2**17
_MOST_LAYERS = 6


def packs_a_secret(file: IO[bytes], redactor: SecretRedactor, layers: int = _MOST_LAYERS) -> bool:
    """Say whether a gzip, bzip2, xz, zip or tar file holds a known secret, in any of its layers."""
    with suppress(*_UNREADABLE):
        for part in _parts(file) if layers and redactor.knows_secrets else ():
            with SpooledTemporaryFile(_BLOCK) as unpacked:
                # What comes before any damage can still be unpacked by a reader.
                with suppress(*_UNREADABLE):
                    shutil.copyfileobj(part, unpacked, _SMALL_READ)
                if _has_secret(unpacked, redactor):
                    return True
                if packs_a_secret(unpacked, redactor, layers - 1):
                    return True
    return False


def _parts(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield the content of a compressed file, or each member of an archive."""
    file.seek(0)
    head = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    if head.startswith(b"ustar", 257):
        with tarfile.open(fileobj=file, mode="r:") as tar:
            yield from filter(None, (tar.extractfile(each) for each in tar if each.isfile()))
    elif head.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                with suppress(*_UNREADABLE):
                    yield archive.open(member)
    else:
        yield from (opener(file) for start, opener in _OPENERS.items() if head.startswith(start))


def _has_secret(file: IO[bytes], redactor: SecretRedactor) -> bool:
    file.seek(0)
    window = b""
    while block := file.read(_BLOCK):
        window = window[-_LONGEST_SECRET:] + block
        if redactor.in_bytes(window) != window:
            return True
    return False
