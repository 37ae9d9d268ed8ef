"""Reads a project's sources once for a whole run."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.cmake.analysis.scan import CMakeProjectScan, scan_cmake_project
from harness.cmake.workspace.snapshot import SourceSnapshot, take_source_snapshot
from harness.model.matrix import ProjectSettings
from harness.system.files import digest


@dataclass(frozen=True, kw_only=True)
class ProjectSources:
    """A project's source files, and the scan of its CMake files."""

    project: ProjectSettings
    scan: CMakeProjectScan
    snapshot: SourceSnapshot

    @property
    def asks_git(self) -> bool:
        """Say whether the CMake files mention git, and so may ask it about the checkout."""
        return "git" in self.scan.text.lower()

    @cached_property
    def version(self) -> str:
        """Return a digest of the files' contents, modes and times. A nested make sees the times."""

        def compute() -> str:
            stamps = [(entry.modified, entry.mode) for entry in self.snapshot.entries.values()]
            return digest([self.snapshot.digest(), stamps])

        return self.snapshot.cached_digest("version", compute)

    @cached_property
    def scripts(self) -> str:
        """Return a digest of the CMake files."""

        def compute() -> str:
            contents, endings = self.snapshot.contents.items(), ("CMakeLists.txt", ".cmake")
            return digest([each for each in contents if each[0].endswith(endings)])

        return self.snapshot.cached_digest("scripts", compute)


def read_sources(project: ProjectSettings, excluded: Collection[Path]) -> ProjectSources:
    """Scan and list the project's sources. `excluded` are work directories that may lie in them."""
    scan = scan_cmake_project(project.source)
    root = project.source if project.in_place else project.root
    snapshot = take_source_snapshot(scan, root, excluded)
    return ProjectSources(project=project, scan=scan, snapshot=snapshot)
