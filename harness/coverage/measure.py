"""Measures one cell: has gcovr read its counts, and keeps those of the project's own files."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from threading import Event, Lock
from typing import Any

from harness.cmake import CellDirectory
from harness.coverage.counts import Counts, CoverageError, FileCounts, merge_file, readable_name
from harness.coverage.data_files import counts_or_notes, notes_files
from harness.coverage.gcovr_run import GcovrRun
from harness.coverage.project_config import GcovrProjectConfig, read_project_config
from harness.coverage.setup import CoverageSetup
from harness.model.results import first_few
from harness.scheduler.jobserver import Jobserver
from harness.system.files import real, relative
from harness.system.tempdirs import scratch_dir

_CODE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".ipp")
# Where gcov has to work in a source directory that cells share, their files would have one name.
_IN_THE_USERS_SOURCES = Lock()


def measure_cell(
    setup: CoverageSetup,
    tree: CellDirectory,
    top: Path,
    jobserver: Jobserver,
    stop: Event,
    note: Callable[[str], None],
) -> Counts:
    """Return the counts of the project's own files. Raise CoverageError if they would be wrong."""
    if setup.problem:
        raise CoverageError(setup.problem)
    source, top = real(tree.source), real(top)
    # gcov passes over a source that it cannot open, which would change the total unnoticed.
    if lost := [n for n in setup.own_files if n.endswith(_CODE) and not (top / n).exists()]:
        raise CoverageError(f"{first_few(lost)} was removed after the build, or was not packed")
    config = read_project_config(source, top)
    for text in config.notes:
        note(text)
    wanted = (n for n in notes_files(tree.build) if not _is_skipped(n, tree, config))
    objects = [*map(counts_or_notes, wanted)]
    if not objects:
        raise CoverageError("the build has compiled nothing for coverage")
    is_shared = setup.remapped and not source.is_relative_to(real(tree.home))
    with _IN_THE_USERS_SOURCES if is_shared else nullcontext(), scratch_dir() as scratch:
        report = GcovrRun(
            setup=setup,
            config=config,
            source=source,
            top=top,
            scratch=scratch,
            jobserver=jobserver,
            stop=stop,
        ).report(objects)
        found = [(real(each["file"]), each) for each in report]
    if setup.remapped and {top / name for name in setup.remapped}.isdisjoint(dict(found)):
        raise CoverageError(
            f"gcov cannot find {first_few(setup.remapped)}, whose paths the project changes with a "
            "flag such as -ffile-prefix-map. Turn that off in the cells that measure coverage"
        )
    own, copies = {*setup.own_files}, defaultdict(list)
    vendored = {relative(path, top) for path, _ in found}.intersection(setup.vendored_files)
    if config.filters.get("filter"):
        own |= vendored
    elif directories := sorted({name.rpartition("/")[0] for name in vendored}):
        advice = "To count it, write a `filter` in gcovr.cfg."
        note(f"coverage leaves out {first_few(directories)} as vendored code. {advice}")
    for path, entry in found:
        if relative(path, top) in own and (counts := _counts_of(path, entry, setup)).lines:
            copies[relative(path, source)].append(counts)
    if not copies:
        raise CoverageError(
            "no line of the project's own files was compiled for coverage. Check the filters in "
            "gcovr.cfg, and that git does not ignore the sources"
        )
    return {name: merge_file(copies[name]) for name in sorted(copies)}


def _is_skipped(notes: Path, tree: CellDirectory, config: GcovrProjectConfig) -> bool:
    """Return whether the project's settings leave out a directory that holds this object.

    The patterns see the build tree as `build`, wherever the cell's directory is.
    """
    names = [each.as_posix() for each in notes.relative_to(tree.home).parents[:-1]]
    return any(pattern.match(name) for pattern in config.skipped_objects for name in names)


def _counts_of(path: Path, entry: Mapping[str, Any], setup: CoverageSetup) -> FileCounts:
    """Convert one file of gcovr's report, without what the project's markers exclude."""
    text = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    counts = FileCounts(digest=text, compiler=setup.compiler)
    for line in filter(_is_counted, entry["lines"]):
        number = line["line_number"]
        counts.lines[number] = counts.lines.get(number, 0) + line["count"]
        if taken := tuple(each["count"] for each in filter(_is_counted, line["branches"])):
            counts.branches[number] = counts.branches.get(number, ()) + taken
    for function in filter(_is_counted, entry["functions"]):
        name, number = function.get("demangled_name") or function["name"], function["lineno"]
        other, calls = counts.functions.get(number, (name, 0))
        calls += function.get("execution_count") or 0
        if number:
            counts.functions[number] = readable_name([name, other]), calls
    return counts


def _is_counted(item: Mapping[str, Any]) -> bool:
    return not item.get("gcovr/excluded")
