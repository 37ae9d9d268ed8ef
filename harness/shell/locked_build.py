"""Finds the build that a run made of a cell, and keeps other runs away from it."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.cmake import (
    BUILT,
    CheckpointStore,
    hold_shared_files,
    lock_cell_dir,
    read_code_model,
)
from harness.model.events import BuildSaved
from harness.pipeline import BuiltCell, load_built_cell

_DEBUG_FLAG = re.compile(r"(?<!\S)(?:-g(?:gdb|lldb|dwarf-?\d?|line-\S+)?(\d)?|[-/]Z[7iI])(?!\S)")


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
        targets = read_code_model(self.cell.tree).targets.values()
        levels = [_DEBUG_FLAG.findall(unit.flags) for target in targets for unit in target.units]
        return 2 * sum(each[-1:] not in ([], ["0"]) for each in levels) >= len(levels)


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
