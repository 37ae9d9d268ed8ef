"""Where a prefix keeps its programs, on any system."""

from pathlib import Path

# conda-forge puts a Windows package's programs under Library.
_FOLDERS = ("bin", "Library/bin")


def program_in(prefix: Path, name: str) -> Path | None:
    paths = (prefix / folder / f"{name}{end}" for folder in _FOLDERS for end in ("", ".exe"))
    return next((path for path in paths if path.is_file()), None)
