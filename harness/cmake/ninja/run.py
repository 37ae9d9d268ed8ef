"""Runs ninja for a cell, and works out which programs can be trusted afterwards."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.diagnostics.collect import BuildDiagnosticsCollector
from harness.cmake.diagnostics.first_error import NINJA_STATUS_LINE, BuildErrorParser
from harness.cmake.introspect import ninja_graph
from harness.cmake.ninja.compile_times import compile_times
from harness.cmake.ninja.launchers import CompilerLaunchers
from harness.launcher.settings import LAUNCHER_SETTINGS_VARIABLE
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
    """These programs were made from the current sources.

    Any other was not built, or not in full.
    """
    unbuilt: frozenset[Path] = frozenset()
    """If the build failed, these are the other programs that the goals need."""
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


def run_ninja(
    tree: CellDirectory,
    goals: Sequence[str],
    programs: Collection[Path],
    *,
    launchers: CompilerLaunchers,
    build_resources: BuildResources,
    observer: BuildObserver,
    variables: Mapping[str, str] | None = None,
) -> BuildResult:
    """Build the goals with ninja, and return the result.

    Raise HostError if the build failed only because it ran out of memory.
    """
    transcript, variables = (
        BuildDiagnosticsCollector(tree),
        {**launchers.start(), **(variables or {})},
    )
    errors, error = _build_within_memory(
        tree, goals, variables, build_resources, observer, transcript
    )
    launchers.log_explanations()
    gave_up = error and not errors.kept_going
    fresh = frozenset(() if gave_up else usable_programs(tree, goals, programs, errors.failed))
    # A ninja that gave up may not be able to say what the goals need.
    wanted = (
        ninja_graph.ninja_input_paths(tree, goals)
        if error and programs and not gave_up
        else programs
    )
    return BuildResult(
        error=error,
        fresh=fresh,
        unbuilt=frozenset(p for p in programs if error and p in wanted and p not in fresh),
        diagnostics=transcript.conclude(observer.note),
        compiled=compile_times(tree.build, transcript.made, launchers.reused()),
    )


def _build_within_memory(
    tree: CellDirectory,
    goals: Sequence[str],
    variables: Mapping[str, str],
    build_resources: BuildResources,
    observer: BuildObserver,
    transcript: BuildDiagnosticsCollector,
) -> tuple[BuildErrorParser, str | None]:
    """Run ninja, and again with fewer jobs if a step ran out of memory.

    Return the errors of the last attempt, and the first of them as text.
    """

    def ninja(
        flags: list[str], jobs: int, own: dict[str, str]
    ) -> tuple[BuildErrorParser, str | None]:
        env = {**tree.env, **variables, **own}
        env["MAX_JOBS"] = tree.variables.get("MAX_JOBS", str(jobs))
        env.pop("CMAKE_BUILD_PARALLEL_LEVEL", None)  # It would turn a nested build's jobserver off.
        with transcript.recording() as keep:
            return _run_ninja_once(
                tree, [*flags, "--", *goals], env, observer, keep, build_resources.stop
            )

    with timed_entry(build_resources.throttle.join()):
        observer.started()
        # A -j flag would turn the jobserver off.
        errors, error = ninja(
            [], build_resources.share(), {"MAKEFLAGS": build_resources.jobserver.makeflags}
        )
    killed = again = {*errors.out_of_memory, *errors.ended_by_signal}
    for most in sorted({max(1, build_resources.jobserver.jobs // 4), 1}, reverse=True):
        if again:
            # Without ccache behind the launcher, a kill can be told from a crash.
            with timed_entry(build_resources.throttle.alone(most)) as jobs:
                errors, error = ninja(
                    [f"-j{jobs}"], jobs, {"MAKEFLAGS": "", LAUNCHER_SETTINGS_VARIABLE: ""}
                )
            again = set(errors.out_of_memory)
    if killed.difference(errors.failed):
        observer.note("a build step ran out of memory, and succeeded with fewer parallel jobs")
    if errors.out_of_memory and errors.out_of_memory == errors.failed:
        raise HostError(
            f"the build step that makes {errors.out_of_memory[0]} ran out of memory, even with no "
            "other build running. Give the machine or the container more memory."
        )
    return errors, error


def usable_programs(
    tree: CellDirectory,
    goals: Sequence[str],
    programs: Collection[Path],
    failed: Sequence[str] = (),
) -> list[Path]:
    """Return the programs that the goals need, and that no failed step has kept from being made."""
    wanted = ninja_graph.ninja_input_paths(tree, goals) if programs else set()
    made = [path for path in programs if path in wanted and path.exists()]
    return [path for path in made if not (failed and _is_blocked(tree, path, failed))]


def _run_ninja_once(
    tree: CellDirectory,
    arguments: Sequence[str],
    env: Mapping[str, str],
    observer: BuildObserver,
    keep: Callable[[str], object],
    stop: Event,
) -> tuple[BuildErrorParser, str | None]:
    """Run ninja once. Return its parsed errors, and the first of them as text."""
    # -k 0 builds whatever an error does not block.
    command = [str(build_tool_path("ninja")), "-C", str(tree.build), "-k", "0", *arguments]
    # LANGUAGE keeps diagnostics in the English that we parse, and leaves the encoding alone.
    env = {**env, "NINJA_STATUS": "[%f/%t] ", "LANGUAGE": "C"}
    env["CLICOLOR_FORCE"] = "0"  # In colour, a failed job would not be seen.
    errors = BuildErrorParser()

    def read(line: str) -> None:
        observer.log(line)
        keep(line)
        errors.feed(line)
        if status := NINJA_STATUS_LINE.match(line):
            observer.progress(int(status[1]), int(status[2]))

    observer.log(f"$ {process.command_line(command)}")
    outcome = process.run_process(command, env=env, on_line=read, stop=stop)
    return errors, None if outcome.ok else errors.first or f"ninja ended with {outcome.ending}"


def _is_blocked(tree: CellDirectory, path: Path, failed: Iterable[str]) -> bool:
    """Say whether a program depends on the output of a failed step."""
    name = path.relative_to(tree.build) if path.is_relative_to(tree.build) else path
    needed = ninja_graph.ninja_inputs(tree, [str(name)])
    return any(f" {file} " in f" {outputs} " for outputs in failed for file in needed)
