"""Reads and writes the launcher's small files. A damaged one counts as absent."""

import marshal
import os
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Fields = dict[str, "Any"]
"""These are the attributes of an object, by name."""

_CHECKSUM_BYTES = 4
_FORMAT = 4  # Every supported Python reads this one, and machines share the compiler cache.


def load(path: str) -> "Any":
    """Return the value that was saved there, or None."""
    try:
        with open(path, "rb", buffering=0) as file:
            stored = file.read()
        checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return marshal.loads(data) if checksum == _checksum(data) else None
    except (OSError, ValueError, EOFError, TypeError):
        return None


def save(path: str, value: "Any") -> None:
    """Replace the file in one step. A file that cannot be written only costs time later."""
    data, draft = marshal.dumps(value, _FORMAT), f"{path}.{os.urandom(4).hex()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "wb") as file:
            file.write(_checksum(data) + data)
        os.replace(draft, path)
    except OSError:
        remove(draft)


def remove(path: str) -> None:
    """Remove a file, if there is one."""
    if os.path.lexists(path):
        os.unlink(path)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
