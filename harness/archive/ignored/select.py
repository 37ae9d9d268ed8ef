"""Chooses the git-ignored files that stay on this machine: those that the project does not name."""

import filecmp
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from harness.archive.ignored.name_search import ReferencedFileSearch, dirs_above, parent_of
from harness.cmake import (
    FileStatus,
    GitRepository,
    SourceCopy,
    SourceSnapshot,
    git_ignored_under,
    list_tree,
)
from harness.model.matrix import Matrix, PytestSuite
from harness.model.results import first_few
from harness.pipeline import BuiltCell, ctest_scripts, words_given_to_tests
from harness.system.files import real

_PYTEST_FILES = ("test_*.py", "*_test.py", "conftest.py")


@dataclass(frozen=True, kw_only=True)
class IgnoredFileSelection:
    """The git-ignored files that are packed or sent, and those that stay on this machine."""

    withheld: frozenset[str] = frozenset()
    """These ignored files, links and directories stay. The paths are relative to the top."""
    named: frozenset[str] = frozenset()
    """These ignored files are included, since the project names them."""
    named_when_built: frozenset[str] = frozenset()
    """These files are withheld, but the project names their copies in the build tree."""
    copies: frozenset[Path] = frozenset()
    """The build has made these copies of withheld files, which stay too."""
    is_all_added: bool = False
    """If true, the user has added the whole checkout, and git was not asked."""

    def remarks(self, verb: str, remedy: str) -> Iterator[str]:
        """Yield the notes for the user. `verb` is `packed` or `sent`."""
        if outermost := sorted(n for n in self.withheld if parent_of(n) not in self.withheld):
            yield f"ignored by git, and so not {verb}: {first_few(outermost)}.{remedy}"
        if self.named:
            names = first_few(sorted(self.named))
            yield f"ignored by git, but {verb} since the build or a test names it: {names}"


def _select(
    top: Path,
    source: Path,
    entries: Mapping[str, FileStatus],
    *,
    ignored: Collection[str],
    added: Collection[str],
    words: Sequence[str],
    tests: Iterable[str] = (),
) -> IgnoredFileSelection:
    """Decide which of the ignored entries stay on this machine.

    `entries` has paths relative to `top`, with each directory before its contents. Whatever is at
    or under an `added` path goes in any case. `words` may name files, and come from outside the
    sources. `tests` are CTest's scripts, with `${CMAKE_BINARY_DIR}` for the build tree.
    """
    candidates = _at_or_under(set(ignored), entries) - _at_or_under(set(added), entries)
    if not candidates:
        return IgnoredFileSelection()
    search = ReferencedFileSearch(top, source, entries, candidates)
    search.run(words, tests)
    named = candidates & search.reached
    included = {*named, *(name for name in entries if name not in candidates)}
    needed = {directory for name in included for directory in dirs_above(name)}
    return IgnoredFileSelection(
        withheld=frozenset(candidates - named - needed),
        named=frozenset(name for name in named if not entries[name].is_dir),
        named_when_built=frozenset(search.built & candidates - named),
    )


def _at_or_under(roots: Collection[str], names: Iterable[str]) -> set[str]:
    """Return the names that are roots or lie under one. Directories must come first."""
    found: set[str] = set()
    for name in names:
        if name in roots or "." in roots or parent_of(name) in found:
            found.add(name)
    return found


def ignored_files_of_cell(
    built: BuiltCell, named: Iterable[Path], add: Collection[Path]
) -> IgnoredFileSelection:
    """Choose the ignored files to pack for a cell. `named` has the paths that its tests name."""
    top, home, build = built.top, built.tree.home, built.tree.build
    if "." in (added := [*_relative_to(built.original, add)]):
        return IgnoredFileSelection(is_all_added=True)
    entries = dict(list_tree(top, {".git", *_relative_to(top, [home])}))
    is_copy = top != built.original
    changes = SourceCopy.as_last_copied(home, built.original).changes() if is_copy else {}
    generated = {name: entry for name, entry in changes.items() if entry and not entry.is_dir}
    artifacts = [target.artifact for target in built.project.targets.values() if target.artifact]
    words = [path.as_posix() for path in (*built.fresh, *filter(None, [built.python]))]
    words += [*built.emulator, *built.tree.variables.values()]
    words += words_given_to_tests(built.rules, built.suites, built.steps)

    def marked(text: str) -> str:
        return text.replace(build.as_posix(), "${CMAKE_BINARY_DIR}")

    selection = _select(
        top,
        built.tree.source,
        entries,
        ignored={*built.ignored, *_ignored_now(built, entries)},
        added=[*added, *generated, *_relative_to(top, artifacts)],
        words=[*map(marked, words), *_python_files(built.suites)],
        tests=map(marked, ctest_scripts(built, named)),
    )
    if not selection.withheld:
        return selection
    products = {build / name: entry for name, entry in list_tree(build)}
    products |= {top / name: entry for name, entry in generated.items()}
    wanted = {*artifacts, *add}
    copies = _copies_of_withheld(selection.withheld, top, entries, products)
    found = {copy: name for copy, name in copies if wanted.isdisjoint((copy, *copy.parents))}
    packed = {copy for copy, original in found.items() if original in selection.named_when_built}
    names = selection.named | {f"the build's copy of {found[copy]}" for copy in packed}
    return replace(selection, named=names, copies=frozenset(found.keys() - packed))


def _ignored_now(built: BuiltCell, entries: Mapping[str, FileStatus]) -> set[str]:
    """Ask the user's checkout what it ignores, since its rules may have grown since the build."""
    top = built.original
    directories = [top, *(top / name for name, entry in entries.items() if entry.is_dir)]
    copied = (name for name, entry in entries.items() if not entry.link)
    links = {name: real(top / name) for name in copied if (top / name).is_symlink()}
    source = top / built.tree.source.relative_to(built.top)
    return git_ignored_under(top, source, filter(GitRepository.dir_of, directories), links)


def ignored_files_of_run(
    matrix: Matrix, snapshot: SourceSnapshot, add: Collection[Path]
) -> IgnoredFileSelection:
    """Choose the ignored files to send to a cluster's workers, before anything is built."""
    if "." in (added := [*_relative_to(snapshot.top, add)]):
        return IgnoredFileSelection(is_all_added=True)
    rules, suites = [*matrix.overrides, *matrix.needs.presets.values()], matrix.pytest or ()
    words = [w for rule in rules for w in (*rule.defines.values(), *rule.env.values(), *rule.flags)]
    words += [str(each.prefix) for each in matrix.dependencies if each.prefix]
    # The workers will infer the Python suites from these files.
    words += _PYTEST_FILES if matrix.project.python else []
    words += [*words_given_to_tests(matrix.tests, suites, matrix.steps), *_python_files(suites)]
    top, source, entries = snapshot.top, snapshot.source, snapshot.entries
    return _select(top, source, entries, ignored=snapshot.ignored, added=added, words=words)


def _relative_to(top: Path, paths: Iterable[Path]) -> Iterator[str]:
    """Yield the paths that lie under `top`, even through a link, relative to `top`."""
    for path in paths:
        spellings = (path, real(path.parent) / path.name, real(path))
        if inside := next((each for each in spellings if each.is_relative_to(top)), None):
            yield inside.relative_to(top).as_posix()


def _python_files(suites: Iterable[PytestSuite]) -> list[str]:
    """Return the paths and patterns by which pytest finds the tests of these suites."""
    return [word for suite in suites for word in (*suite.paths, *_PYTEST_FILES)]


def _copies_of_withheld(
    withheld: Collection[str],
    top: Path,
    entries: Mapping[str, FileStatus],
    made: Mapping[Path, FileStatus],
) -> Iterator[tuple[Path, str]]:
    """Yield each file in `made` that is a copy of a withheld file, with the original's name.

    A file that the project does not name can only have been copied with a directory above it. So
    the copy has the same name, and so has any directory around it that is withheld too.
    """
    alike: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for name, entry in entries.items():
        if entry.size and (name in withheld or top / name not in made):
            alike[name.rpartition("/")[2], entry.size].append(name)
    for file, entry in made.items():
        names = [name for name in alike.get((file.name, entry.size), ()) if top / name != file]
        staying = [n for n in names if n in withheld and _is_placed_like(file, n, withheld)]
        original = next((name for name in staying if _is_same(file, top / name)), None)
        going = (name for name in names if name not in withheld)
        # If the same bytes go along as a source, the copy gives nothing more away.
        if original and not any(_is_same(file, top / name) for name in going):
            yield file, original


def _is_placed_like(file: Path, name: str, withheld: Collection[str]) -> bool:
    """Return whether a file's path ends in a withheld file's name and withheld directories."""
    path = PurePosixPath(name)
    length = 1 + sum(directory.as_posix() in withheld for directory in path.parents)
    return file.parts[-length:] == path.parts[-length:]


def _is_same(one: Path, other: Path) -> bool:
    return filecmp.cmp(one, other, shallow=False)
