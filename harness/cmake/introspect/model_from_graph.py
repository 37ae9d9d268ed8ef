"""Works out a project's model from its build's graph, for a CMake that has no file API.

A second configure with a newer CMake would not do, since a project may ask for CMake's version.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.fileapi import CMakeCodeModel, CMakeTarget, TranslationUnit
from harness.cmake.introspect.manifest_edges import read_rule_name
from harness.cmake.introspect.ninja_graph import NinjaStep
from harness.system.files import text_if_readable

FIRST_WITH_FILE_API = "3.14"
_CACHE_ENTRY = re.compile(r'^"?([^\n"#/][^\n"]*?)"?:(\w+)=(.*)$', re.MULTILINE)
_TYPE = re.compile(r"(EXECUTABLE|(STATIC|SHARED|MODULE)_LIBRARY)_LINKER$")
_LIBRARY = re.compile(r"-l.+|.+\.(a|lib|so[.\d]*|dylib)")
_INCLUDE = re.compile(r' (?:-I|-isystem )(?:"([^"]+)"|(\S+))')
_OF_EVERY_DIRECTORY = re.compile(r"(edit|rebuild)_cache|test|install|list_install_components")


def model_from_graph(tree: CellDirectory) -> CMakeCodeModel:
    """Return the model of a configured tree, as far as its steps and its cache show it."""
    entries = _CACHE_ENTRY.findall(text_if_readable(tree.build / "CMakeCache.txt"))
    cache = {name: value for name, kind, value in entries if kind not in ("INTERNAL", "STATIC")}
    listed = text_if_readable(tree.build / "CMakeFiles/TargetDirectories.txt").splitlines()
    homes = [Path(line) for line in listed if Path(line).parent.name == "CMakeFiles"]
    rules = ninja_graph.rules_by_output(tree.build)
    steps: defaultdict[str, list[tuple[str, NinjaStep]]] = defaultdict(list)
    for step in ninja_graph.ninja_steps(tree.build):
        kind, name = read_rule_name(rules.get(step.output, ""))
        steps[name].append((kind, step))
    names = {home.stem for home in homes if not _OF_EVERY_DIRECTORY.fullmatch(home.stem)}
    links = ((n, s) for n, own in steps.items() for kind, s in own if kind.endswith("LINKER"))
    owners = {Path(step.output).name: name for name, step in links}
    targets = {n: _target(n, steps[n], owners, tree.build) for n in sorted({*names, *steps} - {""})}
    return CMakeCodeModel(
        config=cache.get("CMAKE_BUILD_TYPE", ""),
        targets=targets,
        cache=cache,
        directories=tuple(dict.fromkeys([tree.build, *(home.parents[1] for home in homes)])),
    )


def _target(
    name: str, steps: Sequence[tuple[str, NinjaStep]], owners: Mapping[str, str], build: Path
) -> CMakeTarget:
    """Describe a target from its steps. `owners` has the target that links each file name."""
    units = tuple(
        TranslationUnit(
            path=Path(os.path.normpath(build / step.file)),
            target=name,
            language=kind.removesuffix("_COMPILER"),
            flags=step.command,
        )
        for kind, step in steps
        if kind.endswith("_COMPILER")
    )
    linking = (each for each in steps if each[0].endswith("LINKER") and "DEVICE" not in each[0])
    kind, link = next(linking, ("", None))
    words = (word.strip('"').rpartition("/")[2] for word in (link.command.split() if link else ()))
    libraries = [word for word in words if _LIBRARY.fullmatch(word) and owners.get(word) != name]
    includes = {quoted or bare for unit in units for quoted, bare in _INCLUDE.findall(unit.flags)}
    return CMakeTarget(
        name=name,
        type=_type_of(kind, link.output) if link else "OBJECT_LIBRARY" if units else "UTILITY",
        artifact=(build / link.output).resolve() if link else None,
        dependencies=tuple(dict.fromkeys(owners[each] for each in libraries if each in owners)),
        units=units,
        includes=frozenset(Path(os.path.normpath(build / each)) for each in includes),
        links=tuple(libraries),
    )


def _type_of(kind: str, output: str) -> str:
    """Return a linked target's type, from the kind of its rule or else from its file's name."""
    if named := _TYPE.search(kind):
        return named[1]
    if not _LIBRARY.fullmatch(output):
        return "EXECUTABLE"
    return "STATIC_LIBRARY" if output.endswith((".a", ".lib")) else "SHARED_LIBRARY"
