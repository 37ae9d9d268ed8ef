"""Runs ninja for a cell, and works out which programs can be trusted afterwards."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Event

from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.diagnostics.collect import BuildDiagnosticsCollector
from harness.cmake.diagnostics.first_error import NINJA_STATUS_LINE, BuildErrorParser
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.build_graph import BuildGraph
from harness.cmake.ninja.launchers import CompilerLaunchers
from harness.cmake.ninja.wrapper import WRAPPER_ARGUMENTS
from harness.model.errors import HostError
from harness.model.results import CompilerDiagnostic
from harness.scheduler.build_throttle import BuildThrottle
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.wait_clock import timed_entry
from harness.system import process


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


@dataclass(frozen=True, kw_only=True)
class BuildObserver:
    """The callbacks through which a build reports its log, its notes and its progress."""

    log: Callable[[str], None]
    note: Callable[[str], None]
    started: Callable[[], None]
    progress: Callable[[int, int], None]


@dataclass(frozen=True)
class NinjaBuild:
    """One build of some goals with ninja, which is retried if a step runs out of memory."""

    tree: CellDirectory
    goals: Sequence[str]
    launchers: CompilerLaunchers
    resources: BuildResources
    observer: BuildObserver
    additions: Callable[[], AbstractContextManager[bool]] = lambda: nullcontext(False)
    """This surrounds the first attempt, and says whether it has written a wrapper manifest."""

    def run(self, programs: Collection[Path], variables: Mapping[str, str]) -> BuildResult:
        """Build the goals with these further variables, and work out which programs are usable.

        Raise HostError if the build failed only because it ran out of memory.
        """
        tree, goals = self.tree, self.goals
        errors, error = self._run_within_memory({**self.launchers.start(), **variables})
        self.launchers.log_explanations()
        gave_up = error and not errors.kept_going
        fresh = frozenset(() if gave_up else usable_programs(tree, goals, programs, errors.failed))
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
        """Run ninja, and again with fewer jobs if a step ran out of memory.

        Return the errors of the last attempt, and the first of them as text.
        """
        throttle, jobserver = self.resources.throttle, self.resources.jobserver
        with timed_entry(throttle.join()):
            self.observer.started()
            # A -j flag would turn the jobserver off.
            variables["MAKEFLAGS"] = jobserver.makeflags
            with self.additions() as is_wrapped:
                arguments = [*(WRAPPER_ARGUMENTS if is_wrapped else ["--"]), *self.goals]
                errors, error = self._run_once(arguments, self.resources.share(), variables)
        killed = again = set(errors.out_of_memory)
        variables["MAKEFLAGS"] = ""
        for most in sorted({max(1, jobserver.jobs // 4), 1}, reverse=True):
            if again:
                with timed_entry(throttle.alone(most)) as jobs:
                    errors, error = self._run_once(
                        [f"-j{jobs}", "--", *self.goals], jobs, variables
                    )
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
        self, arguments: list[str], jobs: int, variables: Mapping[str, str]
    ) -> tuple[BuildErrorParser, str | None]:
        """Run ninja once. Return its parsed errors, and the first of them as text."""
        # -k 0 builds whatever an error does not block.
        command = [str(build_tool_path("ninja")), "-C", str(self.tree.build), "-k", "0", *arguments]
        # LANGUAGE keeps diagnostics in the English that we parse, and leaves the encoding alone.
        env = {**self.tree.env, **variables, "NINJA_STATUS": "[%f/%t] ", "LANGUAGE": "C"}
        env["CLICOLOR_FORCE"] = "0"  # In colour, a failed job would not be seen.
        env["MAX_JOBS"] = self.tree.variables.get("MAX_JOBS", str(jobs))
        env.pop("CMAKE_BUILD_PARALLEL_LEVEL", None)  # It would turn a nested build's jobserver off.
        errors = BuildErrorParser()

        def read(line: str) -> None:
            self.observer.log(line)
            collect(line)
            errors.feed(line)
            if status := NINJA_STATUS_LINE.match(line):
                self.observer.progress(int(status[1]), int(status[2]))

        self.observer.log(f"$ {process.command_line(command)}")
        with self._collector.recording() as collect:
            result = process.run_process(command, env=env, on_line=read, stop=self.resources.stop)
        return errors, None if result.ok else errors.first or f"ninja ended with {result.ending}"


def usable_programs(
    tree: CellDirectory, goals: Sequence[str], programs: Collection[Path], failed: Sequence[str]
) -> list[Path]:
    """Return the programs that the goals need, and that no failed step has kept from being made."""
    wanted = ninja_graph.needed_by_goals(tree, goals, programs)
    blocked = BuildGraph.of(tree, goals).blocked_by(failed) if failed and wanted else ()
    wanted -= ninja_graph.paths_named(tree, blocked, wanted)
    return [path for path in programs if path in wanted and path.exists()]
