"""Has ninja put a cell's unchanged objects back in an emptied tree, many in each step.

Starting the launcher for each of them would take several times as long as the links. So each object
of the last build gets an empty placeholder, which ninja's records show as up to date but for one
marker file. The step that may make the markers waits for all that the compiles would wait for, and
so sees the generated files as they would. It restores the objects whose inputs are the same, and
makes the markers of the others, which ninja then gives to the launcher as usual.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.build_graph import BuildGraph
from harness.cmake.introspect.shell_words import split_command
from harness.cmake.ninja import launchers, records, wrapper
from harness.cmake.ninja.records import NinjaDepsEntry, NinjaLogEntry
from harness.launcher import storage
from harness.launcher.batch import BATCH_FLAG
from harness.launcher.settings import CompilerLauncherSettings
from harness.system.files import digest, remove_tree

_BATCHES = f"{wrapper.WRAPPER_DIR}/batches"
_BATCH_SIZE = 128
# With these, the shell may give the compiler other words than the command shows.
_SUBSTITUTION, _WILDCARD = re.compile("[$`]"), re.compile("[*?[]")
_QUOTED = re.compile(r"""\\.|"(?:[^"\\]|\\.)*+"|'[^']*+'""")
_PLAIN_NAME = re.compile(r"[\w.+-]+")


class KeptObjectRestorer:
    """The steps that restore the kept objects of one build, and ninja's records of those."""

    def __init__(
        self,
        tree: CellDirectory,
        settings: CompilerLauncherSettings,
        graph: Callable[[], BuildGraph],
    ) -> None:
        self._build, self._graph = tree.build, graph
        self._file = str(wrapper.wrapper_dir(tree) / "records")
        # The steps are written for a POSIX shell.
        self._is_off = settings.recompile or sys.platform == "win32"
        self._settings = digest({**vars(settings), "explanations": ""})

    def save_records(self) -> None:
        """Keep a copy of ninja's records, which would otherwise go with the build tree."""
        files = (self._build / name for name in (records.LOG, records.DEPS))
        storage.save(self._file, (self._settings, *map(records.read_record_file, files)))

    @contextmanager
    def steps(self) -> Iterator[list[str]]:
        """Prepare a tree that is not built yet, and yield the lines for ninja's manifest.

        Afterwards, ninja's records are as if it had compiled the restored objects itself.
        """
        saved = None if self._is_off else storage.load(self._file)
        _, old_log, old_deps = saved if saved and saved[0] == self._settings else ("", b"", b"")
        log, deps = records.parse_log(old_log), records.parse_deps(old_deps)
        known = log.keys() & deps.keys()
        if not (known and (batches := [*self._batches(known)])):
            yield []
            return
        names = (name for batch in batches for name in batch)
        markers = {name: f"{_BATCHES}/changed{number}" for number, name in enumerate(names)}
        remove_tree(self._build / _BATCHES)
        self._add_placeholders(markers, log)
        launcher = wrapper.ninja_command(*launchers.launcher_command(), BATCH_FLAG)
        lines = ["rule harness_restore", f"  command = {launcher} $batch", "  restat = 1"]
        lines.append("  description = Restoring the objects whose inputs are unchanged")
        for number, batch in enumerate(batches):
            file = f"{_BATCHES}/batch{number}"
            compiles = [(name, words, markers[name]) for name, words in batch.items()]
            storage.save(str(self._build / file), compiles)
            outputs = " ".join(markers[name] for name in batch)
            awaited = " ".join(self._graph().producers[next(iter(batch))].order_only)
            lines += [f"build {outputs}: harness_restore || {awaited}", f"  batch = {file}"]
        yield lines
        self._correct_records(markers, deps)

    def _batches(self, known: set[str]) -> Iterator[dict[str, list[str]]]:
        """Yield the compiler's words for each object, in groups that wait for the same steps."""
        graph, launcher = self._graph(), list(launchers.launcher_command())
        groups: defaultdict[frozenset[str], list[tuple[str, list[str]]]] = defaultdict(list)
        for step in ninja_graph.ninja_steps(self._build):
            if step.output not in known or not (edge := graph.producers.get(step.output)):
                continue
            # ninja runs a compile in any case if the build makes its source, or a module map.
            is_plain = edge.outputs == [step.output] and graph.producers.keys().isdisjoint(
                edge.inputs
            )
            words = _words(step.command)
            if (
                is_plain
                and words[: len(launcher)] == launcher
                and all(map(_PLAIN_NAME.fullmatch, edge.order_only))
            ):
                groups[graph.steps_before(step.output)].append(
                    (step.output, words[len(launcher) :])
                )
        for group in groups.values():
            count = -(-len(group) // _BATCH_SIZE)
            yield from (dict(group[start::count]) for start in range(count))

    def _add_placeholders(self, markers: dict[str, str], old: dict[str, NinjaLogEntry]) -> None:
        """Make each object look up to date, but for its marker. ninja still compares commands."""
        log, deps = self._read_records()
        for directory in {name.rpartition("/")[0] for name in markers}:
            (self._build / directory).mkdir(parents=True, exist_ok=True)
        for name, marker in markers.items():
            storage.remove(str(path := self._build / name))
            with path.open("wb", buffering=0) as placeholder:
                modified = os.fstat(placeholder.fileno()).st_mtime_ns
            log[name] = replace(old[name], modified=modified)
            deps[name] = NinjaDepsEntry(modified, (marker,))
        self._write_records(log, deps)

    def _correct_records(self, markers: dict[str, str], old: dict[str, NinjaDepsEntry]) -> None:
        """Give each restored object its headers and its time, and remove unused placeholders."""
        log, deps = self._read_records()
        for name, marker in markers.items():
            log.pop(marker, None)
            path = self._build / name
            if not (path.exists() and (status := path.stat()).st_size):
                path.unlink(missing_ok=True)
                log.pop(name, None)
                deps.pop(name, None)
            elif name in log and name in deps and deps[name].files == (marker,):
                log[name] = replace(log[name], modified=status.st_mtime_ns)
                deps[name] = replace(old[name], modified=status.st_mtime_ns)
        self._write_records(log, deps)

    def _read_records(self) -> tuple[dict[str, NinjaLogEntry], dict[str, NinjaDepsEntry]]:
        log, deps = (records.read_record_file(self._build / n) for n in (records.LOG, records.DEPS))
        return records.parse_log(log), records.parse_deps(deps)

    def _write_records(
        self, log: dict[str, NinjaLogEntry], deps: dict[str, NinjaDepsEntry]
    ) -> None:
        (self._build / records.LOG).write_bytes(records.format_log(log))
        (self._build / records.DEPS).write_bytes(records.format_deps(deps))


def _words(command: str) -> list[str]:
    """Split a command as the shell would. Return no words if the shell may expand one."""
    may_expand = _SUBSTITUTION.search(command) or _WILDCARD.search(_QUOTED.sub("", command))
    with suppress(ValueError):
        return [] if may_expand else split_command(command)
    return []
