"""Runs MSBuild for a cell, and puts what it prints into ninja's form."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PureWindowsPath

from harness.cmake.native_build import BuildCommand, BuildOutputReader, NativeBuild

_TARGETS = {"all": "ALL_BUILD", "install": "INSTALL", "package": "PACKAGE", "test": "RUN_TESTS"}
_OF_PROJECT = re.compile(r"\s*(?:\d+>)?(.*) \[([^\[\]]+\.vcxproj)\]")
_ERROR = re.compile(r": (fatal )?error\b")


@dataclass(frozen=True, kw_only=True)
class MSBuildBuild(NativeBuild):
    """One build of some goals with MSBuild."""

    tool = "MSBuild"
    config: str

    @contextmanager
    def sharing_cores(self) -> Iterator[BuildCommand]:
        """Hold this build's share of the free cores throughout, since MSBuild has no jobserver."""
        jobserver = self.resources.jobserver
        further = jobserver.take(self.resources.share() - 1)
        try:
            yield self.with_jobs(1 + further)
        finally:
            jobserver.give(further)

    def with_jobs(self, jobs: int) -> BuildCommand:
        start = [str(self.tree.program("cmake")), "--build", str(self.tree.build)]
        return BuildCommand([*start, *msbuild_arguments(self.goals, self.config, jobs)])

    def reader(self, emit: Callable[[str], None]) -> BuildOutputReader:
        return MSBuildOutputReader(emit)


def visual_studio_targets(goals: Sequence[str]) -> list[str]:
    """Return the goals under the names that the Visual Studio generators give them."""
    return [_TARGETS.get(goal, goal) for goal in goals]


def msbuild_arguments(goals: Sequence[str], config: str, jobs: int) -> list[str]:
    """Return the arguments of `cmake --build` that build the goals with at most this many jobs."""
    # /m alone limits the projects, each of which could start as many compilers again.
    limits = ["UseMultiToolTask=true", "EnforceProcessCountAcrossBuilds=true"]
    limits += [f"MultiProcMaxCount={jobs}", f"CL_MPCount={jobs}"]
    # A node that stayed behind would serve the next cell with this one's environment.
    native = [f"/m:{jobs}", "/nodeReuse:false", "/verbosity:minimal", *(f"/p:{p}" for p in limits)]
    return ["--config", config, "--target", *visual_studio_targets(goals), "--", *native]


class MSBuildOutputReader(BuildOutputReader):
    """A reader that makes one step of each project, which MSBuild names after each diagnostic."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        super().__init__(emit)
        self._by_project: dict[str, list[str]] = {}

    def feed(self, line: str) -> None:
        if found := _OF_PROJECT.fullmatch(line):
            self._by_project.setdefault(found[2], []).append(found[1])
        elif line.startswith("MSBUILD : error"):
            self._by_project.setdefault("ALL_BUILD.vcxproj", []).append(line)
        else:
            self._emit(line)

    def close(self) -> None:
        projects, self._by_project = self._by_project, {}
        for number, (path, lines) in enumerate(projects.items(), 1):
            name = PureWindowsPath(path).name
            self._emit(f"[{number}/{len(projects)}] Building {name}")
            if any(map(_ERROR.search, lines)):
                lines[:0] = [f"FAILED: {name}", f"MSBuild {path}"]
            for line in lines:
                self._emit(line)
