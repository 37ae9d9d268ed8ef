"""Finds the files that a cell's tests may read, and whether any outside the cell has changed.

Nothing shows what a test really reads, so every path that is written down anywhere counts.
"""

import mmap
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harness.cmake import SourceSnapshot, cmake_root_dir, ctest_scripts_text, is_outside, list_tree
from harness.launcher.identity import changed_since
from harness.model.matrix import PytestSuite, TestRule
from harness.model.steps import ProjectStep
from harness.pipeline.built_cell import BuiltCell
from harness.pipeline.test_inputs import shared_libraries
from harness.system.files import cache_dir

_ROOT = r"(?:[A-Za-z]:)?/" if sys.platform == "win32" else "/"
_QUOTED = re.compile(rf'["\[=]({_ROOT}[^";\]\n]+)')
_BARE = re.compile(rf"""(?<![\w./]){_ROOT}[^\s"';:\])]+""")
_SYSTEM_PATH = re.compile(r"/(usr|bin|sbin|lib\w*|etc|dev|proc|sys|run)(/|$)|/(var/)?tmp$|/$")

_PATH = re.compile(rb"(?:(?<![\w./])|(?<=-[IL]))(?:[A-Za-z]:)?(?:/[\w.+@%~\x80-\xff -]{1,255})+")
_WORD = re.compile(r"[\w.+-]+")
_KERNEL_PATH = re.compile(r"/(proc|dev|sys|run)(/|$)")
_MOST_LISTED = 20_000


def paths_named_by_tests(built: BuiltCell) -> set[Path]:
    """Return the files and directories that CTest's scripts and the matrix's rules name."""
    words = [*built.emulator, *words_given_to_tests(built.rules, built.suites, built.steps)]
    words += [v for name, v in built.tree.variables.items() if not name.endswith(("PATH", "FLAGS"))]
    words += [*built.test_preset.selection, built.test_preset.resource_file]
    named = _paths_in_lines(f'"{word}"' for word in words)
    named.update(built.fresh, filter(None, [built.python]))
    scripts = [directory / "CTestTestfile.cmake" for directory in built.project.directories]
    while scripts:
        if (script := scripts.pop()).is_file():
            lines = os.fsdecode(script.read_bytes()).splitlines()
            new = _paths_in_lines(line for line in lines if not line.startswith("#")) - named
            scripts += [p for p in new if p.suffix == ".cmake" and built.tree.build in p.parents]
            named |= new
    return named


def ctest_scripts(built: BuiltCell, named: Iterable[Path]) -> Iterator[str]:
    """Yield the text of each script that registers tests. `named` has the included scripts."""
    included = (p for p in named if p.suffix == ".cmake" and built.tree.build in p.parents)
    scripts = {*(each / "CTestTestfile.cmake" for each in built.project.directories), *included}
    yield from (os.fsdecode(script.read_bytes()) for script in scripts if script.is_file())


def words_given_to_tests(
    rules: Iterable[TestRule], suites: Iterable[PytestSuite], steps: Iterable[ProjectStep]
) -> list[str]:
    """Return the arguments and the values that a matrix gives to tests and steps."""
    words = [word for suite in suites for word in suite.arguments]
    words += (word for step in steps for word in step.run)
    for rule in rules:
        words += [*(rule.launcher or ()), *(rule.args or ()), *rule.env.values()]
    return words


def _paths_in_lines(lines: Iterable[str]) -> set[Path]:
    # A line's last property says where the test was declared.
    parts = (line.partition("_BACKTRACE_TRIPLES")[0] for line in lines)
    words = {word for part in parts for word in (*_QUOTED.findall(part), *_BARE.findall(part))}
    return {Path(os.path.normpath(word)) for word in words if os.path.lexists(word)}


def is_host_program(path: Path) -> bool:
    """Return whether a path is a program that is installed on the host, such as `python`."""
    is_installed = path.parent.name in ("bin", "sbin", "Scripts")
    is_program = path.is_file() and os.access(path, os.X_OK)
    return is_program and (is_installed or not may_be_test_data(path))


def may_be_test_data(path: Path) -> bool:
    """Return whether a path lies outside the system's directories and CMake's own."""
    return not _SYSTEM_PATH.match(path.as_posix()) and not path.is_relative_to(cmake_root_dir())


def outside_paths(built: BuiltCell, snapshot: SourceSnapshot) -> tuple[str, ...]:
    """Return the outside paths that the tests name or the sources link to, and that exist."""
    paths = map(str, {*paths_named_by_tests(built), *snapshot.linked_dirs})
    return tuple(sorted(p for p in filter(os.path.exists, paths) if _is_outside_data(p, built)))


def has_outside_data_changed(
    built: BuiltCell, named: Iterable[str], files: Iterable[Path], moment: int
) -> bool:
    """Return whether anything that the tests may read has changed since the moment, in nanoseconds.

    `named` is what `outside_paths` gave before the tests ran, and `files` are the sources and what
    was built from them.
    """
    if not all(map(os.path.exists, named := set(named))):
        return True
    written = {path for file in files for path in _paths_in_file(file)}
    paths = {*named, *written, *_programs_on_path(built), *_loaded_libraries(built)}
    data = (path for path in paths if _is_outside_data(path, built))
    return any(changed_since(each, moment) for path in data for each in _with_contents(path, built))


def _is_outside_data(path: str, built: BuiltCell) -> bool:
    is_ours = any(map(Path(path).is_relative_to, (cache_dir(), built.original)))
    return is_outside(path, built.tree.home) and not is_ours and not _KERNEL_PATH.match(path)


def _with_contents(path: str, built: BuiltCell) -> Iterator[str]:
    """Yield a path, and what lies under it if it is a directory of test data."""
    if not os.path.isdir(path):  # noqa: PTH112
        yield path
    # A directory that holds the project or its build, as /tmp may, is not a directory of test data.
    elif may_be_test_data(Path(path)) and not any(
        p.is_relative_to(path) for p in (built.tree.home, built.original)
    ):
        yield path
        yield from (f"{path}/{name}" for name, _ in islice(list_tree(path), _MOST_LISTED))


def _paths_in_file(file: Path) -> set[str]:
    """Return what looks like an absolute path in a file of any kind. It may end at a space."""
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        found = set(map(os.fsdecode, _PATH.findall(content)))
        return {path for text in found for path in (text, *text.split()) if os.path.lexists(path)}
    return set()


def _programs_on_path(built: BuiltCell) -> Iterator[str]:
    """Yield the programs that a word in CTest's scripts would start."""
    words, path = set(_WORD.findall(ctest_scripts_text(built.project))), built.tree.env["PATH"]
    return filter(None, (shutil.which(word, path=path) for word in words))


def _loaded_libraries(built: BuiltCell) -> Iterator[str]:
    needed = shared_libraries.libraries_needed_by(built.fresh, (), built.tree.env)
    return map(str, (*needed.files.values(), *needed.by_path))
