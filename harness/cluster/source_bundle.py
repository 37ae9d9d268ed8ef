"""Packs the sources and the matrix for the workers that build, and unpacks them there."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any

from harness.archive import (
    IgnoredFileSelection,
    PathRewriter,
    extract_archive,
    path_in_archive,
    write_members,
)
from harness.cache import extraction
from harness.cluster import git_history
from harness.cmake import ProjectSources, make_private
from harness.model.matrix import Matrix
from harness.model.results import SourceRevision
from harness.system.files import link, real
from harness.system.tempdirs import scratch_dir
from harness.toolchains import CachedDownload, lock_file_of


@dataclass(frozen=True)
class SourceBundle:
    """The description of a file of sources that is sent to workers. Its paths are the sender's."""

    matrix: Matrix
    source: SourceRevision
    top: Path
    outside_files: tuple[Path, ...]
    """The matrix names these files, which may lie outside the sources."""
    links: dict[Path, str]
    checksum: str

    def download(self, file: Path) -> CachedDownload:
        """Return the bundle's entry in a worker's cache, which is filled from `file`."""

        def fill(scratch: Path, stop: Event) -> Path:
            # A directory above the sources may have kept them private, and it is not sent.
            make_private(directory := scratch / "content")
            extract_archive(file, directory, stop)
            for name, target in self.links.items():
                link(extraction.member_path(directory, path_in_archive(name)), target)
            return directory

        name = f"sources of {self.top.name}"
        return CachedDownload(name=name, identity=self.checksum, origin="the cluster", filler=fill)

    def places(self, directory: Path) -> dict[str, str]:
        """Map the sender's paths to those of the bundle that is extracted in `directory`."""
        paths = (self.top, *self.outside_files)
        return {path.as_posix(): (directory / path_in_archive(path)).as_posix() for path in paths}

    def matrix_in(self, directory: Path) -> Matrix:
        """Return the matrix, with its paths leading to the bundle extracted in `directory`."""
        rename = PathRewriter(self.places(directory))

        def moved(text: str) -> str:
            # Some of what lies under the top was not sent, such as a virtual environment.
            is_absent = Path(new := rename(text)).is_absolute() and not os.path.lexists(new)
            return text if is_absent and os.path.lexists(text) else new

        matrix: Matrix = _rewrite_strings(self.matrix, moved)
        project = matrix.project
        is_missing = project.python and not project.python.exists()
        python = Path(sys.executable) if is_missing else project.python
        # The sender has worked out what belongs to the project.
        root = project.root if project.in_place else directory / path_in_archive(self.top)
        return replace(matrix, project=replace(project, python=python, root=root))


def write_source_bundle(
    matrix: Matrix,
    sources: ProjectSources,
    ignored: IgnoredFileSelection,
    source: SourceRevision,
    file: Path,
    stop: Event,
) -> SourceBundle:
    """Write the sources to `file`, except those that are withheld, and describe the result."""
    snapshot, path = sources.snapshot, matrix.path and matrix.path.absolute()
    top, withheld = snapshot.top, ignored.withheld
    entries = [(name, entry) for name, entry in snapshot.entries.items() if name not in withheld]
    outside_files = [each for each in _named_by(matrix, path) if each.is_file()]
    files: dict[Path, Path | bytes] = {each: real(each) for each in (top, *outside_files)}
    files |= {top / name: real(top / name) for name, entry in entries if not entry.link}
    links = {top / name: entry.link for name, entry in entries if entry.link}
    with scratch_dir() as scratch:
        files |= _repositories(sources, ignored, scratch, stop) if sources.asks_git else ()
        members = ((str(path_in_archive(name)), each) for name, each in files.items())
        write_members(file, members, stop)
    with file.open("rb") as opened:
        checksum = hashlib.file_digest(opened, "sha256")
    checksum.update(ascii(links).encode())
    matrix = replace(matrix, path=path)
    return SourceBundle(matrix, source, top, tuple(outside_files), links, checksum.hexdigest())


def _named_by(matrix: Matrix, path: Path | None) -> Iterator[Path]:
    """Yield the matrix file, its lock file, and the local files that the matrix names."""
    yield from (path, lock_file_of(path)) if path else ()
    named = [rule.defines.get("CMAKE_TOOLCHAIN_FILE", "") for rule in matrix.overrides]
    named += [archive.url for each in matrix.dependencies for archive in each.archives]
    yield from filter(Path.is_absolute, map(Path, named))


def _repositories(
    sources: ProjectSources, ignored: IgnoredFileSelection, scratch: Path, stop: Event
) -> Iterator[tuple[Path, Path | bytes]]:
    """Yield the files of `.git` for each repository among the sources that is not withheld."""
    for number, each in enumerate(sources.snapshot.repositories):
        if each.checkout.relative_to(sources.snapshot.top).as_posix() in ignored.withheld:
            continue
        if ignored.is_all_added:
            members = git_history.all_files_of(each)
        else:
            members = git_history.history_of(each, scratch / str(number), stop)
        yield from ((each.checkout / ".git" / name, content) for name, content in members)


def _rewrite_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string and path in nested dataclasses, dicts and tuples."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Path):
        return Path(change(value.as_posix()))
    if is_dataclass(value) and not isinstance(value, type):
        values = {field.name: getattr(value, field.name) for field in fields(value)}
        return replace(value, **_rewrite_strings(values, change))
    if isinstance(value, dict):
        return {key: _rewrite_strings(each, change) for key, each in value.items()}
    return tuple(_rewrite_strings(v, change) for v in value) if type(value) is tuple else value
