"""Recognises the failures that Makefiles may not have, in a cell that was given to Ninja.

A wrong guess only costs time, since the result is still that of a whole build from nothing.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.cmake.analysis.scan import CMakeProjectScan
from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.diagnostics.first_error import shorten_message
from harness.cmake.introspect.ninja_graph import OBJECT_SUFFIXES
from harness.cmake.native_build import BuildResult
from harness.system import process

_NAMES_A_GENERATOR = re.compile(r"(?i)(?<![\w/\\.-])(ninja|makefiles?)\b|build\.ninja|/ninja' ")
_ASKS_FOR_GENERATOR = re.compile(r"CMAKE_(GENERATOR|MAKE_PROGRAM|BUILD_TOOL)\b")
_NO_RULE = re.compile(r"'([^']*)'(?:, needed by '.*',)? missing and no known rule")
_BAD_MANIFEST = re.compile(
    r"ninja: error: (\S*\.ninja:\d+: |multiple rules|dependency cycle|manifest .* still dirty)"
)
_MISSING = re.compile(
    r"No such file|not found|does not exist|No rule to make|no makefile found|Error copying"
    r"|(?i:(cannot|can't|could not|couldn't|unable to|failed to) (open|find|read|stat))"
)
# A command has started the wrong one of make and ninja, has looked for make's own files, or
# begins with one of make's prefixes.
_EXPECTS_MAKE = re.compile(
    r"No rule to make target|no makefile found|ninja: (error: loading|invalid option|unrecognized)"
    r"|ninja: error: unknown target '\w+=|\b(flags\.make|build\.make|link\.txt|Makefile2?)\b"
    r"|(?<=: )[@+-]\w+: (command )?not found"
)
_FILE_NAME = re.compile(r"""[^\s'"`‘’:,()/\\]+""")  # noqa: RUF001


class NinjaObstacle(NamedTuple):
    """A failure under Ninja that Makefiles may not have."""

    reason: str
    """This says what happened, as the end of a sentence."""
    missing: str | None = None
    """If a file was missing, this is its name, or empty if that is not known."""
    is_likely: bool = True
    """If false, nothing in the error itself points to the generator."""

    def persists_in(self, built: BuildResult) -> bool:
        """Say whether a build with Makefiles has failed for the want of the same file."""
        name = self.missing
        return name is not None and any(name in line for line in _complaints(built))

    def was_hiding(self, before: str, error: str) -> bool:
        """Say whether CMake's error with Makefiles is a further one, that `before` had hidden."""
        is_same = error.partition("): ")[0] == before.partition("): ")[0]
        return self.is_likely and not is_same and not _NAMES_A_GENERATOR.search(error)


def obstacle_to_configuring(error: str, scan: CMakeProjectScan) -> NinjaObstacle | None:
    """Return an obstacle if CMake's error, or the project's files, point to the generator."""
    deciding = (
        call.text for call in scan.calls if call.name in ("if", "elseif", "execute_process")
    )
    is_likely = bool(_NAMES_A_GENERATOR.search(error))
    if not (is_likely or any(map(_ASKS_FOR_GENERATOR.search, deciding))):
        return None
    return _refusal(error) or _obstacle("CMake fails with Ninja", error)._replace(
        is_likely=is_likely
    )


def obstacle_in_graph(tree: CellDirectory, goals: Sequence[str]) -> NinjaObstacle | None:
    """Return the obstacle that would keep ninja from starting a build, without building."""
    command = [str(build_tool_path("ninja")), "-n", "--quiet", "--", *goals]
    answer = process.query_process(command, cwd=tree.build)
    return None if answer.ok else _refusal(answer.output)


def obstacle_to_building(
    built: BuildResult, tree: CellDirectory, made: Callable[[], Collection[str]]
) -> NinjaObstacle | None:
    """Return the obstacle that a failed build shows. `made` returns the files that it made."""
    if refusal := _refusal(built.error or ""):
        return refusal
    for line in _messages(built):
        if (found := _EXPECTS_MAKE.search(line)) and (_MISSING.search(line) or "ninja: " in line):
            return _obstacle("a command of the build expects make", line[found.start() :], "")
    if name := _file_made_too_late(built, made):
        return NinjaObstacle(f"ninja does not make {name} before it is needed", name)
    # make runs a compile or a link in its target's directory, and ninja runs it at the top.
    directories = {_directory_of(outputs) for outputs in built.failed} - {""}
    for name in _missing_names(built):
        if any((tree.build / directory / name).is_file() for directory in directories):
            return NinjaObstacle(f"a command looks for {name} in the directory of its target", name)
    return None


def possible_race(built: BuildResult, made: Callable[[], Collection[str]]) -> str | None:
    """Return why a build that failed under parallel make may pass with one job."""
    if name := _file_made_too_late(built, made):
        return f"a step does not wait for {name}"
    # make runs a custom command once for each target that lists its output, and at the same time.
    own = (name for name in built.failed if not name.endswith(OBJECT_SUFFIXES))
    custom = None if _has_error_in_a_file(built) else next(own, None)
    return custom and f"the command for {Path(custom).name} fails beside other steps"


def _file_made_too_late(built: BuildResult, made: Callable[[], Collection[str]]) -> str | None:
    """Return the name of a file that one step missed, and that the same build has made."""
    if not (names := [*_missing_names(built)]):
        return None
    own = {Path(word).name for outputs in built.failed for word in outputs.split(" ")}
    present = {os.path.basename(path) for path in made()} - own  # noqa: PTH119
    return next((name for name in names if name in present), None)


def _refusal(error: str) -> NinjaObstacle | None:
    """Return an obstacle if ninja has rejected the graph itself."""
    if found := _NO_RULE.search(error):
        name = Path(found[1]).name
        return NinjaObstacle(f"no rule declares that it makes {name}, as ninja requires", name)
    found = _BAD_MANIFEST.search(error)
    return _obstacle("ninja rejects the build", error[found.start() :]) if found else None


def _obstacle(what: str, error: str, missing: str | None = None) -> NinjaObstacle:
    return NinjaObstacle(f"{what} ({shorten_message(error)[:200].rstrip('. ')})", missing)


def _has_error_in_a_file(built: BuildResult) -> bool:
    return any(each.file for each in built.diagnostics if each.severity == "error")


def _messages(built: BuildResult) -> list[str]:
    errors = [each.message for each in built.diagnostics if each.severity == "error"]
    # An error that begins with a source's name would have that source taken for the missing file.
    return errors if _has_error_in_a_file(built) else [*errors, built.error or ""]


def _complaints(built: BuildResult) -> list[str]:
    """Return the errors that say that something is missing."""
    return [line for line in _messages(built) if _MISSING.search(line)]


def _missing_names(built: BuildResult) -> Iterator[str]:
    """Yield each word of the complaints that may be the name of the missing file."""
    for line in _complaints(built):
        for word in _FILE_NAME.findall(line):
            if word.startswith("-l"):
                yield from (f"lib{word[2:]}{suffix}" for suffix in (".a", ".so", ".dylib"))
            elif name := word.rstrip("."):
                yield name


def _directory_of(outputs: str) -> str:
    """Return the directory of the target that a failed step belongs to, within the build tree."""
    output = outputs.split(" ")[0]
    return (
        output.partition("CMakeFiles/")[0] if "CMakeFiles/" in output else output.rpartition("/")[0]
    )
