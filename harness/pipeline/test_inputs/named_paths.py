"""Finds the paths that a cell's tests name, and tells data from the host's own programs."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.cmake import cmake_root_dir
from harness.model.matrix import PytestSuite, TestRule
from harness.pipeline.built_cell import BuiltCell

_PATH = r"(?:[A-Za-z]:)?/" if sys.platform == "win32" else "/"
_QUOTED = re.compile(rf'["\[=]({_PATH}[^";\]\n]+)')
_BARE = re.compile(rf"""(?<![\w./]){_PATH}[^\s"';:\])]+""")
_SYSTEMS = re.compile(r"/(usr|bin|sbin|lib\w*|etc|dev|proc|sys|run)(/|$)|/(var/)?tmp$|/$")


def paths_named_by_tests(built_cell: BuiltCell) -> set[Path]:
    """The files and directories that CTest's scripts name, and the matrix's rules."""
    words = [*built_cell.emulator, *words_given_to_tests(built_cell.rules, built_cell.suites)]
    words += [
        value for name, value in built_cell.tree.variables.items() if not name.endswith("PATH")
    ]
    named = _paths_in(f'"{word}"' for word in words) | {
        *built_cell.fresh,
        *filter(None, [built_cell.python]),
    }
    scripts = [directory / "CTestTestfile.cmake" for directory in built_cell.project.directories]
    while scripts:
        if (script := scripts.pop()).is_file():
            lines = os.fsdecode(script.read_bytes()).splitlines()
            new = _paths_in(line for line in lines if not line.startswith("#")) - named
            scripts += [
                p for p in new if p.suffix == ".cmake" and built_cell.tree.build in p.parents
            ]
            named |= new
    return named


def ctest_scripts(built_cell: BuiltCell, named: Iterable[Path]) -> Iterator[str]:
    """Yield the texts that register the tests. `named` has the paths that they include."""
    included = (p for p in named if p.suffix == ".cmake" and built_cell.tree.build in p.parents)
    for script in {
        *(directory / "CTestTestfile.cmake" for directory in built_cell.project.directories),
        *included,
    }:
        if script.is_file():
            yield os.fsdecode(script.read_bytes())


def words_given_to_tests(rules: Iterable[TestRule], suites: Iterable[PytestSuite]) -> list[str]:
    """Return the arguments and the values that a matrix gives to tests."""
    words = [word for suite in suites for word in suite.arguments]
    return words + [w for rule in rules for w in (*(rule.launcher or ()), *rule.env.values())]


def _paths_in(lines: Iterable[str]) -> set[Path]:
    # A line's last property says where the test was declared.
    parts = (line.partition("_BACKTRACE_TRIPLES")[0] for line in lines)
    words = {word for part in parts for word in (*_QUOTED.findall(part), *_BARE.findall(part))}
    return {Path(os.path.normpath(word)) for word in words if os.path.lexists(word)}


def is_host_program(path: Path) -> bool:
    is_program = path.is_file() and os.access(path, os.X_OK)
    return is_program and (
        path.parent.name in ("bin", "sbin", "Scripts") or not may_be_test_data(path)
    )


def may_be_test_data(path: Path) -> bool:
    return not _SYSTEMS.match(path.as_posix()) and not path.is_relative_to(cmake_root_dir())
