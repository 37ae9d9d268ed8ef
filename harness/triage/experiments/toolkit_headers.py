"""Finds out whether a build has read the headers of another release of CUDA than its cell's."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec import Struct

from harness.cmake import headers_by_object, other_cuda_release
from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.failed_steps import name_of

_NAMES = ("cuda_runtime_api.h", "cuda.h")
# This matches the file in a line marker, or a word of a rule for make.
_HEADER = re.compile(r'^# \d+ "(.+)"|((?:\\ |\S)+)', re.MULTILINE)


class ToolkitHeaders(Struct, frozen=True):
    """A directory with the headers of one release of CUDA, such as 12.9."""

    series: str
    directory: str


def other_toolkit_headers(
    build: ExperimentBuildTree, version: str, goals: Collection[str], failed: Collection[str]
) -> ToolkitHeaders | None:
    """Return the headers that the build read from a release other than `version`, if there are any.

    Only the objects in `goals` count, if it has any. Those in `failed` did not compile.
    """
    for file in sorted({(build.directory / name) for name in _files_read(build, goals, failed)}):
        # A copy among the project's own files is part of the project, whatever the toolkit.
        if file.is_relative_to(build.built_cell.top) and ".." not in file.parts:
            continue
        if series := other_cuda_release(file, version):
            return ToolkitHeaders(series, build.redactor.text(str(file.parent)))
    return None


def _files_read(
    build: ExperimentBuildTree, goals: Collection[str], failed: Collection[str]
) -> Iterator[str]:
    """Yield the headers that state a release of CUDA, among those that the compiles read."""
    recorded = headers_by_object(build.directory)
    for name in goals or {*build.objects(), *failed}:
        files = recorded.get(name, ()) if name not in failed else ()
        if not files:
            words = _HEADER.findall(_dependency_text(build, name, has_failed=name in failed))
            files = tuple(marked or word.replace("\\ ", " ") for marked, word in words)
        yield from (file for file in files if name_of(file) in _NAMES)


def _dependency_text(build: ExperimentBuildTree, name: str, *, has_failed: bool) -> str:
    """Return a text that names an object's headers: make's record, or the preprocessor's output."""
    if not has_failed:
        with suppress(OSError):
            return (build.directory / f"{name}.d").read_text(errors="replace")
    if not (has_failed and (command := build.command(name))) or command.is_microsoft:
        return ""
    words = [command.program, *command.flags, command.source]
    listed = build.run_tool([*words, "-M"])
    # A missing header leaves no list, but the text up to it names the files that were read.
    return listed.output if listed.ok else build.run_tool([*words, "-E"]).output
