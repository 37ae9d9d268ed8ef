"""What a compiler, a backend or a library adds to a cell, or why it cannot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.model.results import Status
from harness.toolchains.conda import Bundle


class Refusal(Exception):
    """The cell cannot be built. The message is its reason."""

    status: Status


class Excluded(Refusal):
    status = Status.EXCLUDED


class Unavailable(Refusal):
    status = Status.UNAVAILABLE


@dataclass(frozen=True, kw_only=True)
class Lack:
    """Something absent that the project may not need. A failure that names it shows the need."""

    pattern: str
    reason: str
    certain: bool = True
    """If not, the project may as well be at fault: the cell stays red, with `reason` as a note."""


@dataclass(frozen=True, kw_only=True)
class Part:
    defines: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    flags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Compile flags by CMake language."""
    link_flags: tuple[str, ...] = ()
    search: Mapping[str, Path] = field(default_factory=dict)
    """A folder to add to the end of a path variable."""
    installs: tuple[Bundle, ...] = ()
    lacks: tuple[Lack, ...] = ()
    notes: tuple[str, ...] = ()
