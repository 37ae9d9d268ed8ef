"""Where programs are kept, on any system."""

import os
from collections.abc import Iterable
from pathlib import Path

# conda-forge puts a Windows package's programs under Library.
_FOLDERS = ("bin", "Library/bin")


def matching(patterns: Iterable[str]) -> list[Path]:
    """From the root, which on Windows is that of the system's drive."""
    root = Path(f"{os.getenv('SYSTEMDRIVE', '')}/")
    return [path for pattern in patterns for path in sorted(root.glob(pattern))]


def program_in(prefix: Path, name: str) -> Path | None:
    paths = (prefix / folder / f"{name}{end}" for folder in _FOLDERS for end in ("", ".exe"))
    return next((path for path in paths if path.is_file()), None)
