"""Puts other objects in the place of a private build's own, for ninja to link."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from harness.cmake import graph
from harness.system.files import digest, replacing
from harness.triage.lab.build import Build


class Mixer:
    def __init__(self, build: Build, scratch: Path) -> None:
        self._build, self._scratch = build, scratch
        self._placed: dict[str, Path] = {}
        self._originals: dict[str, Path] = {}

    def arrange(self, files: Mapping[str, Path]) -> None:
        """Every object that is not among these becomes the build's own again."""
        folder = self._build.folder
        changed = [n for n in {*files, *self._placed} if files.get(n) != self._placed.get(n)]
        for name in (name for name in changed if name not in self._originals):
            self._originals[name] = self._scratch / digest([folder, name])
            shutil.copyfile(folder / name, self._originals[name])
        for made in {m for name in changed for m in graph.made_from(self._build.kit.tree, name)}:
            (folder / made).unlink(missing_ok=True)
        for name in changed:
            # With a new time, ninja would take its list of headers for stale, and compile it.
            status = (folder / name).stat()
            with replacing(folder / name) as draft:
                shutil.copyfile(files.get(name, self._originals[name]), draft)
                os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        self._placed = dict(files)
