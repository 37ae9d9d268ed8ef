"""What git ignores among the sources of a packed cell, or of a run on a cluster."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from harness.cmake.ignored import ignored_in
from harness.cmake.repository import Repository
from harness.cmake.snapshot import Snapshot
from harness.cmake.view import View, listing
from harness.engine.archive.references import words_of
from harness.engine.archive.withholding import Choice, choose
from harness.engine.kit import Kit
from harness.model.matrix import Matrix, PytestSuite
from harness.system.files import real

_PYTEST_FILES = ("test_*.py", "*_test.py", "conftest.py")


def of_cell(kit: Kit, named: Iterable[Path], add: Collection[Path]) -> Choice:
    """Choose for an archive. `named` are the paths that the cell's tests have."""
    top, home = kit.top, kit.tree.home
    if "." in (added := [*_from(kit.original, add)]):
        return Choice()
    entries = dict(listing(top, {".git", *_from(top, [home])}))
    # The checkout is asked as well, since more may be ignored by now.
    folders = [kit.original, *(kit.original / n for n, entry in entries.items() if entry.is_folder)]
    source = kit.original / kit.tree.source.relative_to(top)
    ignored = ignored_in(filter(Repository.folder_of, folders), source)
    if top != kit.original:
        made = View.as_last_copied(home, kit.original).changes()
        added += [name for name, entry in made.items() if entry and not entry.is_folder]
    artifacts = filter(None, (target.artifact for target in kit.project.targets.values()))
    return choose(
        top=top,
        source=kit.tree.source,
        entries=entries,
        ignored={*kit.ignored, *_from(kit.original, ignored)},
        added=[*added, *_from(top, artifacts)],
        words=[
            *(path.as_posix() for path in named),
            *kit.tree.variables.values(),
            *words_of(kit.rules, kit.suites),
            *_python_files(kit.suites),
        ],
    )


def of_run(matrix: Matrix, snapshot: Snapshot, add: Collection[Path]) -> Choice:
    """Choose for the workers of a cluster, before anything is built."""
    if "." in (added := [*_from(snapshot.top, add)]):
        return Choice()
    rules, suites = [*matrix.overrides, *matrix.needs.presets.values()], matrix.pytest or ()
    words = [w for rule in rules for w in (*rule.defines.values(), *rule.env.values(), *rule.flags)]
    words += [str(each.prefix) for each in matrix.dependencies if each.prefix]
    # Inference will find the suites among these.
    words += _PYTEST_FILES if matrix.project.python else []
    return choose(
        top=snapshot.top,
        source=snapshot.source,
        entries=snapshot.entries,
        ignored=snapshot.ignored,
        added=added,
        words=[*words, *words_of(matrix.tests, suites), *_python_files(suites)],
    )


def _python_files(suites: Iterable[PytestSuite]) -> Iterator[str]:
    for suite in suites:
        yield from (*suite.paths, *_PYTEST_FILES)


def _from(top: Path, paths: Iterable[Path]) -> Iterator[str]:
    """Yield the paths that lie under the top, from there. One may lead there through a link."""
    for path in paths:
        spellings = (path, real(path.parent) / path.name, real(path))
        if inside := next((each for each in spellings if each.is_relative_to(top)), None):
            yield inside.relative_to(top).as_posix()
