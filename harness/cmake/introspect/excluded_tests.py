"""Finds the test programs that a project leaves out of `all`."""

import re
from contextlib import suppress
from pathlib import Path

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.fileapi import CMakeCodeModel, CMakeTarget
from harness.cmake.introspect.vendored import OwnSourceFilter

_FRAMEWORK = re.compile(r"gtest|gmock|catch2|doctest", re.IGNORECASE)


def tests_left_out_of_all(
    tree: CellDirectory, project: CMakeCodeModel, owner: OwnSourceFilter
) -> list[str]:
    """Return the names of the test programs that building `all` would not make."""
    in_all = ninja_graph.ninja_input_paths(tree, ["all"])
    others = {path: t for path, t in project.executables().items() if path not in in_all}
    scripts = ctest_scripts_text(project) if others else ""
    return [
        target.name
        for path, target in others.items()
        if is_registered(path, target, scripts) or looks_like_test_program(target, scripts, owner)
    ]


def ctest_scripts_text(project: CMakeCodeModel) -> str:
    """Return the text of all the CTestTestfile.cmake files of a configured project."""
    texts = []
    for directory in project.directories:
        with suppress(OSError):
            texts.append((directory / "CTestTestfile.cmake").read_text(errors="replace"))
    return "\n".join(texts)


def is_registered(path: Path, target: CMakeTarget, scripts: str) -> bool:
    """Say whether CTest's scripts run this program, directly or through test discovery."""
    name = re.escape(target.name)
    by_name = rf'^\s*add_test\(\S+ "(\./)?{name}"'
    by_discovery = rf'^include\(".*/{name}(\[\d+\]|[-_]\w+)?_include(-\w+)?\.cmake"'
    return f'{path}"' in scripts or bool(re.search(f"{by_name}|{by_discovery}", scripts, re.M))


def looks_like_test_program(target: CMakeTarget, scripts: str, owner: OwnSourceFilter) -> bool:
    """Say whether a target's names and libraries suggest a test program of the project's own.

    A target that a test builds by name does not count, since it is meant not to compile.
    """
    sources = [unit.path for unit in target.units if owner.owns(unit)]
    names = " ".join([target.name, *(owner.shortened(path) for path in sources)]).lower()
    return bool(
        sources
        and any(map(_FRAMEWORK.search, target.links))
        and "test" in names
        and not re.search("bench|fuzz", names)
        and f'"{target.name}"' not in scripts
    )
