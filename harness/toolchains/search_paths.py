"""Finds programs in install prefixes and in well-known directories, on any system."""

import os
import re
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# conda-forge puts a Windows package's programs under Library.
_DIRECTORIES = ("bin", "Library/bin")


def matching(patterns: Iterable[str]) -> list[Path]:
    """Expand glob patterns from the root directory, which on Windows is on the system drive."""
    root = Path(f"{os.getenv('SYSTEMDRIVE', '')}/")
    return [path for pattern in patterns for path in sorted(root.glob(pattern))]


def system_library_dirs() -> list[Path]:
    """List the directories in which Linux distributions keep their libraries."""
    multiarch = sysconfig.get_config_var("MULTIARCH") or "none"
    return [Path("/usr/lib", multiarch), Path("/usr/lib64"), Path("/usr/lib")]


def program_dirs(prefix: Path) -> list[Path]:
    """Return the directories of an install prefix that belong on PATH."""
    places = (*_DIRECTORIES, "Scripts", "") if os.name == "nt" else _DIRECTORIES[:1]
    return [prefix / place for place in places]


def program_in(prefix: Path, name: str) -> Path | None:
    """Return the program of this name in an install prefix, or None if it is not there."""
    paths = (prefix / place / f"{name}{end}" for place in _DIRECTORIES for end in ("", ".exe"))
    return next((path for path in paths if path.is_file()), None)


def versions_in(directory: Path, names: list[str]) -> list[Path]:
    """List these programs in a directory, under their plain names or versioned, as in g++-13."""
    listed = []
    with suppress(OSError):
        listed = sorted(name for name in os.listdir(directory) if name.startswith(tuple(names)))  # noqa: PTH208
    patterns = (re.compile(rf"{re.escape(name)}(-?[\d.]+)?(\.exe)?") for name in names)
    return [directory / name for pattern in patterns for name in listed if pattern.fullmatch(name)]
