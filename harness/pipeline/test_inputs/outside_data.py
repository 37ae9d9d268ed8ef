"""The files outside a cell's directory that its tests may read, and whether any has changed.

Nothing shows what a test really reads, so every path that is written down anywhere counts.
"""

import mmap
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harness.cmake import SourceSnapshot, ctest_scripts_text, is_outside, list_tree
from harness.launcher.identity import changed_since
from harness.pipeline.built_cell import BuiltCell
from harness.pipeline.test_inputs import shared_libraries
from harness.pipeline.test_inputs.named_paths import may_be_test_data, paths_named_by_tests
from harness.system.files import cache_dir

_PATH = re.compile(rb"(?:(?<![\w./])|(?<=-[IL]))(?:[A-Za-z]:)?(?:/[\w.+@%~\x80-\xff -]{1,255})+")
_WORD = re.compile(r"[\w.+-]+")
_KERNELS = re.compile(r"/(proc|dev|sys|run)(/|$)")
_MOST_LISTED = 20_000


def outside_paths(built_cell: BuiltCell, snapshot: SourceSnapshot) -> tuple[str, ...]:
    """Return the outside paths that the tests name or the sources link to, and that exist."""
    paths = map(str, {*paths_named_by_tests(built_cell), *snapshot.linked_dirs})
    return tuple(sorted(p for p in filter(os.path.exists, paths) if _counts(p, built_cell)))


def has_outside_data_changed(
    built_cell: BuiltCell, named: Iterable[str], files: Iterable[Path], moment: int
) -> bool:
    """Say whether anything that the tests may read has changed since the moment, in nanoseconds.

    `named` is what `outside_paths` gave before the tests ran, and `files` are the sources and what
    was built from them.
    """
    if not all(map(os.path.exists, named := set(named))):
        return True
    written = {path for file in files for path in _paths_in(file)}
    paths = {*named, *written, *_programs_on_path(built_cell), *_loaded_libraries(built_cell)}
    counted = (path for path in paths if _counts(path, built_cell))
    return any(
        changed_since(each, moment) for path in counted for each in _with_contents(path, built_cell)
    )


def _counts(path: str, built_cell: BuiltCell) -> bool:
    is_ours = Path(path).is_relative_to(cache_dir()) or Path(path).is_relative_to(
        built_cell.original
    )
    return is_outside(path, built_cell.tree.home) and not is_ours and not _KERNELS.match(path)


def _with_contents(path: str, built_cell: BuiltCell) -> Iterator[str]:
    if not os.path.isdir(path):  # noqa: PTH112
        yield path
    # A directory that holds the project or its build, as /tmp may, is no directory of test data.
    elif may_be_test_data(Path(path)) and not any(
        p.is_relative_to(path) for p in (built_cell.tree.home, built_cell.original)
    ):
        yield path
        yield from (f"{path}/{name}" for name, _ in islice(list_tree(path), _MOST_LISTED))


def _paths_in(file: Path) -> set[str]:
    """Return what looks like an absolute path in a file of any kind. It may end at a space."""
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        found = set(map(os.fsdecode, _PATH.findall(content)))
        return {path for text in found for path in (text, *text.split()) if os.path.lexists(path)}
    return set()


def _programs_on_path(built_cell: BuiltCell) -> Iterator[str]:
    """Yield the programs that a word in CTest's scripts would start."""
    words, path = (
        set(_WORD.findall(ctest_scripts_text(built_cell.project))),
        built_cell.tree.env["PATH"],
    )
    return filter(None, (shutil.which(word, path=path) for word in words))


def _loaded_libraries(built_cell: BuiltCell) -> Iterator[str]:
    needed = shared_libraries.libraries_needed_by(built_cell.fresh, (), built_cell.tree.env)
    return map(str, (*needed.files.values(), *needed.by_path))
