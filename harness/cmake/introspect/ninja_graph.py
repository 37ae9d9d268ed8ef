"""Asks ninja for a build's real commands, what is made from what, and how long compiles took.

For a tree of another generator, ninja is asked about a manifest that has the same graph.
"""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.introspect import makefiles, visual_studio
from harness.cmake.introspect.manifest_edges import manifest_text
from harness.system import process
from harness.system.files import digest, replacing, version_of

OBJECT_SUFFIXES = (".o", ".obj")
"""The names of object files end in one of these."""
_MEMOS = ".harness-graph"
_NAMES_PER_QUERY = 100  # Windows limits a command line to 32,767 characters.
_CONSUMERS = re.compile(r"^  outputs:\r?\n((?:    .*\n?)*)", re.MULTILINE)
_OTHER_CACHES = re.compile(r"\b(sccache|buildcache|clcache)(\.exe)?[\"']?\s")


class NinjaStep(msgspec.Struct):
    """One command in ninja's graph."""

    command: str
    file: str
    """This is the step's first input."""
    output: str


def ninja_steps(build: Path) -> list[NinjaStep]:
    """Return the steps in ninja's compilation database."""
    text = _ask(build, "compdb", "-x")
    try:
        return msgspec.json.decode(text[text.find("[") :], type=list[NinjaStep])
    except ValueError:
        return []  # The build will fail, with ninja's own words.


def rules_by_output(build: Path) -> dict[str, str]:
    """Return the name of the rule that makes each file."""
    lines = (line.rpartition(": ") for line in _ask(build, "targets", "all").splitlines())
    return {output: rule for output, _, rule in lines}


def commands_for_goals(tree: CellDirectory, goals: Sequence[str]) -> set[str]:
    """Return every command that the goals need, even those with no input, which are not steps."""
    return set(_ask(tree.build, "commands", *goals).splitlines())


def ninja_inputs(tree: CellDirectory, goals: Sequence[str]) -> set[str]:
    """Return the goals and every file that they are made from, as ninja names them."""
    return {*goals, *_ask(tree.build, "inputs", "-E", *goals).splitlines()}


def needed_by_goals(
    tree: CellDirectory, goals: Sequence[str], paths: Collection[Path]
) -> set[Path]:
    """Return those of the absolute paths that are goals, or that the goals are made from."""
    return paths_named(tree, ninja_inputs(tree, goals), paths) if paths else set()


def paths_named(tree: CellDirectory, names: Iterable[str], paths: Iterable[Path]) -> set[Path]:
    """Return those of the absolute paths that ninja knows by one of these names."""
    build = str(tree.build)
    # Making a Path of every name would take several times as long.
    named = {os.path.normcase(os.path.normpath(os.path.join(build, n))) for n in names}  # noqa: PTH118
    return {path for path in paths if os.path.normcase(path) in named}


def drawing_of_graph(tree: CellDirectory, goals: Sequence[str]) -> str:
    """Return all that the goals need, in Graphviz's language. No other tool shows every edge."""
    return _ask(tree.build, "graph", *goals)


def files_made_from(tree: CellDirectory, names: Sequence[str]) -> set[str]:
    """Return the files that are made directly from any of the named ones."""
    starts = range(0, len(names), _NAMES_PER_QUERY)
    answers = (_ask(tree.build, "query", *names[at : at + _NAMES_PER_QUERY]) for at in starts)
    lists = (found for answer in answers for found in _CONSUMERS.findall(answer))
    return {line.removeprefix("    ") for found in lists for line in found.splitlines()}


def compile_times(build: Path, made: Collection[str], reused: Collection[str]) -> dict[str, float]:
    """Return the seconds that ninja's log gives for each object among `made`.

    The objects in `reused`, and those that another compiler cache may have served, are left out.
    """
    objects = (name for name in made if name.endswith(OBJECT_SUFFIXES))
    if not (compiled := {name for name in objects if os.path.normpath(build / name) not in reused}):
        return {}
    seconds = {}
    with suppress(OSError, ValueError):
        for line in (build / ".ninja_log").read_text("utf-8", "replace").splitlines()[1:]:
            fields = line.split("\t")
            if fields[3:] and fields[3] in compiled:
                seconds[fields[3]] = (int(fields[1]) - int(fields[0])) / 1000
    steps = ninja_steps(build) if seconds else []
    cached = {s.output.replace("\\", "/") for s in steps if _OTHER_CACHES.search(s.command)}
    return {name: seconds[name] for name in sorted(seconds.keys() - cached)}


def _ask(build: Path, *tool: str) -> str:
    """Return the output of a ninja tool.

    It is cached until the build is generated again, which saves an unchanged cell five processes.
    """
    has_makefiles = (build / makefiles.TARGETS_MAKEFILE).exists()
    uses_ninja = (build / "build.ninja").exists() and not has_makefiles
    # CMake writes the second whenever it generates a build, and a Makefile only if that differs.
    generated = build / ("build.ninja" if uses_ninja else "CMakeFiles/cmake.check_cache")
    try:
        written = f"{version_of(generated)}\n"
    except OSError:
        return ""
    memo = build / _MEMOS / digest(tool)
    with suppress(OSError, ValueError):
        if (kept := memo.read_text("utf-8")).startswith(written):
            return kept.removeprefix(written)
    manifest = [] if uses_ninja else ["-f", _equivalent_manifest(build, written)]
    command: list[str | Path] = [build_tool_path("ninja"), *manifest, "-t", *tool]
    outcome = process.run_process(command, cwd=build, keep=2**31)
    if outcome.ok:
        with replacing(memo) as draft:
            draft.write_text(written + outcome.output, "utf-8")
    return outcome.output


def _equivalent_manifest(build: Path, version: str) -> str:
    """Write the graph of a make or MSBuild tree as a manifest, once, and return its name."""
    name = f"{_MEMOS}/{digest(version)}.ninja"
    if not (build / name).exists():
        uses_make = (build / makefiles.TARGETS_MAKEFILE).exists()
        read = makefiles.edges_of_makefiles if uses_make else visual_studio.edges_of_solution
        with replacing(build / name) as draft:
            draft.write_bytes(os.fsencode(f"builddir = {_MEMOS}\n{manifest_text(read(build))}"))
    return name
