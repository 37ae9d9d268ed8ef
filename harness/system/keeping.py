"""Small files that can be made again. One that is damaged or cannot be written is just absent."""

import hashlib
from contextlib import suppress
from pathlib import Path

from harness.system.files import replacing


def keep(path: Path, content: bytes) -> None:
    with suppress(OSError), replacing(path) as draft:
        draft.write_bytes(_checksum(content) + b"\n" + content)


def recall(path: Path) -> bytes | None:
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == _checksum(content):
            return content
    return None


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
