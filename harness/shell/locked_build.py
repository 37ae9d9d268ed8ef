"""Finds the build that a run made of a cell, and keeps other runs away from it."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.cmake import (
    BUILT,
    OBJECT_SUFFIXES,
    CheckpointStore,
    hold_shared_files,
    lock_cell_dir,
    ninja_steps,
)
from harness.model.events import BuildSaved
from harness.pipeline import BuiltCell, load_built_cell
from harness.system.files import contains

_DEBUG_FLAG = re.compile(
    r"(?<!\S)(?:-Xcompiler=)?(?:-g(?:gdb|lldb|dwarf-?\d?|line-\S+)?(\d)?|[-/]Z[7iI])(?!\S)"
)
_ELF = re.compile(rb"\A\x7fELF")


@dataclass(frozen=True)
class LockedBuild:
    """A built cell whose directory this process has locked."""

    cell: BuiltCell

    @property
    def generated_sources(self) -> list[Path]:
        """Return the files that the build added to the cell's source copy, or changed there."""
        checkpoint = CheckpointStore(self.cell.tree.home, None).load(BUILT)
        changed = checkpoint.source_copy.items() if checkpoint else ()
        return [self.cell.top / name for name, status in changed if status and status.is_file]

    @property
    def has_debug_information(self) -> bool:
        """Return whether most of the cell's sources were compiled with debug information."""
        levels = [_DEBUG_FLAG.findall(command) for command in self._compiles().values()]
        return 2 * sum(each[-1:] not in ([], ["0"]) for each in levels) >= len(levels)

    @property
    def is_stripped(self) -> bool:
        """Return whether the project has taken the debug information out of all its programs."""
        programs = [path for path in self.cell.fresh if contains(path, [_ELF])]
        return bool(programs) and not any(contains(path, [b".debug_"]) for path in programs)

    def compile_flags(self) -> dict[str, set[str]]:
        """Return each object's flags, in a form that is the same with and without `-g`."""
        top, home = self.cell.top.as_posix(), self.cell.tree.home.as_posix()
        return {
            output: set(_DEBUG_FLAG.sub("", command.replace(top, "").replace(home, "")).split())
            for output, command in self._compiles().items()
        }

    def _compiles(self) -> dict[str, str]:
        steps = ninja_steps(self.cell.tree.build)
        return {
            step.output: step.command for step in steps if step.output.endswith(OBJECT_SUFFIXES)
        }


def lock_build(
    saved: BuildSaved, held: ExitStack, stop: Event, note: Callable[[str], None]
) -> LockedBuild | None:
    """Lock the directory of a saved build until `held` closes. Return None if the build is gone."""
    home = Path(saved.home)
    if not home.is_dir():
        return None
    with ExitStack() as attempt:
        lock_cell_dir(home, attempt, stop, lambda: note("waiting for a run that uses this cell"))
        if not (built := load_built_cell(home)):
            return None
        if built.top != built.original:
            hold_shared_files(home, built.top, attempt, stop)
        if built.build_id != saved.build_id:
            note(f"{saved.cell} has been built again since that run, and this is the later build")
        held.push(attempt.pop_all())
    return LockedBuild(built)
