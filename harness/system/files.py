"""Where the harness keeps things, and how it reads and writes them."""

import hashlib
import json
import mmap
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    chosen = os.getenv("HARNESS_CACHE") or platformdirs.user_cache_dir("matrix-harness")
    return _resolved(chosen, Path.cwd() if chosen[0] != "/" else Path())


@cache
def _resolved(path: str, start: Path) -> Path:
    return Path(start, Path(path).expanduser()).resolve()


def digest(content: object) -> str:
    text = json.dumps(content, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def folder_name(label: str, content: object) -> str:
    """A readable name that is unique to `content`."""
    return f"{re.sub(r'[^a-z0-9.]+', '-', label.lower())}-{digest(content)}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to create, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(path: Path) -> None:
    """Removes whatever is there, read-only folders too, and follows no link."""
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        shutil.rmtree(path)


def contains(file: Path, needles: Iterable[bytes | re.Pattern[bytes]]) -> bool:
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
