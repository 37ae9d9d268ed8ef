"""Runs the build tool for a cell, and works out which programs can be trusted afterwards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import ClassVar

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.diagnostics.collect import BuildDiagnosticsCollector
from harness.cmake.diagnostics.first_error import NINJA_STATUS_LINE, BuildErrorParser
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.build_graph import BuildGraph
from harness.cmake.ninja.launchers import CompilerLaunchers
from harness.model.errors import HostError
from harness.model.results import CompilerDiagnostic
from harness.scheduler.build_throttle import BuildThrottle
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.wait_clock import timed_entry
from harness.system import process

# These would turn a build's jobserver off, or have CMake print in colour.
_OVERRIDING = ("CMAKE_BUILD_PARALLEL_LEVEL", "GNUMAKEFLAGS", "MAKE_TERMOUT")


@dataclass(frozen=True, kw_only=True)
class BuildResult:
    """The result of building a cell: its first error, its diagnostics and its usable programs."""

    error: str | None
    fresh: frozenset[Path]
    """These programs were made from the current sources. Any other is missing or out of date."""
    unbuilt: frozenset[Path] = frozenset()
    """If the build failed, these are the other programs that the goals need."""
    failed: tuple[str, ...] = ()
    """This has the outputs of each step that failed, with spaces between them."""
    diagnostics: tuple[CompilerDiagnostic, ...] = ()
    compiled: dict[str, float] = field(default_factory=dict)
    """This gives the seconds that each object took, for those that were really compiled."""


@dataclass(frozen=True, kw_only=True)
class BuildResources:
    """The jobserver, the memory throttle and the stop signal that all builds of a run share."""

    jobserver: Jobserver
    throttle: BuildThrottle
    share: Callable[[], int]
    """This returns the number of jobs for a nested build that cannot use the jobserver."""
    stop: Event
    variables: Mapping[str, str] = field(default_factory=dict)
    """The build's programs get these too. They are no input of the build, and no test sees them."""
    was_refused_a_download: Callable[[], bool] = lambda: False


@dataclass(frozen=True, kw_only=True)
class BuildObserver:
    """The callbacks through which a build reports its log, its notes and its progress."""

    log: Callable[[str], None]
    note: Callable[[str], None]
    started: Callable[[], None]
    progress: Callable[[int, int], None]


@dataclass(frozen=True)
class BuildCommand:
    """The command line of a build tool, and how it is told of the jobserver."""

    words: Sequence[str]
    makeflags: str = ""
    starter: Sequence[str] = ()
    """These words go in front, and are left out of the log, whose command works without them."""


class BuildOutputReader:
    """A reader that passes a build tool's output on in ninja's form. This one is for ninja."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self.unfinished: list[str] = []
        """The tool gave up on these names of its graph, besides the steps that failed."""

    def feed(self, line: str) -> None:
        self._emit(line)

    def close(self) -> None:
        """Pass on whatever is still held back."""


@dataclass(frozen=True)
class NativeBuild(ABC):
    """One build of some goals, which is retried if a step runs out of memory."""

    tool: ClassVar[str]
    tree: CellDirectory
    goals: Sequence[str]
    launchers: CompilerLaunchers
    resources: BuildResources
    observer: BuildObserver

    @abstractmethod
    def sharing_cores(self) -> AbstractContextManager[BuildCommand]:
        """Yield the command of the first attempt, which takes its cores from the run's pool."""

    @abstractmethod
    def with_jobs(self, jobs: int) -> BuildCommand:
        """Return the command that builds with this many jobs, whose cores are held already."""

    def reader(self, emit: Callable[[str], None]) -> BuildOutputReader:
        """Return a reader for the output of one attempt."""
        return BuildOutputReader(emit)

    def run(self, programs: Collection[Path], variables: Mapping[str, str]) -> BuildResult:
        """Build the goals with these further variables, and work out which programs are usable.

        Raise HostError if the build failed only because it ran out of memory.
        """
        tree, goals = self.tree, self.goals
        errors, error = self._run_within_memory({**self.launchers.start(), **variables})
        self.launchers.log_explanations()
        gave_up = error and not errors.kept_going
        blocked = [*errors.failed, *errors.unfinished]
        fresh = frozenset(() if gave_up else usable_programs(tree, goals, programs, blocked))
        unbuilt = frozenset(programs if error else ()) - fresh
        # A ninja that gave up may not be able to say what the goals need.
        if unbuilt and not gave_up:
            unbuilt &= ninja_graph.needed_by_goals(tree, goals, unbuilt)
        reused = self.launchers.reused()
        return BuildResult(
            error=error,
            fresh=fresh,
            unbuilt=unbuilt,
            failed=tuple(errors.failed),
            diagnostics=self._collector.conclude(self.observer.note),
            compiled=ninja_graph.compile_times(tree.build, self._collector.made, reused),
        )

    @cached_property
    def _collector(self) -> BuildDiagnosticsCollector:
        return BuildDiagnosticsCollector(self.tree)

    def _run_within_memory(self, variables: dict[str, str]) -> tuple[BuildErrorParser, str | None]:
        """Run the tool, and again with fewer jobs if a step ran out of memory.

        Return the errors of the last attempt, and the first of them as text.
        """
        throttle, jobserver = self.resources.throttle, self.resources.jobserver
        with timed_entry(throttle.join()):
            self.observer.started()
            with self.sharing_cores() as command:
                errors, error = self._run_once(command, self.resources.share(), variables)
        killed = again = set(errors.out_of_memory)
        for most in sorted({max(1, jobserver.jobs // 4), 1}, reverse=True):
            if again:
                with timed_entry(throttle.alone(most)) as jobs:
                    errors, error = self._run_once(self.with_jobs(jobs), jobs, variables)
                again = set(errors.out_of_memory)
        if killed.difference(errors.failed):
            text = "a build step ran out of memory, and succeeded with fewer parallel jobs"
            self.observer.note(text)
        if errors.out_of_memory and errors.out_of_memory == errors.failed:
            raise HostError(
                f"the build step that makes {errors.out_of_memory[0]} ran out of memory, even with "
                "no other build running. Give the machine or the container more memory."
            )
        return errors, error

    def _run_once(
        self, command: BuildCommand, jobs: int, variables: Mapping[str, str]
    ) -> tuple[BuildErrorParser, str | None]:
        """Run the tool once. Return its parsed errors, and the first of them as text."""
        # LANGUAGE keeps diagnostics in the English that we parse, and leaves the encoding alone.
        env = {**self.tree.env, **variables, "NINJA_STATUS": "[%f/%t] ", "LANGUAGE": "C"}
        env |= self.resources.variables
        env["CLICOLOR_FORCE"] = "0"  # In colour, a failed job would not be seen.
        env["MAKEFLAGS"] = command.makeflags
        env["MAX_JOBS"] = self.tree.variables.get("MAX_JOBS", str(jobs))
        for name in _OVERRIDING:
            env.pop(name, None)
        errors = BuildErrorParser()

        def read(line: str) -> None:
            self.observer.log(line)
            collect(line)
            errors.feed(line)
            if status := NINJA_STATUS_LINE.match(line):
                self.observer.progress(int(status[1]), int(status[2]))

        self.observer.log(f"$ {process.command_line(command.words)}")
        words, stop = [*command.starter, *command.words], self.resources.stop
        with self._collector.recording() as collect, closing(self.reader(read)) as reader:
            result = process.run_process(words, env=env, on_line=reader.feed, stop=stop)
        if self.tool != "ninja":
            # The others do not say that they have built all they could, but they do unless killed.
            errors.kept_going = bool(errors.failed) and (result.code or 0) > 0
            errors.unfinished = [] if result.ok else reader.unfinished
        ending = f"{self.tool} ended with {result.ending}"
        return errors, None if result.ok else errors.first or ending


def usable_programs(
    tree: CellDirectory, goals: Sequence[str], programs: Collection[Path], failed: Sequence[str]
) -> list[Path]:
    """Return the programs that the goals need, and that no failed step has kept from being made."""
    wanted = ninja_graph.needed_by_goals(tree, goals, programs)
    blocked = BuildGraph.of(tree, goals).blocked_by(failed) if failed and wanted else ()
    wanted -= ninja_graph.paths_named(tree, blocked, wanted)
    return [path for path in programs if path in wanted and path.exists()]
