"""Stores small files that can be made again. A damaged or unwritable one counts as absent."""

import hashlib
from contextlib import suppress
from pathlib import Path

from harness.system.files import replacing


def write_cached(path: Path, content: bytes) -> None:
    """Write the content with a checksum, and ignore any failure to write."""
    with suppress(OSError), replacing(path) as draft:
        draft.write_bytes(_checksum(content) + b"\n" + content)


def read_cached(path: Path) -> bytes | None:
    """Return the content that `write_cached` wrote, or None if the file is missing or damaged."""
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == _checksum(content):
            return content
    return None


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
