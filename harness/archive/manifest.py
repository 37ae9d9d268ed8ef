"""Defines the manifest, which is an archive's first member and describes the others.

Each cell's files lie in a directory that is named after its id.
"""

import platform
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec import Struct, convert, field

from harness.model import results
from harness.pipeline import BuiltCell, SharedLibrary, StoredBuiltCell

MANIFEST = "manifest.json"
FILES = "files"
LIBRARIES = "libraries"
LOGS = "logs"


class ArchivedBuild(Struct, frozen=True, kw_only=True, dict=True):
    """A built cell in an archive. Every path is as it was on the machine that packed the cell."""

    stored: StoredBuiltCell = field(name="kit")
    roots: tuple[str, ...]
    """These directories and files were packed, under `files`."""
    links: dict[str, str]
    """These symbolic links lead out of their root, so they may not be members of the archive."""
    text_files: tuple[str, ...] = field(name="texts")
    """These text files name a root."""
    offsets: dict[str, tuple[int, ...]]
    """Programs and libraries name a root at these offsets."""
    libraries: tuple[SharedLibrary, ...]
    host_libraries: tuple[str, ...] = field(name="left")
    """These libraries were left out with --leave, so the testing host must have them."""
    host_programs: tuple[str, ...] = field(name="programs")
    """The tests are run with these programs of the host."""
    cmake_root: str = field(name="cmake")
    """This is the directory of CMake's own modules."""
    withheld_variables: tuple[str, ...] = field(name="withheld")
    """These variables were left out, because their values may be secret."""
    secret_values: dict[str, str] = field(default={}, name="exposed")
    """These secrets are in the files, so reports redact them. Only older archives list them."""
    secret_places: dict[str, tuple[str, int, int]] = {}
    """This maps the name of each such secret to a file that has it, an offset and a length."""

    @cached_property
    def built_cell(self) -> BuiltCell:
        """Return the built cell that the stored record describes."""
        return convert(self.stored, BuiltCell, from_attributes=True)


class PackedCell(Struct, frozen=True, kw_only=True):
    """A cell in an archive's manifest, with its build if it has one."""

    planned: results.PlannedCell
    """The status is `ready` if the cell has a build, and otherwise the one that it ended with."""
    log: str | None = None
    diagnostics: tuple[results.CompilerDiagnostic, ...] = ()
    build: ArchivedBuild | None = field(default=None, name="cargo")
    stage_results: tuple[results.CaseResult, ...] = ()
    """The checks, and the steps before the tests, gave these where the cell was built."""

    @property
    def id(self) -> str:
        return self.planned.id


class ArchiveManifest(Struct, frozen=True, kw_only=True):
    """An archive's table of contents: its cells, their source, and the system that built them."""

    format: int = results.FORMAT
    source: results.SourceRevision
    shard: results.MatrixShard | None
    system: str
    """This names the system that built the cells, such as `Linux x86_64`."""
    errors: tuple[str, ...]
    cells: tuple[PackedCell, ...]


def path_in_archive(path: Path) -> PurePosixPath:
    """Return where a file lies in its cell's directory of an archive."""
    return PurePosixPath(FILES, *filter(None, [path.drive.strip(":\\/")]), *path.parts[1:])


def system_name() -> str:
    """Return the operating system and processor, which must match to run packed programs."""
    return f"{platform.system()} {platform.machine()}"
