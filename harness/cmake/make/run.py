"""Runs GNU make for a cell."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from harness.cmake.introspect import makefiles, ninja_graph
from harness.cmake.make.output import MakeOutputReader
from harness.cmake.native_build import BuildCommand, BuildOutputReader, NativeBuild
from harness.system import process
from harness.toolchains import CMakeGenerator


@dataclass(frozen=True, kw_only=True)
class MakeBuild(NativeBuild):
    """One build of some goals with make."""

    tool = "make"
    generator: CMakeGenerator
    is_serial: bool = False

    @contextmanager
    def sharing_cores(self) -> Iterator[BuildCommand]:
        if self.is_serial:
            yield self.with_jobs(1)
        else:
            starter, makeflags = self.resources.jobserver.for_make(self.generator.make_version)
            yield BuildCommand(self._words(), makeflags=makeflags, starter=starter)

    def with_jobs(self, jobs: int) -> BuildCommand:
        return BuildCommand(self._words(f"-j{1 if self.is_serial else jobs}"))

    def reader(self, emit: Callable[[str], None]) -> BuildOutputReader:
        return MakeOutputReader(emit, lambda output: self._commands.get(output, ""))

    @cached_property
    def _commands(self) -> dict[str, str]:
        return {step.output: step.command for step in ninja_graph.ninja_steps(self.tree.build)}

    def _words(self, *flags: str) -> list[str]:
        # -k builds whatever an error does not block, and -O keeps the output of each step together.
        start = [str(self.generator.make), "-C", str(self.tree.build), "-k", "-Otarget"]
        return [*start, "--no-print-directory", *flags, *self._goal_arguments()]

    def _goal_arguments(self) -> list[str]:
        """Return the arguments that name the goals, and prepare make's count of its progress.

        The top Makefile builds its goals one by one, so the one below it is used where it can be.
        """
        if list(self.goals) == ["all"]:
            return ["all"]
        targets = makefiles.GeneratedMakefile(self.tree.build / makefiles.TARGETS_MAKEFILE)
        rules = {name: name for name in targets.inputs if name.rpartition("/")[2] == "all"}
        for name, home in makefiles.target_dirs(targets).items():
            # A goal may be one object, which make builds only as a part of its target.
            objects = (goal for goal in self.goals if goal.startswith(f"{home}/"))
            rules |= dict.fromkeys([name, *objects], f"{home}/all")
        if not rules.keys() >= {*self.goals}:
            return ["--", *self.goals]
        recipes = " ".join(line for recipe in targets.recipes.values() for line in recipe)
        marks = {*",".join(re.findall(r"--progress-num=([\d,]+)", recipes)).split(",")}
        start = ["-E", "cmake_progress_start", str(self.tree.build / "CMakeFiles"), str(len(marks))]
        process.run_process([self.tree.program("cmake"), *start], stop=self.resources.stop)
        return ["-f", makefiles.TARGETS_MAKEFILE, "--", *(rules[goal] for goal in self.goals)]
