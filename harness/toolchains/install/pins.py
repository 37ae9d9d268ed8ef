"""Describes the exact builds of conda packages, as a lock file or a prefix lists them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from harness.system.files import digest

# These become parts of paths and of URLs.
_Word = Annotated[str, Meta(pattern=r"^\w[\w.+!=-]*\Z")]


class PinnedPackage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One exact build of a conda package, with its checksum."""

    name: _Word
    version: _Word
    build: _Word
    subdir: _Word
    file: _Word
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    size: Annotated[int, Meta(ge=0)] = 0
    depends: tuple[_Word, ...] = ()
    """These are only names. If two packages have the same file, they decide whose is installed."""


@dataclass(frozen=True, eq=False)
class PinnedPackageSet:
    """The exact builds that a lock file prescribes for one conda environment."""

    packages: tuple[PinnedPackage, ...]
    matrix: Path
    """This is the matrix that the lock file belongs to. Messages name it."""

    @cached_property
    def identity(self) -> str:
        """Return a digest of the packages' file names and checksums."""
        return _identity(self.packages)

    def version_of(self, spec: str) -> str:
        """Return the pinned version of the package that this spec names."""
        return next(each.version for each in self.packages if each.name == package_name(spec))

    def is_installed_by(self, marker: Path) -> bool:
        """Tell whether the install with this completion marker has exactly these builds."""
        try:
            return _identity_in(marker.parent, marker.stat().st_mtime_ns) == self.identity
        except (OSError, ValueError):
            return False


class _CondaPackageRecord(Struct):
    """A package as conda describes it, in an index or in a prefix."""

    name: str
    version: str
    build: str
    subdir: str
    fn: str
    sha256: str | None = None
    size: int | None = None
    depends: tuple[str, ...] = ()


def from_records(texts: Iterable[bytes]) -> tuple[PinnedPackage, ...]:
    """Turn conda's JSON records into pins. Raise ValueError for a package that cannot be pinned."""
    records = [msgspec.json.decode(text, type=_CondaPackageRecord) for text in texts]
    names = {record.name for record in records}
    packages = []
    for record in sorted(records, key=lambda record: record.name):
        if not record.sha256:
            raise ValueError(f"the channel gives no sha256 for {record.fn}")
        depends = sorted(names.intersection(map(package_name, record.depends)))
        fields = {"file": record.fn, "size": record.size or 0, "depends": depends}
        packages.append(msgspec.convert(msgspec.structs.asdict(record) | fields, PinnedPackage))
    return tuple(packages)


def packages_installed_in(prefix: Path) -> tuple[PinnedPackage, ...]:
    """Return the pins of the packages that are installed in a conda prefix."""
    return from_records(path.read_bytes() for path in prefix.glob("conda-meta/*.json"))


def package_name(spec: str) -> str:
    """Return the name of the package in a conda spec, such as gxx for gxx=14."""
    return re.split(r"[=<>!~\[ ]", spec.rpartition("::")[2])[0].lower()


@lru_cache(256)
def _identity_in(prefix: Path, _completed: int) -> str:
    """Return the digest of a prefix's packages. The second argument only keys the cache."""
    return _identity(packages_installed_in(prefix))


def _identity(packages: Iterable[PinnedPackage]) -> str:
    return digest(sorted((package.file, package.sha256) for package in packages))
