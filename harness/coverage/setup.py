"""Records, when a cell is built, what measuring it needs. That may happen on another machine."""

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from msgspec import Struct

from harness.cmake import CellConfigurator, CMakeCodeModel
from harness.system.files import relative
from harness.toolchains import gcov_release

_REMAPS_PATHS = re.compile(r"-f(file|profile|debug|coverage)-prefix-map=")


class CoverageSetup(Struct, frozen=True, kw_only=True):
    """The program that reads a built cell's counts, and the files whose lines count."""

    tool: str
    """This is `gcov` or `llvm-cov`."""
    version: str
    program: Path
    compiler: str
    """This names the compiler and the config, which decide how a line is split into branches."""
    own_files: tuple[str, ...]
    """These are neither vendored nor generated. Their paths start at the top of the sources."""
    remapped: tuple[str, ...] = ()
    """The compiler was told to record other paths for these sources."""
    problem: str = ""
    """This says why the cell cannot be measured on this host."""
    vendored_files: tuple[str, ...] = ()
    """These count only if a filter in the project's settings for gcovr takes them."""


def coverage_setup(
    cell: CellConfigurator, model: CMakeCodeModel, top: Path, ignored: Collection[str]
) -> CoverageSetup | None:
    """Return the setup of a cell that was built from `top`, or None if it has no coverage.

    What git ignores is taken to be generated, as by an earlier build among the sources.
    """
    if not (program := cell.build_config.gcov):
        return None
    skipped = {*map(PurePosixPath, ignored)}
    is_own = {
        name: cell.owner.owns_file(top / name)
        for name, entry in cell.sources.snapshot.entries.items()
        if entry.is_file and skipped.isdisjoint([PurePosixPath(name), *PurePosixPath(name).parents])
    }
    own_files = tuple(filter(is_own.get, is_own))
    units = (unit for target in model.targets.values() for unit in target.units)
    remapped = {relative(unit.path, top) for unit in units if _REMAPS_PATHS.search(unit.flags)}
    release = gcov_release(cell.build_config.compiler)
    return CoverageSetup(
        tool=release.name,
        version=release.version,
        program=program,
        compiler=f"{cell.build_config.compiler} {model.config}",
        own_files=own_files,
        vendored_files=tuple(name for name in is_own if not is_own[name]),
        remapped=tuple(sorted(remapped.intersection(own_files))),
    )
