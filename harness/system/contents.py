"""Digests of files' contents. Each version of a file is read once, and its digest is remembered."""

import marshal
import os
import time
from collections.abc import Iterable
from pathlib import Path

from harness.launcher.identity import changed_since, content, identity
from harness.system.files import cache_folder, digest
from harness.system.keeping import keep, recall


def digest_of_file(file: Path) -> str:
    """Return the digest of one large file, such as a compiler. It is empty for an absent one."""
    return digests_under(file.parent, [file.name], memo_name=str(file))[file.name]


def digests_under(folder: Path, names: Iterable[str], *, memo_name: str) -> dict[str, str]:
    """Return the digest of each file, by its path from the folder."""
    memo, now = cache_folder() / "probes" / digest(["contents", memo_name]), time.time_ns()
    stored = recall(memo)
    known: dict[str, tuple[str | None, str]] = marshal.loads(stored) if stored else {}
    digests, settled = {}, {}
    for name in names:
        path = f"{folder}{os.sep}{name}"
        version = identity(path)
        if name in known and known[name][0] == version:
            digests[name], settled[name] = known[name][1], known[name]
            continue
        digests[name] = content(path) or ""
        if not changed_since(path, now):
            settled[name] = version, digests[name]
    if settled != known:
        keep(memo, marshal.dumps(settled, 2))
    return digests
