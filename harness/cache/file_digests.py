"""Computes digests of files' contents, and caches them so that each version is read once."""

import marshal
import os
import time
from collections.abc import Iterable
from pathlib import Path

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached
from harness.launcher.identity import changed_since, content, identity


def digest_of_file(file: Path) -> str:
    """Return the digest of one large file, such as a compiler, or "" if the file is absent."""
    return digests_under(file.parent, [file.name], memo_name=str(file))[file.name]


def digests_under(directory: Path, names: Iterable[str], *, memo_name: str) -> dict[str, str]:
    """Return the digest of each named file, keyed by its path relative to the directory."""
    memo, now = layout.probe(["contents", memo_name]), time.time_ns()
    stored = read_cached(memo)
    known: dict[str, tuple[str | None, str]] = marshal.loads(stored) if stored else {}
    digests, cacheable = {}, {}
    for name in names:
        path = f"{directory}{os.sep}{name}"
        version = identity(path)
        if name in known and known[name][0] == version:
            digests[name], cacheable[name] = known[name][1], known[name]
            continue
        digests[name] = content(path) or ""
        if not changed_since(path, now):
            cacheable[name] = version, digests[name]
    if cacheable != known:
        write_cached(memo, marshal.dumps(cacheable, 2))
    return digests
