"""Runs CMake for a cell."""

import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Event

from harness.cmake import fileapi
from harness.cmake.diagnostics import ConfigureErrors, unused_defines
from harness.cmake.tree import Tree, program
from harness.record.folder import JOURNAL
from harness.system import process
from harness.system.files import digest
from harness.toolchains.recipe import Recipe

# CMake reads these once and caches what it found, so a change must start the tree afresh.
_CACHED_VARIABLES = ("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "GTest_ROOT", "GTEST_ROOT")
# A build tree, a run folder or a virtual environment.
_NOT_SOURCE = {"CMakeCache.txt", JOURNAL, "pyvenv.cfg"}


def configure(
    tree: Tree,
    recipe: Recipe,
    *,
    log: Callable[[str], None],
    note: Callable[[str], None],
    stop: Event,
) -> str | None:
    """Returns the first error, or None if the tree is ready to build."""
    command = [str(program("cmake")), "-S", str(tree.source), "-B", str(tree.build), "-G", "Ninja"]
    command += [f"-DCMAKE_MAKE_PROGRAM={program('ninja')}"]
    command += [f"-D{name}={_verbatim(value)}" for name, value in recipe.defines.items()]
    fingerprint = _fingerprint(command, recipe)
    surroundings = digest([tree.env, list(_file_names(tree.source))])
    if tree.is_sealed(fingerprint, surroundings) and _is_current(tree, stop):
        log("Nothing that CMake reads has changed, so it was not run.")
        return None
    tree.prepare(fingerprint)
    fileapi.request(tree)
    errors = ConfigureErrors()

    def read(line: str) -> None:
        log(line)
        errors.feed(line)

    log(f"$ {shlex.join(command)}")
    outcome = process.run(command, cwd=tree.build, env=tree.env, on_line=read, stop=stop)
    if not outcome.ok:
        return errors.first or f"cmake ended with {outcome.ending}"
    if unused := [n for n in unused_defines(outcome.output) if n in recipe.settings.defines]:
        note(f"the project does not read {', '.join(unused)}. Check the spelling.")
    tree.seal(fingerprint, surroundings)
    return None


def _is_current(tree: Tree, stop: Event) -> bool:
    command: list[str | Path] = [program("ninja"), "-n", "build.ninja"]
    outcome = process.run(command, cwd=tree.build, env=tree.env, stop=stop)
    return outcome.ok and "no work to do" in outcome.output and fileapi.is_answered(tree)


def _file_names(source: Path) -> Iterator[object]:
    """ninja would not notice a new file that the project finds with file(GLOB)."""
    for folder, folders, files in os.walk(source):
        if folder != str(source) and not _NOT_SOURCE.isdisjoint(files):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield folder, sorted(files)


def _verbatim(value: str) -> str:
    """CMake strips a value of trailing blanks, and then of one pair of enclosing single quotes."""
    return f"'{value}'" if value.endswith(("'", " ", "\t")) else value


def _fingerprint(command: list[str], recipe: Recipe) -> str:
    # A compiler that is replaced in place keeps its path, and ninja would not notice.
    programs = [Path(recipe.env[name]) for name in ("CXX", "CUDACXX") if name in recipe.env]
    stamps = [path.stat().st_mtime_ns for path in programs if path.exists()]
    versions = {axis: fact.version for axis, fact in recipe.facts.items()}
    inherited = [os.getenv(name) for name in _CACHED_VARIABLES]
    return digest([command, dict(recipe.env), stamps, versions, inherited])
