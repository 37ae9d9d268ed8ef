"""Runs ninja for a cell, and works out which programs can be trusted afterwards."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from harness.cmake import graph
from harness.cmake.compile_times import compile_times
from harness.cmake.diagnostics import STATUS, BuildErrors
from harness.cmake.transcript import Transcript
from harness.cmake.tree import Tree, program
from harness.model.errors import HostError
from harness.model.results import Diagnostic
from harness.system import process
from harness.system.crowding import Crowd
from harness.system.slots import Slots
from harness.toolchains import ccache
from harness.toolchains.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Built:
    error: str | None
    fresh: frozenset[Path]
    """The programs made from today's sources. Any other on disk is left from an earlier run."""
    diagnostics: tuple[Diagnostic, ...] = ()
    compiled: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Workshop:
    """What every build of a run shares."""

    slots: Slots
    crowd: Crowd
    share: Callable[[], int]
    """The jobs for a nested build that cannot draw on the jobserver."""
    stop: Event


@dataclass(frozen=True, kw_only=True)
class Observer:
    log: Callable[[str], None]
    note: Callable[[str], None]
    started: Callable[[], None]
    progress: Callable[[int, int], None]


def build(
    tree: Tree,
    goals: Sequence[str],
    programs: Collection[Path],
    *,
    variables: Mapping[str, str],
    workshop: Workshop,
    observer: Observer,
) -> Built:
    """Raises HostError if memory, and nothing else, is what keeps it from building."""
    transcript, statistics = Transcript(tree), tree.build / ".harness-ccache"
    statistics.unlink(missing_ok=True)
    log = tree.env.get("CCACHE_STATSLOG", ccache.literal(statistics))
    variables = {"CCACHE_STATSLOG": log, **variables}
    errors, error = _build_within_memory(tree, goals, variables, workshop, observer, transcript)
    gave_up = error and not errors.kept_going
    return Built(
        error=error,
        fresh=frozenset(() if gave_up else _fresh(tree, goals, programs, errors.failed)),
        diagnostics=transcript.conclude(goals, observer.note),
        compiled=compile_times(tree.build, transcript.made, statistics),
    )


def _build_within_memory(
    tree: Tree,
    goals: Sequence[str],
    variables: Mapping[str, str],
    workshop: Workshop,
    observer: Observer,
    transcript: Transcript,
) -> tuple[BuildErrors, str | None]:
    def ninja(flags: list[str], jobs: int, own: dict[str, str]) -> tuple[BuildErrors, str | None]:
        env = {**tree.env, **variables, **own}
        env["MAX_JOBS"] = tree.variables.get("MAX_JOBS", str(jobs))
        env.pop("CMAKE_BUILD_PARALLEL_LEVEL", None)  # It would turn a nested build's jobserver off.
        with transcript.recording() as keep:
            return _ninja(tree, [*flags, "--", *goals], env, observer, keep, workshop.stop)

    with workshop.crowd.join():
        observer.started()
        # No -j: it would turn the jobserver off.
        errors, error = ninja([], workshop.share(), {"MAKEFLAGS": workshop.slots.makeflags})
    killed = again = {*errors.starved, *errors.silenced}
    for most in sorted({max(1, workshop.slots.jobs // 4), 1}, reverse=True):
        if again:
            # Without ccache, a kill can be told from a crash.
            with workshop.crowd.alone(most) as jobs:
                errors, error = ninja([f"-j{jobs}"], jobs, {"MAKEFLAGS": "", "CCACHE_DISABLE": "1"})
            again = set(errors.starved)
    if killed.difference(errors.failed):
        observer.note("a job was killed for want of memory, and went through with fewer beside it")
    if errors.starved and errors.starved == errors.failed:
        raise HostError(
            f"the job that makes {errors.starved[0]} was killed for want of memory, even with no "
            "other build beside it. Give it more memory."
        )
    return errors, error


def _fresh(
    tree: Tree, goals: Sequence[str], programs: Collection[Path], failed: Sequence[str]
) -> list[Path]:
    wanted = graph.files_for(tree, goals) if programs else set()
    made = [path for path in programs if path in wanted and path.exists()]
    return [path for path in made if not (failed and _blocked(tree, path, failed))]


def cache_variables(recipe: Recipe, base: Path | None) -> dict[str, str]:
    """The compiler cache's settings, and its launchers for nested builds. The matrix's win."""
    launchers = {name: recipe.defines[name] for name in ccache.LAUNCHERS if name in recipe.defines}
    variables = launchers | ccache.build_variables(base, {**os.environ, **recipe.env})
    given = set(map(ccache.setting, recipe.settings.env))
    return {name: value for name, value in variables.items() if ccache.setting(name) not in given}


def _ninja(
    tree: Tree,
    arguments: Sequence[str],
    env: Mapping[str, str],
    observer: Observer,
    keep: Callable[[str], object],
    stop: Event,
) -> tuple[BuildErrors, str | None]:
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


def _blocked(tree: Tree, path: Path, failed: Iterable[str]) -> bool:
    name = path.relative_to(tree.build) if path.is_relative_to(tree.build) else path
    needed = graph.needed_for(tree, [str(name)])
    return any(f" {file} " in f" {outputs} " for outputs in failed for file in needed)
