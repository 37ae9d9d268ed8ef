"""File operations that work alike on every system, and the root of the cache."""

import hashlib
import json
import mmap
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from harness.model.errors import UsageError
from harness.system import cache_location

if sys.platform == "win32":
    from harness.system.windows import files as native
else:
    from harness.system.posix import files as native

PROGRAM_SUFFIX = native.PROGRAM_SUFFIX
allow_open_files = native.allow_open_files
clone = native.clone
link = native.link
link_target = native.link_target
move = native.move
real = native.real
reflink = native.reflink
remove_tree = native.remove_tree
status_of = native.status_of
user_id = native.user_id


def cache_dir() -> Path:
    """Return the real path of the cache: HARNESS_CACHE, or else the default."""
    if not (chosen := os.getenv("HARNESS_CACHE")):
        return _default_cache(cache_location.usual_cache())
    return _resolved(chosen, Path() if os.path.isabs(chosen) else Path.cwd())  # noqa: PTH117


@cache
def _default_cache(usual: str | None) -> Path:
    return real(cache_location.default_cache(usual))


@cache
def _resolved(path: str, start: Path) -> Path:
    try:
        return real(Path(start, Path(path).expanduser()))
    except RuntimeError:
        raise UsageError(
            f"HARNESS_CACHE is {path}, but that home directory is not known. Give an absolute path."
        ) from None


def digest(content: object) -> str:
    """Return a short, stable hash of anything that JSON can represent, paths included."""
    text = json.dumps(content, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def dir_name(label: str, content: object) -> str:
    """Return a directory name that begins with the label and is unique to `content`."""
    return f"{re.sub(r'[^a-z0-9.]+', '-', label.lower())}-{digest(content)}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to create, and then move it over `path` atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def version_of(file: Path) -> str:
    """Return a text that changes when the file does.

    It includes mtime because, on Windows, ctime is the time at which the file was created.
    """
    status = file.stat()
    return f"{status.st_ctime_ns} {status.st_mtime_ns}"


def text_if_readable(file: Path) -> str:
    """Return the text of a file that a tool wrote, or nothing if it cannot be read."""
    with suppress(OSError, ValueError):
        return file.read_text("utf-8", "replace")
    return ""


def relative(path: Path, start: Path) -> str:
    """Return the path relative to `start`, with forward slashes. On another drive, keep it."""
    with suppress(ValueError):
        return os.path.relpath(path, start).replace(os.sep, "/")
    return path.as_posix()


def contains(file: Path, needles: Iterable[bytes | re.Pattern[bytes]]) -> bool:
    """Tell whether the file contains any of the needles. An unreadable file contains none."""
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return any(
            content.find(each) >= 0 if isinstance(each, bytes) else bool(each.search(content))
            for each in needles
        )
    return False
