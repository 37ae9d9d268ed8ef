"""Decides whether a cell's results in an interrupted run are still results of today's inputs."""

import os
import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from pathlib import Path

from harness.cmake import (
    BUILT,
    CheckpointStore,
    SourceSnapshot,
    files_made,
    first_changed_path,
    variables_changed_since,
)
from harness.model.events import BuildSaved
from harness.pipeline.built_cell import load_built_cell
from harness.pipeline.test_inputs.data_files import has_outside_data_changed
from harness.system.files import contains, digest
from harness.toolchains import BuildConfig, CompilerIdentity

# The loader, the C library, interpreters and runtimes read these, though no program names them.
_READ_BY_RUNTIMES = re.compile(
    r"PATH|LANG\w*|TZ|(LD|DYLD|LC|GLIBC|MALLOC|GTEST|G?OMP|OMPI|NCCL|HSA|SYCL|ONEAPI|WINE)_?\w*"
    r"|\w+SAN_\w+|PYTHON\w+|PYTEST_\w+|CUDA_(?!VISIBLE_DEVICES)\w+"
)


class InputChange(Enum):
    """How a cell's inputs compare with those of an interrupted run, before it is built again."""

    SAME = auto()
    UNKNOWN = auto()
    CHANGED = auto()
    """An input of its build has changed, which may or may not change its programs."""
    OTHER_DATA = auto()
    """A file that its tests may read may have changed."""


def toolchain_digest(config: BuildConfig, compilers: Iterable[CompilerIdentity]) -> str:
    """Return a digest of a cell's compilers, defines, flags and variables."""
    return digest([dict(config.defines), dict(config.env), [each.digest for each in compilers]])


def compare_inputs(
    saved: BuildSaved, toolchain: str, snapshot: SourceSnapshot, stopped: float
) -> InputChange:
    """Compare a cell with today's inputs. The sources are known to be the same.

    `stopped` is when its run stopped. What changed before that may have been written by its tests.
    """
    home = Path(saved.home)
    checkpoint, built = CheckpointStore(home, None).load(BUILT), load_built_cell(home)
    if not (checkpoint and built):
        return InputChange.OTHER_DATA  # Nothing shows any more which files its tests may read.
    made = files_made(built.tree, built.top, checkpoint)
    files = [file for file in made if file.name != "CMakeCache.txt"]
    files += [snapshot.top / name for name in snapshot.contents]
    if has_outside_data_changed(built, saved.outside_data, files, int(stopped * 1e9)):
        return InputChange.OTHER_DATA
    if toolchain != saved.toolchain or variables_changed_since(saved.environment) != set():
        return InputChange.CHANGED
    if checkpoint.unknown or checkpoint.id != saved.checkpoint:
        return InputChange.UNKNOWN
    return InputChange.CHANGED if first_changed_path(checkpoint.read) else InputChange.SAME


def may_read_a_changed_variable(saved: BuildSaved, files: Collection[Path]) -> bool:
    """Return whether tests that are made of these files may see a change in the environment.

    A CI job that is restarted has variables of its own, which mean nothing to its tests.
    """
    if (changed := variables_changed_since(saved.environment)) is None:
        return True
    if any(map(_READ_BY_RUNTIMES.fullmatch, changed)):
        return True
    names = [os.fsencode(name) for name in changed]
    return bool(names) and any(contains(file, names) for file in files)
