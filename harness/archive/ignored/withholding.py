"""Chooses the git-ignored files that stay on this machine: those that the project does not name."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.archive.ignored.name_search import ReferencedFileSearch, dirs_above, parent_of
from harness.cmake import FileStatus
from harness.model.results import first_few


@dataclass(frozen=True, kw_only=True)
class IgnoredFileSelection:
    withheld: frozenset[str] = frozenset()
    """The ignored files, links and directories that stay, by their paths from the top."""
    named: frozenset[str] = frozenset()
    """The ignored files that go along, since the project names them."""
    named_when_built: frozenset[str] = frozenset()
    """The withheld files whose copies in the build tree the project names."""
    copies: frozenset[Path] = frozenset()
    """The copies that the build has made of withheld files, which stay too."""
    is_all_added: bool = False
    """If true, the user has added the whole checkout, and git was not asked."""

    def remarks(self, verb: str, remedy: str) -> Iterator[str]:
        """Yield what the user has to be told. The verb is such as `packed`."""
        if outermost := sorted(n for n in self.withheld if parent_of(n) not in self.withheld):
            yield f"ignored by git, and so not {verb}: {first_few(outermost)}.{remedy}"
        if self.named:
            names = first_few(sorted(self.named))
            yield f"ignored by git, but {verb} since the build or a test names it: {names}"


def select_ignored_files(
    *,
    top: Path,
    source: Path,
    entries: Mapping[str, FileStatus],
    ignored: Collection[str],
    added: Collection[str],
    words: Sequence[str],
    tests: Iterable[str] = (),
) -> IgnoredFileSelection:
    """Divide the ignored among the entries, which are by path from the top, directories first.

    What is at or under an `added` path goes in any case. `words` are from outside the sources.
    `tests` are the texts of CTest's scripts, with `${CMAKE_BINARY_DIR}` for the build tree.
    """
    candidates = _at_or_under(set(ignored), entries) - _at_or_under(set(added), entries)
    if not candidates:
        return IgnoredFileSelection()
    search = ReferencedFileSearch(top, source, entries, candidates)
    search.start(words, tests)
    named = candidates & search.reached
    going = {*named, *(name for name in entries if name not in candidates)}
    needed = {directory for name in going for directory in dirs_above(name)}
    return IgnoredFileSelection(
        withheld=frozenset(candidates - named - needed),
        named=frozenset(name for name in named if not entries[name].is_dir),
        named_when_built=frozenset(search.built & candidates - named),
    )


def _at_or_under(roots: Collection[str], names: Iterable[str]) -> set[str]:
    """Return those of the names, directories first, that are among the roots or lie under one."""
    found: set[str] = set()
    for name in names:
        if name in roots or "." in roots or parent_of(name) in found:
            found.add(name)
    return found
