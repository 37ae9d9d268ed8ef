"""Distinguishes versions of a file by identity or by content, and never by age."""

import os
import stat
from _blake2 import blake2b  # hashlib would load OpenSSL, which adds a fifth to a reuse.

DIRECTORY = "folder"
"""This is the state of any directory. Checkpoints and scans store it."""
_DIGEST_BYTES = 16
_SECOND = 10**9


def identity(path: str) -> str | None:
    """Return a text that changes whenever the file does, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if stat.S_ISDIR(status.st_mode):
        return DIRECTORY
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def has_other_links(path: str) -> bool:
    """Say whether the file exists under more than one name."""
    try:
        return os.stat(path).st_nlink > 1
    except (OSError, ValueError):
        return False


def content(path: str) -> str | None:
    """Return a digest of the file's bytes, or None if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            hashed = blake2b(digest_size=_DIGEST_BYTES)
            while chunk := file.read(2**18):
                hashed.update(chunk)
            return hashed.hexdigest()
    except (OSError, ValueError):
        return DIRECTORY if os.path.isdir(path) else None


def digest(value: object) -> str:
    """Return a digest of strings, numbers and the lists and tuples of those."""
    return digest_of_bytes(ascii(value).encode())


def digest_of_bytes(data: bytes) -> str:
    return blake2b(data, digest_size=_DIGEST_BYTES).hexdigest()


def changed_since(path: str, moment: int) -> bool:
    """Say whether the file exists, and may have changed since the moment, in nanoseconds."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return False
    # On Windows, ctime is the time at which the file was first made.
    changed = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    # A time with no fraction may have been rounded down, by up to two seconds.
    return changed + (0 if changed % _SECOND else 2 * _SECOND) >= moment
