"""A project's sources, as one run found them."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.cmake.snapshot import Snapshot, take
from harness.cmake.survey import Survey, survey
from harness.model.matrix import Project
from harness.system.files import digest


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The project's files, and what its CMake files say."""

    project: Project
    survey: Survey
    snapshot: Snapshot

    @property
    def asks_git(self) -> bool:
        return "git" in self.survey.text.lower()

    @cached_property
    def version(self) -> str:
        """A digest of all that a view shows of the files. A nested make would see their times."""
        stamps = [(entry.modified, entry.mode) for entry in self.snapshot.entries.values()]
        return digest([self.snapshot.digest(), stamps])

    @cached_property
    def scripts(self) -> str:
        """A digest of the CMake files."""
        contents = self.snapshot.contents.items()
        return digest([each for each in contents if each[0].endswith(("CMakeLists.txt", ".cmake"))])


def read_sources(project: Project, excluded: Collection[Path]) -> Sources:
    found = survey(project.source)
    snapshot = take(found, project.source if project.in_place else project.root, excluded)
    return Sources(project=project, survey=found, snapshot=snapshot)
