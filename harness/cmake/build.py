"""Runs ninja for a cell, and works out which programs can be trusted afterwards."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from harness.cmake import graph
from harness.cmake.compile_times import compile_times
from harness.cmake.compiling import Launchers
from harness.cmake.diagnostics import STATUS, BuildErrors
from harness.cmake.transcript import Transcript
from harness.cmake.tree import Tree, program
from harness.launcher.settings import VARIABLE
from harness.model.errors import HostError
from harness.model.results import Diagnostic
from harness.system import process
from harness.system.crowding import Crowd
from harness.system.slots import Slots
from harness.system.waiting import awaited


@dataclass(frozen=True, kw_only=True)
class Built:
    """The result of building a cell: its first error, its diagnostics and its usable programs."""

    error: str | None
    fresh: frozenset[Path]
    """These programs were made from the current sources.

    Any other was not built, or not in full.
    """
    unbuilt: frozenset[Path] = frozenset()
    """If the build failed, these are the other programs that the goals need."""
    diagnostics: tuple[Diagnostic, ...] = ()
    compiled: dict[str, float] = field(default_factory=dict)
    """This gives the seconds that each object took, for those that were really compiled."""


@dataclass(frozen=True, kw_only=True)
class Workshop:
    """The jobserver, the memory throttle and the stop signal that all builds of a run share."""

    slots: Slots
    crowd: Crowd
    share: Callable[[], int]
    """This returns the number of jobs for a nested build that cannot use the jobserver."""
    stop: Event


@dataclass(frozen=True, kw_only=True)
class Observer:
    """The callbacks through which a build reports its log, its notes and its progress."""

    log: Callable[[str], None]
    note: Callable[[str], None]
    started: Callable[[], None]
    progress: Callable[[int, int], None]


def build(
    tree: Tree,
    goals: Sequence[str],
    programs: Collection[Path],
    *,
    launchers: Launchers,
    workshop: Workshop,
    observer: Observer,
    variables: Mapping[str, str] | None = None,
) -> Built:
    """Build the goals with ninja, and return the result.

    Raise HostError if the build failed only because it ran out of memory.
    """
    transcript, variables = Transcript(tree), {**launchers.start(), **(variables or {})}
    errors, error = _build_within_memory(tree, goals, variables, workshop, observer, transcript)
    launchers.log_explanations()
    gave_up = error and not errors.kept_going
    fresh = frozenset(() if gave_up else programs_for(tree, goals, programs, errors.failed))
    # A ninja that gave up may not be able to say what the goals need.
    wanted = graph.files_for(tree, goals) if error and programs and not gave_up else programs
    return Built(
        error=error,
        fresh=fresh,
        unbuilt=frozenset(p for p in programs if error and p in wanted and p not in fresh),
        diagnostics=transcript.conclude(observer.note),
        compiled=compile_times(tree.build, transcript.made, launchers.reused()),
    )


def _build_within_memory(
    tree: Tree,
    goals: Sequence[str],
    variables: Mapping[str, str],
    workshop: Workshop,
    observer: Observer,
    transcript: Transcript,
) -> tuple[BuildErrors, str | None]:
    """Run ninja, and again with fewer jobs if a step ran out of memory.

    Return the errors of the last attempt, and the first of them as text.
    """

    def ninja(flags: list[str], jobs: int, own: dict[str, str]) -> tuple[BuildErrors, str | None]:
        env = {**tree.env, **variables, **own}
        env["MAX_JOBS"] = tree.variables.get("MAX_JOBS", str(jobs))
        env.pop("CMAKE_BUILD_PARALLEL_LEVEL", None)  # It would turn a nested build's jobserver off.
        with transcript.recording() as keep:
            return _run_ninja_once(tree, [*flags, "--", *goals], env, observer, keep, workshop.stop)

    with awaited(workshop.crowd.join()):
        observer.started()
        # A -j flag would turn the jobserver off.
        errors, error = ninja([], workshop.share(), {"MAKEFLAGS": workshop.slots.makeflags})
    killed = again = {*errors.out_of_memory, *errors.ended_by_signal}
    for most in sorted({max(1, workshop.slots.jobs // 4), 1}, reverse=True):
        if again:
            # Without ccache behind the launcher, a kill can be told from a crash.
            with awaited(workshop.crowd.alone(most)) as jobs:
                errors, error = ninja([f"-j{jobs}"], jobs, {"MAKEFLAGS": "", VARIABLE: ""})
            again = set(errors.out_of_memory)
    if killed.difference(errors.failed):
        observer.note("a build step ran out of memory, and succeeded with fewer parallel jobs")
    if errors.out_of_memory and errors.out_of_memory == errors.failed:
        raise HostError(
            f"the build step that makes {errors.out_of_memory[0]} ran out of memory, even with no "
            "other build running. Give the machine or the container more memory."
        )
    return errors, error


def programs_for(
    tree: Tree, goals: Sequence[str], programs: Collection[Path], failed: Sequence[str] = ()
) -> list[Path]:
    """Return the programs that the goals need, and that no failed step has kept from being made."""
    wanted = graph.files_for(tree, goals) if programs else set()
    made = [path for path in programs if path in wanted and path.exists()]
    return [path for path in made if not (failed and _is_blocked(tree, path, failed))]


def _run_ninja_once(
    tree: Tree,
    arguments: Sequence[str],
    env: Mapping[str, str],
    observer: Observer,
    keep: Callable[[str], object],
    stop: Event,
) -> tuple[BuildErrors, str | None]:
    """Run ninja once. Return its parsed errors, and the first of them as text."""
    # -k 0 builds whatever an error does not block.
    command = [str(program("ninja")), "-C", str(tree.build), "-k", "0", *arguments]
    # LANGUAGE keeps diagnostics in the English that we parse, and leaves the encoding alone.
    env = {**env, "NINJA_STATUS": "[%f/%t] ", "LANGUAGE": "C"}
    env["CLICOLOR_FORCE"] = "0"  # In colour, a failed job would not be seen.
    errors = BuildErrors()

    def read(line: str) -> None:
        observer.log(line)
        keep(line)
        errors.feed(line)
        if status := STATUS.match(line):
            observer.progress(int(status[1]), int(status[2]))

    observer.log(f"$ {process.command_line(command)}")
    outcome = process.run(command, env=env, on_line=read, stop=stop)
    return errors, None if outcome.ok else errors.first or f"ninja ended with {outcome.ending}"


def _is_blocked(tree: Tree, path: Path, failed: Iterable[str]) -> bool:
    """Say whether a program depends on the output of a failed step."""
    name = path.relative_to(tree.build) if path.is_relative_to(tree.build) else path
    needed = graph.needed_for(tree, [str(name)])
    return any(f" {file} " in f" {outputs} " for outputs in failed for file in needed)
