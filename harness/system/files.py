"""Where the harness keeps things, and how it reads and writes them."""

import hashlib
import json
import mmap
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    chosen = os.getenv("HARNESS_CACHE") or platformdirs.user_cache_dir("matrix-harness")
    return Path(chosen).expanduser().resolve()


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


def contains(file: Path, needles: Iterable[bytes]) -> bool:
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return any(content.find(needle) >= 0 for needle in needles)
    return False
