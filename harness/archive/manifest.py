"""What an archive says of itself, in its first member. Each cell has a directory of its id."""

import platform
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec import Struct, convert, field

from harness.archive.stored_cell import StoredBuiltCell
from harness.model.results import (
    FORMAT,
    CompilerDiagnostic,
    MatrixShard,
    PlannedCell,
    SourceRevision,
)
from harness.pipeline import BuiltCell, SharedLibrary

MANIFEST = "manifest.json"
FILES = "files"
LIBRARIES = "libraries"
LOGS = "logs"


class ArchivedBuild(Struct, frozen=True, kw_only=True, dict=True):
    """A built cell. Every path is as it was where the cell was packed."""

    stored: StoredBuiltCell = field(name="kit")
    roots: tuple[str, ...]
    """The directories and files that lie under `files`."""
    links: dict[str, str]
    """Those that lead out of their root, and so may not be members."""
    texts: tuple[str, ...]
    """The text files that name a root."""
    offsets: dict[str, tuple[int, ...]]
    """Where programs and libraries do."""
    libraries: tuple[SharedLibrary, ...]
    left: tuple[str, ...]
    """The libraries that the host is to have."""
    programs: tuple[str, ...]
    """Those of the host that tests are run with."""
    cmake: str
    """The directory of CMake's own modules."""
    withheld: tuple[str, ...]
    """Variables whose values may be secret."""
    exposed: dict[str, str] = {}
    """Secrets that are in its files, for reports to mask. Only older archives spell them out."""
    secret_places: dict[str, tuple[str, int, int]] = {}
    """By the name of each such secret, a file that has it, the offset and the length."""

    @cached_property
    def built_cell(self) -> BuiltCell:
        return convert(self.stored, BuiltCell, from_attributes=True)


class PackedCell(Struct, frozen=True, kw_only=True):
    planned: PlannedCell
    """Ready if it has cargo, and otherwise as it ended."""
    log: str | None = None
    diagnostics: tuple[CompilerDiagnostic, ...] = ()
    cargo: ArchivedBuild | None = None

    @property
    def id(self) -> str:
        return self.planned.id


class ArchiveManifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    source: SourceRevision
    shard: MatrixShard | None
    system: str
    """As in `Linux x86_64`."""
    errors: tuple[str, ...]
    cells: tuple[PackedCell, ...]


def path_in_archive(path: Path) -> PurePosixPath:
    """Where a file lies in its cell's directory."""
    return PurePosixPath(FILES, *filter(None, [path.drive.strip(":\\/")]), *path.parts[1:])


def system_name() -> str:
    """Hosts that agree in it may run each other's programs."""
    return f"{platform.system()} {platform.machine()}"
