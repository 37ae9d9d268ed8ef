"""What git ignores among the sources of a packed cell, or of a run on a cluster."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from harness.archive.ignored import copies
from harness.archive.ignored.withholding import IgnoredFileSelection, select_ignored_files
from harness.cmake import (
    FileStatus,
    GitRepository,
    SourceCopy,
    SourceSnapshot,
    git_ignored_under,
    list_tree,
)
from harness.model.matrix import Matrix, PytestSuite
from harness.pipeline import BuiltCell, ctest_scripts, words_given_to_tests
from harness.system.files import real

_PYTEST_FILES = ("test_*.py", "*_test.py", "conftest.py")


def ignored_files_of_cell(
    built_cell: BuiltCell, named: Iterable[Path], add: Collection[Path]
) -> IgnoredFileSelection:
    """Choose for an archive. `named` are the paths that the cell's tests have."""
    top, home, build = built_cell.top, built_cell.tree.home, built_cell.tree.build
    if "." in (added := [*_from(built_cell.original, add)]):
        return IgnoredFileSelection(is_all_added=True)
    entries = dict(list_tree(top, {".git", *_from(top, [home])}))
    changes = (
        SourceCopy.as_last_copied(home, built_cell.original).changes()
        if top != built_cell.original
        else {}
    )
    made = {name: entry for name, entry in changes.items() if entry and not entry.is_dir}
    artifacts = [
        target.artifact for target in built_cell.project.targets.values() if target.artifact
    ]
    words = [path.as_posix() for path in (*built_cell.fresh, *filter(None, [built_cell.python]))]
    words += [
        *built_cell.emulator,
        *built_cell.tree.variables.values(),
        *words_given_to_tests(built_cell.rules, built_cell.suites),
    ]

    def marked(text: str) -> str:
        return text.replace(build.as_posix(), "${CMAKE_BINARY_DIR}")

    choice = select_ignored_files(
        top=top,
        source=built_cell.tree.source,
        entries=entries,
        ignored={*built_cell.ignored, *_ignored_by_now(built_cell, entries)},
        added=[*added, *made, *_from(top, artifacts)],
        words=[*map(marked, words), *_python_files(built_cell.suites)],
        tests=map(marked, ctest_scripts(built_cell, named)),
    )
    if not choice.withheld:
        return choice
    products = {build / name: entry for name, entry in list_tree(build)}
    products |= {top / name: entry for name, entry in made.items()}
    wanted = {*artifacts, *add}
    found = {
        copy: original
        for copy, original in copies.copies_of_withheld(choice, top, entries, products)
        if wanted.isdisjoint((copy, *copy.parents))
    }
    going = {copy for copy, original in found.items() if original in choice.named_when_built}
    told = choice.named | {f"the build's copy of {found[copy]}" for copy in going}
    return replace(choice, named=told, copies=frozenset(found.keys() - going))


def _ignored_by_now(built_cell: BuiltCell, entries: Mapping[str, FileStatus]) -> set[str]:
    """Ask the user's checkout again, since its rules may have grown since the build."""
    top = built_cell.original
    directories = [top, *(top / name for name, entry in entries.items() if entry.is_dir)]
    copied = (name for name, entry in entries.items() if not entry.link)
    links = {name: real(top / name) for name in copied if (top / name).is_symlink()}
    source = top / built_cell.tree.source.relative_to(built_cell.top)
    return git_ignored_under(top, source, filter(GitRepository.dir_of, directories), links)


def ignored_files_of_run(
    matrix: Matrix, snapshot: SourceSnapshot, add: Collection[Path]
) -> IgnoredFileSelection:
    """Choose for the workers of a cluster, before anything is built."""
    if "." in (added := [*_from(snapshot.top, add)]):
        return IgnoredFileSelection(is_all_added=True)
    rules, suites = [*matrix.overrides, *matrix.needs.presets.values()], matrix.pytest or ()
    words = [w for rule in rules for w in (*rule.defines.values(), *rule.env.values(), *rule.flags)]
    words += [str(each.prefix) for each in matrix.dependencies if each.prefix]
    # Inference will find the suites among these.
    words += _PYTEST_FILES if matrix.project.python else []
    return select_ignored_files(
        top=snapshot.top,
        source=snapshot.source,
        entries=snapshot.entries,
        ignored=snapshot.ignored,
        added=added,
        words=[*words, *words_given_to_tests(matrix.tests, suites), *_python_files(suites)],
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
