"""Remembers how long a project's compiles take, and has ninja start the longest first.

Of the steps that are ready, ninja starts the one with the most steps after it, and counts even
those that are up to date. So the longer a compile took, the longer is the chain of idle steps that
is put behind it.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock

import msgspec

from harness.cache import layout
from harness.cmake.cell_dir import CellDirectory, build_tool_path, load_record, save_record
from harness.cmake.introspect.build_graph import BuildGraph
from harness.cmake.ninja import records, wrapper
from harness.cmake.ninja.run import BuildResult
from harness.launcher.identity import changed_since

_LONGEST_OWN_CHAIN = 32
"""A remembered compile goes before any step with fewer of the project's own steps after it."""
_SAME_TIME = 1.1
"""Times within about this factor share a link of the chain, which keeps the chain short."""
_SHORTEST = 0.01
_MISSING_FILE = re.compile(r"No such file|file not found|[Cc]annot open (source|include) file")
_SAVING = Lock()


class RememberedCompiles(msgspec.Struct):
    """What a project's earlier builds showed about its compiles, in any cell."""

    seconds: dict[str, float] = {}
    """This gives the time of each object's last real compile."""
    plain_order: set[str] = set()
    """These cells may rely on ninja's own order, because a dependency is not declared."""


class CompileOrder:
    """The order of one cell's compiles. It decides how long a build takes, not what it makes."""

    def __init__(
        self, tree: CellDirectory, source: Path, cell: str, graph: Callable[[], BuildGraph]
    ) -> None:
        self._tree, self._cell, self._graph = tree, cell, graph
        self._file = layout.compile_times(source)

    def must_stay_plain(self) -> bool:
        """Say whether the cell's build may rely on the order in which plain ninja runs steps."""
        return self._cell in self._load().plain_order

    def chain(self) -> tuple[list[str], list[str]]:
        """Return the lines of a manifest that order the compiles, and the goals among them."""
        by_time: defaultdict[int, list[str]] = defaultdict(list)
        for name, seconds in self._load().seconds.items():
            # Naming any other object would have it built.
            if name in self._graph().producers and wrapper.is_nameable(name):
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
            inputs = wrapper.ninja_paths([*links[number : number + 1], *objects])
            lines.append(f"build {link}: harness_idle || {inputs}")
        return lines, links[:1]

    def remember(self, built: BuildResult, started: int) -> None:
        """Store the times of a build that began at `started`, in nanoseconds."""
        lacks_a_file = bool(built.error and _MISSING_FILE.search(built.error))
        if not (built.compiled or lacks_a_file or self.must_stay_plain()):
            return
        is_fragile = lacks_a_file or self._has_undeclared_dependency(started)
        with _SAVING, suppress(OSError):
            remembered = self._load()
            if is_fragile:
                remembered.plain_order.add(self._cell)
            else:
                remembered.plain_order.discard(self._cell)
                remembered.seconds |= built.compiled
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
