"""Remembers how long a project's compiles take, and has ninja start the longest first.

Of the steps that are ready, ninja starts the one with the most steps after it, and counts even
those that are up to date. So the longer a compile took, the longer is the chain of idle steps that
is put behind it.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

import msgspec

from harness.cache import layout
from harness.cmake.cell_dir import CellDirectory, build_tool_path, load_record, save_record
from harness.cmake.introspect.build_graph import BuildGraph
from harness.cmake.introspect.manifest_edges import is_nameable, ninja_paths
from harness.cmake.introspect.ninja_graph import OBJECT_SUFFIXES
from harness.cmake.native_build import BuildResult
from harness.cmake.ninja import records, wrapper
from harness.cmake.workspace.sources import ProjectSources
from harness.launcher.identity import changed_since

_LONGEST_OWN_CHAIN = 32
"""A remembered compile goes before any step with fewer of the project's own steps after it."""
_SAME_TIME = 1.1
"""Times within about this factor share a link of the chain, which keeps the chain short."""
_SHORTEST = 0.01
_MISSING_FILE = re.compile(
    r"No such file|file not found|[Cc]annot (open (source|include) file|find -l)"
)
_SAVING = Lock()


class RememberedCompiles(msgspec.Struct):
    """What a project's earlier builds showed about its compiles, in any cell."""

    seconds: dict[str, float] = {}
    """This gives the time of each object's last real compile."""
    plain_order: str = ""
    """With CMake files of this digest, the project has relied on ninja's own order."""


class CompileOrder:
    """The order of one cell's compiles. It decides how long a build takes, not what it makes."""

    def __init__(
        self, tree: CellDirectory, sources: ProjectSources, graph: Callable[[], BuildGraph]
    ) -> None:
        self._tree, self._scripts, self._graph = tree, sources.scripts, graph
        self._file = layout.compile_times(sources.project.source)

    def must_stay_plain(self) -> bool:
        """Say whether the build may rely on the order in which plain ninja runs steps."""
        return self._load().plain_order == self._scripts

    def chain(self) -> tuple[list[str], list[str]]:
        """Return the lines of a manifest that order the compiles, and the goals among them."""
        by_time: defaultdict[int, list[str]] = defaultdict(list)
        for name, seconds in self._load().seconds.items():
            # Naming any other object would have it built.
            if name in self._graph().producers and is_nameable(name):
                by_time[round(math.log(max(seconds, _SHORTEST), _SAME_TIME))].append(name)
        if not by_time:
            return [], []
        awaited: list[list[str]] = [[] for _ in range(_LONGEST_OWN_CHAIN)]
        awaited += [by_time[time] for time in sorted(by_time)]
        links = [f"{wrapper.WRAPPER_DIR}/idle{number}" for number in range(len(awaited))]
        # A generator's output that exists is up to date, even with no entry in ninja's log.
        touch = wrapper.ninja_command(str(build_tool_path("cmake")), "-E", "touch")
        lines = ["rule harness_idle", f"  command = {touch} $out", "  generator = 1"]
        wrapper.wrapper_dir(self._tree).mkdir(exist_ok=True)
        for number, (link, objects) in enumerate(zip(links, awaited, strict=True), 1):
            (self._tree.build / link).touch()
            inputs = ninja_paths([*links[number : number + 1], *objects])
            lines.append(f"build {link}: harness_idle || {inputs}")
        return lines, links[:1]

    def may_have_mattered(self, built: BuildResult, started: int, made: Collection[Path]) -> bool:
        """Say whether a build may have ended otherwise in another order.

        It began at `started`, in nanoseconds. `made` has the files that its links make.
        """
        linked = {str(path) for path in made}
        outputs = (each.split(" ")[0] for each in built.failed)
        if any(not (o.endswith(OBJECT_SUFFIXES) or self._absolute(o) in linked) for o in outputs):
            return True  # What a custom command reads is not known.
        errors = [built.error or "", *(each.message for each in built.diagnostics)]
        lacks_a_file = built.error and any(map(_MISSING_FILE.search, errors))
        return bool(lacks_a_file) or self._has_undeclared_dependency(started)

    def remember(self, built: BuildResult, *, must_stay_plain: bool) -> None:
        """Store a build's times, and whether these CMake files need ninja's own order."""
        if built.compiled or must_stay_plain:
            with _SAVING, suppress(OSError):
                remembered = self._load()
                remembered.seconds |= built.compiled
                remembered.plain_order = (
                    self._scripts if must_stay_plain else remembered.plain_order
                )
                save_record(self._file, remembered)

    def _load(self) -> RememberedCompiles:
        return load_record(self._file, RememberedCompiles) or RememberedCompiles()

    def _has_undeclared_dependency(self, started: int) -> bool:
        """Say whether a compile read a file that the build made, without waiting for it."""
        deps = records.parse_deps(records.read_record_file(self._tree.build / records.DEPS))
        read = {file for entry in deps.values() for file in entry.files}
        if not (made := {file for file in read if changed_since(self._absolute(file), started)}):
            return False
        graph = self._graph()
        declared = {self._absolute(name): edge for name, edge in graph.producers.items()}
        makers = {file: declared.get(self._absolute(file)) for file in made}

        @cache
        def awaited_files(steps: frozenset[str]) -> set[str]:
            # A file that no step declares is taken for a side effect of one that is awaited.
            edges = {None, *map(graph.producers.get, graph.needed_by(steps))} if steps else set()
            return {file for file, maker in makers.items() if maker in edges}

        return not all(
            made.intersection(entry.files) <= awaited_files(graph.steps_before(name))
            for name, entry in deps.items()
        )

    def _absolute(self, name: str) -> str:
        return os.path.normpath(self._tree.build / name)
