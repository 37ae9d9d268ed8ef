"""Recognises a conda prefix that was installed at another path, as in a restored cache.

An install writes its prefix into programs and settings files. A moved one fails, and a copied one
goes on using the original's files, so either is installed again.
"""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached
from harness.toolchains.install import pins
from harness.toolchains.install.pins import PinnedPackage


class _CondaInstallRecord(msgspec.Struct):
    """The part of a package's record in a prefix that says where the cache was."""

    extracted_package_dir: str


def has_moved(marker: Path) -> bool:
    """Tell whether the prefix that holds this completion marker was installed somewhere else."""
    with suppress(OSError):
        if original := _installed_at(marker, marker.stat().st_ctime_ns):
            return os.path.realpath(original) != os.path.realpath(marker.parent)
    return False


def packages_to_link_again(marker: Path) -> tuple[PinnedPackage, ...]:
    """Return a moved prefix's packages if the cache has every one unpacked, and otherwise none."""
    packages: tuple[PinnedPackage, ...] = ()
    with suppress(OSError, ValueError):
        packages = pins.packages_installed_in(marker.parent) if has_moved(marker) else ()
    # This is read last, since an install may have begun to empty the prefix.
    if kept := read_cached(_memo(marker)):
        packages = msgspec.json.decode(kept, type=tuple[PinnedPackage, ...])
    names = (each.file.removesuffix(".conda").removesuffix(".tar.bz2") for each in packages)
    return packages if all((layout.conda_packages() / name).is_dir() for name in names) else ()


def remember_packages(marker: Path) -> None:
    """Keep a moved prefix's list of packages, for the cells that are planned while it is empty."""
    if packages := packages_to_link_again(marker):
        write_cached(_memo(marker), msgspec.json.encode(packages))


def _memo(marker: Path) -> Path:
    return layout.probe(["moved", marker])


@lru_cache(256)
def _installed_at(marker: Path, _changed: int) -> Path | None:
    """Return where the prefix was installed. The second argument only keys the cache."""
    if written := marker.read_bytes():
        return Path(os.fsdecode(written))
    # An empty marker leaves only conda's own records, the smallest of which is quick to read.
    records = sorted(marker.parent.glob("conda-meta/*.json"), key=lambda file: file.stat().st_size)
    with suppress(IndexError, ValueError):
        record = msgspec.json.decode(records[0].read_bytes(), type=_CondaInstallRecord)
        return Path(record.extracted_package_dir).parents[2].joinpath(*marker.parent.parts[-2:])
    return None
