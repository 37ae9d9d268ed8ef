"""Runs ninja for a cell."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from harness.cmake.cell_dir import build_tool_path
from harness.cmake.native_build import BuildCommand, NativeBuild
from harness.cmake.ninja.wrapper import WRAPPER_ARGUMENTS


@dataclass(frozen=True)
class NinjaBuild(NativeBuild):
    """One build of some goals with ninja."""

    tool = "ninja"
    additions: Callable[[], AbstractContextManager[bool]] = lambda: nullcontext(False)
    """This surrounds the first attempt, and says whether it has written a wrapper manifest."""

    @contextmanager
    def sharing_cores(self) -> Iterator[BuildCommand]:
        with self.additions() as is_wrapped:
            # A -j flag would turn the jobserver off.
            words = self._words(*(WRAPPER_ARGUMENTS if is_wrapped else ["--"]))
            yield BuildCommand(words, makeflags=self.resources.jobserver.makeflags)

    def with_jobs(self, jobs: int) -> BuildCommand:
        return BuildCommand(self._words(f"-j{jobs}", "--"))

    def _words(self, *arguments: str) -> list[str]:
        # -k 0 builds whatever an error does not block.
        start = [str(build_tool_path("ninja")), "-C", str(self.tree.build), "-k", "0"]
        return [*start, *arguments, *self.goals]
