"""Whether the results that a cell had in an interrupted run are results of today's inputs."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from itertools import islice
from pathlib import Path

from harness.cmake import environment
from harness.cmake.checkpoint import BUILT, Checkpoints
from harness.cmake.outside import first_change, is_outside, state_of, with_listing
from harness.cmake.snapshot import Snapshot
from harness.cmake.view import listing
from harness.engine.archive.references import is_data, named_by_tests
from harness.engine.kit import Kit, kept_in
from harness.model.events import KitKept
from harness.system.files import cache_folder, contains, digest
from harness.toolchains.identity import CompilerIdentity
from harness.toolchains.recipe import Recipe

# The loader, the C library, interpreters and runtimes read these, though no program names them.
_READ_BY_RUNTIMES = re.compile(
    r"PATH|LANG\w*|TZ|(LD|DYLD|LC|GLIBC|MALLOC|GTEST|G?OMP|OMPI|NCCL|HSA|SYCL|ONEAPI|WINE)_?\w*"
    r"|\w+SAN_\w+|PYTHON\w+|PYTEST_\w+|CUDA_(?!VISIBLE_DEVICES)\w+"
)
_MOST_LISTED = 20_000


class Evidence(Enum):
    """What can be said of a finished cell's inputs without building it."""

    SAME = auto()
    CHANGED = auto()
    UNKNOWN = auto()


def toolchain_digest(recipe: Recipe, compilers: Iterable[CompilerIdentity]) -> str:
    """Return a digest of a cell's compilers, defines, flags and variables."""
    return digest([dict(recipe.defines), dict(recipe.env), [each.digest for each in compilers]])


def outside_data_digest(kit: Kit, snapshot: Snapshot) -> str:
    """Return a digest of the outside files that the tests name, or that the sources link to."""
    named = (path for path in named_by_tests(kit) if not path.is_relative_to(cache_folder()))
    roots = (p for p in {*named, *snapshot.linked_folders} if is_outside(str(p), kit.tree.home))
    paths = (path for root in roots for path in _with_contents(root, kit.tree.home))
    return digest({path: state_of(path) for path in paths})


def _with_contents(root: Path, home: Path) -> Iterator[str]:
    # A folder that holds the build tree, such as /tmp, is no folder of test data.
    if not root.is_dir() or not is_data(root) or home.is_relative_to(root):
        yield str(root)
        return
    yield with_listing(str(root))
    for name, _ in islice(listing(root), _MOST_LISTED):
        yield with_listing(str(root / name))


def evidence_for(kept: KitKept, toolchain: str, snapshot: Snapshot) -> Evidence:
    """Compare a finished cell with today's inputs. The sources are known to be the same."""
    home = Path(kept.home)
    built, kit = Checkpoints(home, None).load(BUILT), kept_in(home)
    if (
        toolchain != kept.toolchain
        or environment.changed_since(kept.environment) != set()
        # Without its folder, nothing says which outside files the cell had.
        or not (built and kit)
        or outside_data_digest(kit, snapshot) != kept.outside_data
    ):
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
