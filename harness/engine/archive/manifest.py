"""What an archive says of itself, in its first member. Each cell has a folder of its id."""

import platform
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec import Struct, convert, field

from harness.engine.archive.libraries import Library
from harness.engine.archive.stored_cell import StoredBuiltCell
from harness.engine.kit import Kit
from harness.model.results import FORMAT, Diagnostic, PlannedCell, Shard, Source

MANIFEST = "manifest.json"
FILES = "files"
LIBRARIES = "libraries"
LOGS = "logs"


class Cargo(Struct, frozen=True, kw_only=True, dict=True):
    """A built cell. Every path is as it was where the cell was packed."""

    stored: StoredBuiltCell = field(name="kit")
    roots: tuple[str, ...]
    """The folders and files that lie under `files`."""
    links: dict[str, str]
    """Those that lead out of their root, and so may not be members."""
    texts: tuple[str, ...]
    """The text files that name a root."""
    offsets: dict[str, tuple[int, ...]]
    """Where programs and libraries do."""
    libraries: tuple[Library, ...]
    left: tuple[str, ...]
    """The libraries that the host is to have."""
    programs: tuple[str, ...]
    """Those of the host that tests are run with."""
    cmake: str
    """The folder of CMake's own modules."""
    withheld: tuple[str, ...]
    """Variables whose values may be secret."""
    exposed: dict[str, str] = {}
    """Secrets that are in its files, for reports to mask. Only older archives spell them out."""
    secret_places: dict[str, tuple[str, int, int]] = {}
    """By the name of each such secret, a file that has it, the offset and the length."""

    @cached_property
    def kit(self) -> Kit:
        return convert(self.stored, Kit, from_attributes=True)


class PackedCell(Struct, frozen=True, kw_only=True):
    planned: PlannedCell
    """Ready if it has cargo, and otherwise as it ended."""
    log: str | None = None
    diagnostics: tuple[Diagnostic, ...] = ()
    cargo: Cargo | None = None

    @property
    def id(self) -> str:
        return self.planned.id


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    source: Source
    shard: Shard | None
    system: str
    """As in `Linux x86_64`."""
    errors: tuple[str, ...]
    cells: tuple[PackedCell, ...]


def stored(path: Path) -> PurePosixPath:
    """Where a file lies in its cell's folder."""
    return PurePosixPath(FILES, *filter(None, [path.drive.strip(":\\/")]), *path.parts[1:])


def system_name() -> str:
    """Hosts that agree in it may run each other's programs."""
    return f"{platform.system()} {platform.machine()}"
