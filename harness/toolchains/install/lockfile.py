"""Reads and writes the lock file beside a matrix, which pins the builds of installed packages."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from harness.matrix import read_toml
from harness.model.errors import HostError, UsageError
from harness.system import process
from harness.system.files import replacing
from harness.toolchains.install.pins import PinnedPackage, package_name

FORMAT = 1
_MOST_MEBIBYTES = 16


class LockFileEntry(Struct, frozen=True, kw_only=True):
    """The pinned packages of one conda environment on one platform.

    The specs identify the entry. The name is only for people to read.
    """

    subdir: str
    name: str
    specs: Annotated[tuple[str, ...], Meta(min_length=1)]
    packages: tuple[PinnedPackage, ...]

    def __post_init__(self) -> None:
        names = [package.name for package in self.packages]
        if len(set(names)) < len(names):
            raise ValueError(f"its entry for {self.name} lists a package twice")
        wanted = {*map(package_name, self.specs), *(n for p in self.packages for n in p.depends)}
        if missing := wanted.difference(names):
            raise ValueError(f"its entry for {self.name} is missing the package {min(missing)}")

    @property
    def version(self) -> str:
        """Return the pinned version of the environment's first package."""
        return next(p.version for p in self.packages if p.name == package_name(self.specs[0]))


class _LockFileDocument(Struct, forbid_unknown_fields=True):
    """The top level of a lock file, which has one `[[bundle]]` table for each entry."""

    format: int
    bundle: tuple[LockFileEntry, ...] = ()


def lock_file_of(matrix: Path) -> Path:
    """Return the path of a matrix's lock file, whether or not it exists."""
    return matrix.with_name(f"{matrix.name.removesuffix('.toml')}.lock")


def lock_command(matrix: Path) -> str:
    """Return the command line that writes this matrix's lock file, for use in messages."""
    return process.command_line(["harness", "lock", str(matrix)])


def read_lock_file(matrix: Path) -> tuple[LockFileEntry, ...] | None:
    """Return the entries of the matrix's lock file, or None if it has no lock file."""
    file = lock_file_of(matrix)
    try:
        document = read_toml(file, mebibytes=_MOST_MEBIBYTES)
        if document.get("format", FORMAT) != FORMAT:
            raise UsageError(
                f"{file}: this harness reads format {FORMAT}, not {document['format']}. "
                f"Upgrade matrix-harness, or delete the file and run `{lock_command(matrix)}`."
            )
        return msgspec.convert(document, _LockFileDocument).bundle
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"cannot read {file} ({error.strerror}). Fix or remove it.") from None
    except ValueError as error:
        raise UsageError(
            f"{file} is damaged: {str(error).rstrip('.')}. Restore it from version control, or "
            f"delete it and run `{lock_command(matrix)}`."
        ) from None


def save_lock_file(matrix: Path, entries: Sequence[LockFileEntry]) -> None:
    """Replace the matrix's lock file with one that has these entries."""
    file, text = lock_file_of(matrix), "".join(f"{line}\n" for line in _lines(entries))
    try:
        with replacing(file.resolve()) as draft:
            draft.write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise HostError(f"cannot write {file} ({error.strerror}). Allow writing there.") from None


def _lines(entries: Sequence[LockFileEntry]) -> Iterator[str]:
    """Yield the lines of a lock file, in a stable order and with one line for each package."""
    yield from ("# Written by `harness lock`. Commit it, and do not edit it.", f"format = {FORMAT}")
    for entry in sorted(entries, key=lambda entry: (entry.subdir, entry.name, entry.specs)):
        fields = msgspec.to_builtins(entry)
        packages = [f"  {{ {', '.join(_pairs(each))} }}," for each in fields.pop("packages")]
        yield from ("", "[[bundle]]", *_pairs(fields), "packages = [", *packages, "]")


def _pairs(table: Mapping[str, object]) -> list[str]:
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
