"""Runs ninja for a cell, and works out which programs can be trusted afterwards."""

import os
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.cmake.diagnostics import STATUS, BuildErrors
from harness.cmake.tree import Tree, program
from harness.system import process


@dataclass(frozen=True, kw_only=True)
class Built:
    error: str | None
    fresh: frozenset[Path]
    """The programs made from today's sources. Any other on disk is left from an earlier run."""


def build(
    tree: Tree,
    targets: Sequence[str],
    programs: Collection[Path],
    *,
    makeflags: str,
    log: Callable[[str], None],
    progress: Callable[[int, int], None],
    stop: Event,
) -> Built:
    goals = list(targets) or ["all"]
    # No -j: it would turn the jobserver off. -k 0 builds whatever an error does not block.
    command = [str(program("ninja")), "-C", str(tree.build), "-k", "0", "--", *goals]
    # LANGUAGE keeps diagnostics in the English that we parse, and leaves the encoding alone.
    env = tree.env | {"MAKEFLAGS": makeflags, "NINJA_STATUS": "[%f/%t] ", "LANGUAGE": "C"}
    errors = BuildErrors()

    def read(line: str) -> None:
        log(line)
        errors.feed(line)
        if status := STATUS.match(line):
            progress(int(status[1]), int(status[2]))

    log(f"$ {shlex.join(command)}")
    outcome = process.run(command, env=env, on_line=read, stop=stop)
    error = None if outcome.ok else errors.first or f"ninja ended with {outcome.ending}"
    if error and not errors.kept_going:
        return Built(error=error, fresh=frozenset())
    wanted = {Path(os.path.normpath(tree.build / name)) for name in _needed_for(tree, goals)}
    made = [path for path in programs if path in wanted and path.exists()]
    if error:
        made = [path for path in made if not _blocked(tree, path, errors.failed)]
    return Built(error=error, fresh=frozenset(made))


def _needed_for(tree: Tree, goals: Sequence[str]) -> set[str]:
    """The goals, and every file that they are made from, by ninja's names."""
    names = set(goals)
    command: list[str | Path] = [program("ninja"), "-t", "inputs", "-E", *goals]
    process.run(command, cwd=tree.build, on_line=names.add)
    return names


def _blocked(tree: Tree, path: Path, failed: Iterable[str]) -> bool:
    name = path.relative_to(tree.build) if path.is_relative_to(tree.build) else path
    needed = _needed_for(tree, [str(name)])
    return any(f" {file} " in f" {outputs} " for outputs in failed for file in needed)
