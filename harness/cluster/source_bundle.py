"""The sources and the matrix, as they travel to the workers that build."""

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


@dataclass(frozen=True, kw_only=True)
class SourceBundle:
    """What goes with the file. Its paths are those of the machine that sent it."""

    matrix: Matrix
    source: SourceRevision
    top: Path
    others: tuple[Path, ...]
    """Files from outside the sources."""
    links: dict[Path, str]
    checksum: str

    def download(self, file: Path) -> CachedDownload:
        """Its entry in a worker's cache, to be filled from `file`."""

        def fill(scratch: Path, stop: Event) -> Path:
            # The directories above the sources, which may have closed them, do not travel.
            make_private(directory := scratch / "content")
            extract_archive(file, directory, stop)
            for name, target in self.links.items():
                link(extraction.member_path(directory, path_in_archive(name)), target)
            return directory

        name = f"sources of {self.top.name}"
        return CachedDownload(name=name, identity=self.checksum, origin="the cluster", filler=fill)

    def places(self, directory: Path) -> dict[str, str]:
        return {
            path.as_posix(): (directory / path_in_archive(path)).as_posix()
            for path in (self.top, *self.others)
        }

    def matrix_in(self, directory: Path) -> Matrix:
        rename = PathRewriter(self.places(directory))

        def moved(text: str) -> str:
            # Not all that lies under the top was sent: an environment, say.
            is_absent = Path(new := rename(text)).is_absolute() and not os.path.lexists(new)
            return text if is_absent and os.path.lexists(text) else new

        matrix: Matrix = _throughout(self.matrix, moved)
        project = matrix.project
        python = project.python and (
            project.python if project.python.exists() else Path(sys.executable)
        )
        # The sender has worked out what belongs to the project.
        root = project.root if project.in_place else directory / path_in_archive(self.top)
        return replace(matrix, project=replace(project, python=python, root=root))


def write_source_bundle(
    matrix: Matrix,
    sources: ProjectSources,
    choice: IgnoredFileSelection,
    source: SourceRevision,
    file: Path,
    stop: Event,
) -> SourceBundle:
    """Write the sources to the file, but for the entries that are withheld."""
    snapshot, path = sources.snapshot, matrix.path and matrix.path.absolute()
    top, withheld = snapshot.top, choice.withheld
    entries = [(name, entry) for name, entry in snapshot.entries.items() if name not in withheld]
    others = [each for each in _named_by(matrix, path) if each.is_file()]
    files: dict[Path, Path | bytes] = {each: real(each) for each in (top, *others)}
    files |= {top / name: real(top / name) for name, entry in entries if not entry.link}
    links = {top / name: entry.link for name, entry in entries if entry.link}
    with scratch_dir() as scratch:
        files |= _repositories(sources, choice, scratch, stop) if sources.asks_git else ()
        write_members(
            file, ((str(path_in_archive(name)), each) for name, each in files.items()), stop
        )
    with file.open("rb") as opened:
        checksum = hashlib.file_digest(opened, "sha256")
    checksum.update(ascii(links).encode())
    return SourceBundle(
        matrix=replace(matrix, path=path),
        source=source,
        top=top,
        others=tuple(others),
        links=links,
        checksum=checksum.hexdigest(),
    )


def _named_by(matrix: Matrix, path: Path | None) -> Iterator[Path]:
    yield from (path, lock_file_of(path)) if path else ()
    named = [rule.defines.get("CMAKE_TOOLCHAIN_FILE", "") for rule in matrix.overrides]
    named += [archive.url for each in matrix.dependencies for archive in each.archives]
    yield from filter(Path.is_absolute, map(Path, named))


def _repositories(
    sources: ProjectSources, choice: IgnoredFileSelection, scratch: Path, stop: Event
) -> Iterator[tuple[Path, Path | bytes]]:
    for number, each in enumerate(sources.snapshot.repositories):
        if each.checkout.relative_to(sources.snapshot.top).as_posix() in choice.withheld:
            continue
        members = (
            git_history.whole(each)
            if choice.is_all_added
            else git_history.history_of(each, scratch / str(number), stop)
        )
        yield from ((each.checkout / ".git" / name, content) for name, content in members)


def _throughout(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Path):
        return Path(change(value.as_posix()))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{f.name: _throughout(getattr(value, f.name), change) for f in fields(value)}
        )
    if isinstance(value, dict):
        return {key: _throughout(each, change) for key, each in value.items()}
    return tuple(_throughout(each, change) for each in value) if type(value) is tuple else value
