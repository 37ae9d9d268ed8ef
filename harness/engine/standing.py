"""Whether the results that a cell had in an interrupted run are results of today's inputs."""

import os
import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from pathlib import Path

from harness.cmake import environment
from harness.cmake.checkpoint import BUILT, Checkpoints
from harness.cmake.outside import first_change
from harness.cmake.products import files_made
from harness.cmake.snapshot import Snapshot
from harness.engine import outside_data
from harness.engine.kit import kept_in
from harness.model.events import KitKept
from harness.system.files import contains, digest
from harness.toolchains.identity import CompilerIdentity
from harness.toolchains.recipe import Recipe

# The loader, the C library, interpreters and runtimes read these, though no program names them.
_READ_BY_RUNTIMES = re.compile(
    r"PATH|LANG\w*|TZ|(LD|DYLD|LC|GLIBC|MALLOC|GTEST|G?OMP|OMPI|NCCL|HSA|SYCL|ONEAPI|WINE)_?\w*"
    r"|\w+SAN_\w+|PYTHON\w+|PYTEST_\w+|CUDA_(?!VISIBLE_DEVICES)\w+"
)


class Evidence(Enum):
    """What can be said of a cell's inputs without building it."""

    SAME = auto()
    UNKNOWN = auto()
    CHANGED = auto()
    """An input of its build has changed, which may or may not change its programs."""
    OTHER_DATA = auto()
    """A file that its tests may read may have changed."""


def toolchain_digest(recipe: Recipe, compilers: Iterable[CompilerIdentity]) -> str:
    """Return a digest of a cell's compilers, defines, flags and variables."""
    return digest([dict(recipe.defines), dict(recipe.env), [each.digest for each in compilers]])


def evidence_for(kept: KitKept, toolchain: str, snapshot: Snapshot, stopped: float) -> Evidence:
    """Compare a cell with today's inputs. The sources are known to be the same.

    `stopped` is when its run stopped. What changed before that may have been written by its tests.
    """
    home = Path(kept.home)
    built, kit = Checkpoints(home, None).load(BUILT), kept_in(home)
    if not (built and kit):
        return Evidence.OTHER_DATA  # Nothing shows any more which files its tests may read.
    made = files_made(kit.tree, kit.top, built)
    files = [file for file in made if file.name != "CMakeCache.txt"]
    files += [snapshot.top / name for name in snapshot.contents]
    if outside_data.has_changed(kit, kept.outside_data, files, int(stopped * 1e9)):
        return Evidence.OTHER_DATA
    if toolchain != kept.toolchain or environment.changed_since(kept.environment) != set():
        return Evidence.CHANGED
    if built.unknown or built.id != kept.checkpoint:
        return Evidence.UNKNOWN
    return Evidence.CHANGED if first_change(built.read) else Evidence.SAME


def may_read_a_changed_variable(kept: KitKept, files: Collection[Path]) -> bool:
    """Say whether tests that are made of these files may see a change in the environment.

    A job that is started again has variables of its own, which mean nothing to its tests.
    """
    if (changed := environment.changed_since(kept.environment)) is None:
        return True
    if any(map(_READ_BY_RUNTIMES.fullmatch, changed)):
        return True
    names = [os.fsencode(name) for name in changed]
    return bool(names) and any(contains(file, names) for file in files)
