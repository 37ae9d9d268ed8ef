"""Looks for secrets in compressed data, where they cannot be overwritten.

It seeks the start of a compressed stream at every offset. That finds the streams of a .deb, an
.rpm, a self-extracting script or a tar file alike, without reading any of those formats.
"""

import bz2
import lzma
import re
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from mmap import ACCESS_READ, mmap
from tempfile import TemporaryFile
from typing import Any

from harness.results.redaction.redactor import SecretRedactor

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_HAS_SECRET = "a secret is packed in it"
_UNREADABLE = "it is packed in a format that cannot be searched for secrets"
_ZIP = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<26xHH")
"""A member's header ends with the lengths of the two fields that come before its data."""
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b\x08": partial(zlib.decompressobj, 16 + zlib.MAX_WBITS),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ\0": lzma.LZMADecompressor,
    b"\x28\xb5\x2f\xfd": zstd.ZstdDecompressor,
    _ZIP: partial(zlib.decompressobj, -zlib.MAX_WBITS),
}
# Of a zip file's members, which come last here, only the deflated ones have no mark of their own.
_STREAM = re.compile(b"|".join(map(re.escape, _DECOMPRESSORS)) + rb"(?=.{4}\x08\0)", re.DOTALL)
_ERRORS = (OSError, EOFError, struct.error, zlib.error, lzma.LZMAError, zstd.ZstdError)
# These are 7z, RAR, LZ4, lzip, compress, a cabinet, squashfs, old LZMA, and rarer methods of zip.
_OTHER_FORMAT = re.compile(
    rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x04\x22\x4d\x18|LZIP\x01|\x1f\x9d\x90|MSCF\0{4}|hsqs"
    rb"|\x5d\0\0.{2}\xff{8}|PK\x03\x04.{4}[\x09\x0e\x62]\0",
    re.DOTALL,
)
_TAR_BLOCK, _SMALL_READ, _BLOCK = 512, 2**10, 2**22
_LONGEST_SECRET = 2**17
_MOST_LAYERS = 6

_Data = bytes | mmap


def why_unsafe_to_keep(content: bytes, redactor: SecretRedactor) -> str | None:
    """Say why overwriting the known secrets would not make a file safe, if it would not."""
    if not redactor.knows_secrets:
        return None
    # Overwriting would leave a zip file's checksums wrong.
    if content.startswith(_ZIP) and _has_secret(content, redactor):
        return _HAS_SECRET
    return _search(content, redactor, _MOST_LAYERS)


def _search(data: _Data, redactor: SecretRedactor, layers: int) -> str | None:
    """Unpack every stream in the data, and search the result and the streams in that."""
    if any(_OTHER_FORMAT.match(data, start) for start in _file_starts(data)):
        return _UNREADABLE
    with TemporaryFile() as file:
        file.writelines(_streams(data))
        if not file.tell():
            return None
        file.flush()
        with mmap(file.fileno(), 0, access=ACCESS_READ) as unpacked:
            if _has_secret(unpacked, redactor):
                return _HAS_SECRET
            return _search(unpacked, redactor, layers - 1) if layers else _UNREADABLE


def _file_starts(data: _Data) -> Iterator[int]:
    """Yield where a file may start. Elsewhere, a format's mark may be a program's constant."""
    yield 0
    yield from (header.start() - 257 + _TAR_BLOCK for header in re.finditer(b"ustar", data))
    if data[: len(_ZIP)] == _ZIP:
        yield from (member.start() for member in re.finditer(_ZIP, data))


def _streams(data: _Data) -> Iterator[bytes]:
    """Yield, piece by piece, as much of each compressed stream in the data as can be unpacked."""
    at = 0
    while found := _STREAM.search(data, at):
        decompressor, at = _DECOMPRESSORS[found[0]](), found.start()
        # What comes before any damage can still be unpacked by a reader.
        with suppress(*_ERRORS):
            if found[0] == _ZIP:
                at += _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(data, at))
            while not decompressor.eof and (block := data[at : at + _SMALL_READ]):
                at += len(block)
                yield decompressor.decompress(block)
        at = at - len(decompressor.unused_data) if decompressor.eof else found.end()


def _has_secret(data: _Data, redactor: SecretRedactor) -> bool:
    windows = (data[at : at + _BLOCK + _LONGEST_SECRET] for at in range(0, len(data), _BLOCK))
    return any(redactor.in_bytes(window) != window for window in windows)
