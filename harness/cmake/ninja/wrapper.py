"""Adds the harness's own edges to a build, in a manifest that includes CMake's `build.ninja`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.introspect.manifest_edges import ninja_paths
from harness.system import process

WRAPPER_DIR = "../.harness-ninja"
"""The manifest and the files of its edges are here, as seen from the build tree."""
_MANIFEST, _PLAIN = f"{WRAPPER_DIR}/build.ninja", f"{WRAPPER_DIR}/plain.ninja"
_GOAL = f"{WRAPPER_DIR}/goal"
WRAPPER_ARGUMENTS = ("-f", _MANIFEST, "--", _GOAL)
"""ninja is given these in front of the project's goals."""


def wrapper_dir(tree: CellDirectory) -> Path:
    """Return the absolute path of `WRAPPER_DIR`."""
    return Path(os.path.normpath(tree.build / WRAPPER_DIR))


def ninja_command(*words: str) -> str:
    """Return a command as the value of a manifest's variable."""
    return process.command_line(words).replace("$", "$$")


@contextmanager
def wrapper_manifest(
    tree: CellDirectory, lines: Sequence[str], goals: Sequence[str]
) -> Iterator[bool]:
    """Write a manifest with these further lines and goals, and yield whether there are any.

    If CMake generates the build again, the lines are dropped, as they may name files that are gone.
    """
    if not lines:
        yield False
        return
    # ninja brings only the manifest that it was given up to date, so that depends on CMake's.
    plain = ["include build.ninja", f"build {_MANIFEST}: phony build.ninja"]
    plain.append(f"build {_GOAL}: phony")
    reset = ninja_command(str(build_tool_path("cmake")), "-E", "copy", _PLAIN, _MANIFEST)
    full = ["include build.ninja", *lines, f"build {_GOAL}: phony {ninja_paths(goals)}"]
    full += ["rule harness_reset", f"  command = {reset}", "  generator = 1"]
    full += ["  description = Dropping the harness's additions to the old build"]
    full += [f"build {_MANIFEST}: harness_reset build.ninja"]
    _write(tree, _PLAIN, plain)
    _write(tree, _MANIFEST, full)
    yield True
    # The command in the log then still works.
    _write(tree, _MANIFEST, plain)


def _write(tree: CellDirectory, name: str, lines: Sequence[str]) -> None:
    wrapper_dir(tree).mkdir(exist_ok=True)
    (tree.build / name).write_bytes(os.fsencode("\n".join([*lines, ""])))
