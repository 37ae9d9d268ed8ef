"""Decides whether a project's cells share their source files, and which files they do not."""

import marshal
import os
import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from threading import Lock

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached
from harness.cmake.workspace.snapshot import FileStatus, SourceSnapshot
from harness.cmake.workspace.sources import ProjectSources
from harness.system.files import digest, reflink
from harness.system.tempdirs import scratch_dir

# Below both of these, copies cost less than starting a cell again would.
_LEAST_BYTES, _LEAST_FILES = 16 * 10**6, 2000
# gzip, bzip2 and xz refuse to work in place on a file that has another link.
_COMPRESSOR = re.compile(rb"\b(g(un)?zip|b(un)?zip2|(un)?xz|(un)?lzma)\b")
_MAY_START_PROGRAMS = re.compile(
    r"(CMakeLists\.txt|Makefile|\.(cmake|(ba)?sh|py|pl|c|cc|cpp|cxx|cu))(\.in)?$"
)
_COMPRESSED = (".gz", ".tgz", ".bz2", ".xz", ".lzma")
_REFUSAL = re.compile(r"(?m)^\s*\S+: .*(?: other links?\b|more than one hard link).*")
_REMEMBERING = Lock()


def is_worth_sharing(snapshot: SourceSnapshot) -> bool:
    """Say whether the sources are so large or so many that a copy for each cell would matter."""
    entries = snapshot.entries.values()
    return len(entries) >= _LEAST_FILES or sum(each.size for each in entries) >= _LEAST_BYTES


def needs_hard_links(snapshot: SourceSnapshot, home: Path) -> bool:
    """Say whether a cell's directory has no reflinks, but hard links that show every write."""
    if sys.platform == "win32":
        return False  # There, ctime is the time at which a file was made.
    with suppress(OSError), scratch_dir(home) as scratch:
        sample = next((name for name, each in snapshot.entries.items() if each.size), None)
        (file := scratch / "file").touch()
        if not (sample and reflink(snapshot.top / sample, file)):
            os.link(file, scratch / "link")
            status = file.stat()
            is_beside_store = status.st_dev == home.parent.stat().st_dev
            return is_beside_store and status.st_nlink == 2 and FileStatus.of(status).is_precise
    return False


class SharedFileChoice:
    """The choice of the source files that cells share, given what earlier runs have shown."""

    def __init__(self, sources: ProjectSources) -> None:
        self._snapshot = sources.snapshot
        self._unshared = _unshared_files(sources)
        self.digest = digest(sorted(self._unshared))

    def names(self) -> list[str]:
        """Return the files to share."""
        files = [name for name, entry in self._snapshot.entries.items() if entry.is_file]
        words = self._words_beside_compressors(files)
        ends = (*_COMPRESSED * bool(words), *(w[1:] for w in words if w.startswith("*.")))
        unnamed = (name for name in files if name.rpartition("/")[2] not in words)
        return [name for name in unnamed if name not in self._unshared and not name.endswith(ends)]

    def _words_beside_compressors(self, files: Iterable[str]) -> set[str]:
        """Return the words of the scripts and the code that may start a compressor."""
        words: set[str] = set()
        for name in filter(_MAY_START_PROGRAMS.search, files):
            with suppress(OSError):
                text = (self._snapshot.top / name).read_bytes()
                if any(part in text for part in (b"zip", b"xz", b"lzma")) and _COMPRESSOR.search(
                    text
                ):
                    words.update(re.findall(r"[\w.*+@=-]+", os.fsdecode(text)))
        return words


def stop_sharing(sources: ProjectSources, names: Iterable[str]) -> None:
    """Remember that each cell of the project needs its own copy of these files."""
    with _REMEMBERING:
        known = _unshared_files(sources)
        if added := set(names) - known:
            file = layout.unshared_files(sources.project.source)
            write_cached(file, marshal.dumps(known | added))


def refused_in(output: str, linked: Collection[str]) -> set[str]:
    """Return the linked files that a program says it refused because they have other links."""
    lines = "\n".join(_REFUSAL.findall(output)) if " link" in output else ""
    return {name for name in linked if name.rpartition("/")[2] in lines} if lines else set()


def _unshared_files(sources: ProjectSources) -> set[str]:
    stored = read_cached(layout.unshared_files(sources.project.source))
    return set(marshal.loads(stored)) if stored else set()
