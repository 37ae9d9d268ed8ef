"""Replaces objects in a private build tree with others, so that ninja links those instead."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from harness.cmake import files_made_from
from harness.system.files import digest, replacing
from harness.triage.experiments.build_tree import ExperimentBuildTree


class ObjectFileSwapper:
    """Swaps object files into one build tree, and restores the originals."""

    def __init__(self, build: ExperimentBuildTree, scratch: Path) -> None:
        self._build, self._scratch = build, scratch
        self._placed: dict[str, Path] = {}
        self._originals: dict[str, Path] = {}

    def arrange(self, files: Mapping[str, Path]) -> None:
        """Put these files in place of the named objects, and restore every other object."""
        directory = self._build.directory
        changed = [n for n in {*files, *self._placed} if files.get(n) != self._placed.get(n)]
        for name in (name for name in changed if name not in self._originals):
            self._originals[name] = self._scratch / digest([directory, name])
            shutil.copyfile(directory / name, self._originals[name])
        for made in {
            m for name in changed for m in files_made_from(self._build.built_cell.tree, name)
        }:
            (directory / made).unlink(missing_ok=True)
        for name in changed:
            # Keep the time, or ninja would take the object's header list for stale and recompile
            # it.
            status = (directory / name).stat()
            with replacing(directory / name) as draft:
                shutil.copyfile(files.get(name, self._originals[name]), draft)
                os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        self._placed = dict(files)
