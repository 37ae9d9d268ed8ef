"""Chooses the git-ignored files that stay on this machine: those that the project does not name.

Names are read from the CMake files, the matrix, the project's C and C++, and the scripts that any
of those name. Documents, comments and scripts that nothing runs name nothing.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from harness.cmake.language import commands
from harness.cmake.snapshot import Entry
from harness.cmake.survey import survey
from harness.model.results import first_few

_CODE = re.compile(r"\.(c|cc|cpp|cppm|cxx|c\+\+|cu|cuh|h|hh|hpp|hxx|hip|inl|ipp|tpp|mm?)(\.in)?$")
_CMAKE = re.compile(r"(^|/)CMakeLists\.txt$|\.cmake(\.in)?$")
_SCRIPT = re.compile(r"(\.(sh|bash|py|pl|bat|cmd|ps1|mk)|(^|/)Makefile)(\.in)?$")
_IN_CODE = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|'\\?.'|(?:include|embed)\s*<([^<>\n]*+)|"((?:[^"\\\n]|\\.)*+)"?"""
)
_IN_PYTHON = re.compile(
    r"""(?s:\"\"\".*?(?:\"\"\"|\Z))|#.*|"([^"\n]*+)"?|'([^'\n]*+)'?"""
    r"|\b(?:from|import) ([\w., ]+?)(?= import|$| as)",
    re.MULTILINE,
)
_SHELL_COMMENT = re.compile(r"(^|\s)#.*")
_BETWEEN_WORDS = re.compile(r"""[\s;:=,"'\\<>()|&`]+|(?<!\S)-(?:include|[IL])""")
_VARIABLE = re.compile(r"\$(?:ENV)?\{[^{}]*\}|\$\w+|@\w+@|\{\w*\}|%\d*[a-z]")
_HERE = re.compile(r"\$\{CMAKE_CURRENT_(SOURCE|LIST)_DIR\}")
_NAMES_FIRST = re.compile(r"add_(executable|library|custom_target|dependencies|test)|target_|set")
_PROJECT = re.compile(r"^[ \t]*project *\(", re.IGNORECASE | re.MULTILINE)
_WILD = re.compile(r"[*?]")
_LONGEST_NAME = 1000


@dataclass(frozen=True, kw_only=True)
class Choice:
    withheld: frozenset[str] = frozenset()
    """The ignored files, links and folders that stay, by their paths from the top."""
    named: frozenset[str] = frozenset()
    """The ignored files that go along, since the project names them."""

    def remarks(self, verb: str, remedy: str) -> Iterator[str]:
        """Yield what the user has to be told. The verb is such as `packed`."""
        if outermost := sorted(n for n in self.withheld if _parent(n) not in self.withheld):
            yield f"ignored by git, and so not {verb}: {first_few(outermost)}.{remedy}"
        if self.named:
            names = first_few(sorted(self.named))
            yield f"ignored by git, but {verb} since the build or a test names it: {names}"


def choose(
    *,
    top: Path,
    source: Path,
    entries: Mapping[str, Entry],
    ignored: Collection[str],
    added: Collection[str],
    words: Iterable[str],
) -> Choice:
    """Divide the ignored among the entries, which are by path from the top, folders first.

    What is at or under an `added` path goes in any case. `words` are from outside the sources.
    """
    candidates = _at_or_under(set(ignored), entries) - _at_or_under(set(added), entries)
    if not candidates:
        return Choice()
    search = _Search(top, source, entries, candidates)
    search.start(words)
    named = candidates & search.reached
    going = {*named, *(name for name in entries if name not in candidates)}
    needed = {folder for name in going for folder in _folders_above(name)}
    return Choice(
        withheld=frozenset(candidates - named - needed),
        named=frozenset(name for name in named if not entries[name].is_folder),
    )


class _Search:
    """Follows names from one file to the next, until no new file is reached."""

    def __init__(
        self, top: Path, source: Path, entries: Mapping[str, Entry], ignored: Collection[str]
    ) -> None:
        self.reached: set[str] = set()
        self._top, self._source, self._entries, self._ignored = top, source, entries, ignored
        self._unread: list[str] = []
        self._opened: set[str] = set()
        self._by_last_part: defaultdict[str, list[str]] = defaultdict(list)
        self._children: defaultdict[str, list[str]] = defaultdict(list)
        self._links: defaultdict[str, list[str]] = defaultdict(list)
        for name, entry in entries.items():
            if entry.link:
                self._links[posixpath.basename(name)].append(name)
            self._by_last_part[posixpath.basename(name)].append(name)
            self._children[_parent(name)].append(name)
        self._code = [name for name in entries if _CODE.search(name) and name not in ignored]
        lists = (name for name in entries if name.endswith("CMakeLists.txt"))
        own = (*self._code, *(name for name in lists if name not in ignored))
        self._code_folders = {folder for name in own for folder in _folders_above(name)}
        self._matches: dict[str, list[str]] = {}

    def start(self, words: Iterable[str]) -> None:
        files = (file for file in survey(self._source).files if file.is_relative_to(self._top))
        scripts = [file.relative_to(self._top).as_posix() for file in files]
        self._reach(scripts)
        self._name_all(_parent(name) for name in scripts if name.endswith("/CMakeLists.txt"))
        self._reach(self._code)
        for word in words:
            self._follow(word, "/".join(self._source.relative_to(self._top).parts))
        while self._unread:
            self._read(self._unread.pop())

    def _reach(self, names: Iterable[str]) -> None:
        new = {name for name in names if name in self._entries and name not in self.reached}
        self.reached |= new
        self._unread += new

    def _read(self, name: str) -> None:
        entry, folder = self._entries[name], _parent(name)
        if entry.link:
            self._name_all([posixpath.normpath(posixpath.join(folder, entry.link))])
        if not entry.is_file:
            return
        if _CMAKE.search(name):
            project = self._project_of(name).as_posix()
            for command, arguments in commands(self._text(name)):
                for word in _possible_paths(command, arguments):
                    word = _HERE.sub(".", word).replace("${PROJECT_SOURCE_DIR}", project)
                    word = word.replace("${CMAKE_SOURCE_DIR}", self._source.as_posix())
                    self._follow(word, folder, is_deep="GLOB_RECURSE" in arguments)
        elif _CODE.search(name):
            for header, literal in _IN_CODE.findall(self._text(name)):
                self._follow(header or literal, folder, is_code=True)
        elif name.endswith(".py"):
            for double, single, modules in _IN_PYTHON.findall(self._text(name)):
                self._follow(double or single, folder, is_code=True)
                for module in re.findall(r"\w+", modules):
                    self._reach(self._ending_in(f"{module}.py"))
                    self._reach(self._ending_in(f"{module}/__init__.py"))
                    self._reach(self._ending_in(f"{module}.*so"))
        elif _SCRIPT.search(name) or self._text(name, 2) == "#!":
            for line in _SHELL_COMMENT.sub("", self._text(name)).splitlines():
                self._follow(line, folder)

    def _project_of(self, script: str) -> Path:
        """Return the nearest folder above a CMake file in which a project begins."""
        for folder in _folders_above(script):
            entry = self._entries.get(lists := f"{folder}/CMakeLists.txt")
            if entry and entry.is_file and _PROJECT.search(self._text(lists)):
                return self._top / folder
        return self._source

    def _text(self, name: str, most: int = -1) -> str:
        with suppress(OSError), (self._top / name).open("rb") as file:
            return os.fsdecode(file.read(most))
        return ""

    def _follow(
        self, text: str, folder: str, *, is_code: bool = False, is_deep: bool = False
    ) -> None:
        """Reach what a text names, as a whole or word by word, from a file in that folder."""
        top = f"{self._top.as_posix().rstrip('/')}/"
        text = text.replace(top, "\0/")
        # A string with spaces in it may be a sentence that only speaks of a file.
        words = {text} if is_code else {text, *_BETWEEN_WORDS.split(text)}
        for word in words:
            if not word or len(word) > _LONGEST_NAME or re.match(r"\$\{\w*BINARY_DIR\}", word):
                continue
            exact = word[2:] if word.startswith("\0/") else posixpath.join(folder, word)
            if (exact := posixpath.normpath(exact)) in self._entries:
                found = [exact]
            else:
                found = self._resembling(word, folder, is_deep=is_deep)
            self._reach(link for part in word.split("/")[:-1] for link in self._links.get(part, ()))
            # In code, a bare word such as "config" seldom means the folder.
            self._name_all(found, only_ignored_folders=is_code and "/" not in word)

    def _is_buried(self, name: str) -> bool:
        return self._entries[name].is_folder and _parent(name) in self._ignored

    def _resembling(self, word: str, folder: str, *, is_deep: bool) -> list[str]:
        """Return the entries that a word may mean, whose start or variables are not known."""
        parts = _VARIABLE.sub("\0", word).split("/")
        parts = [part for part in parts if part not in ("", ".", "..")]
        while parts and not parts[-1].strip("\0"):
            parts.pop()  # It names the folder, and any file in it.
        start = max((n + 1 for n, part in enumerate(parts) if not part.strip("\0")), default=0)
        if not (pattern := "/".join(parts[start:]).replace("\0", "*")):
            return []
        above, _, last = pattern.rpartition("/")
        if not _WILD.search(last) or (not is_deep and (_CODE.search(last) or last.endswith(".py"))):
            # One word, such as `bin`, is the name of some folder in any downloaded tree.
            return [name for name in self._ending_in(pattern) if above or not self._is_buried(name)]
        if not above and not re.search(r"[^*?.]", last):
            return []  # Text is full of asterisks.
        # A pattern with no folder of its own is for the folder of the file that has it.
        folders = self._ending_in(above) if above else [folder]
        names = (n for f in folders for n in (self._under(f) if is_deep else self._children[f]))
        return [name for name in names if _ends_in(name, last)]

    def _ending_in(self, pattern: str) -> list[str]:
        if pattern not in self._matches:
            start, *rest = _WILD.split(last := posixpath.basename(pattern))
            others = self._by_last_part if rest else ()
            lasts = [each for each in others if each.startswith(start) and each.endswith(rest[-1])]
            names = (name for each in (last, *lasts) for name in self._by_last_part.get(each, ()))
            self._matches[pattern] = [name for name in names if _ends_in(name, pattern)]
        return self._matches[pattern]

    def _name_all(self, names: Iterable[str], *, only_ignored_folders: bool = False) -> None:
        """Reach the entries, and the contents of the folders that hold data or are ignored."""
        for name in names:
            self._reach([name])
            is_data = not only_ignored_folders and name not in self._code_folders
            if (
                name in self._entries
                and name not in self._opened
                and (is_data or name in self._ignored)
            ):
                self._opened.add(name)
                self._reach(self._under(name))

    def _under(self, folder: str) -> Iterator[str]:
        """Yield all that is in a folder, but for hidden files, which have to be named."""
        for name in self._children.get(folder, ()):
            if not posixpath.basename(name).startswith("."):
                yield name
                yield from self._under(name)


def _possible_paths(command: str, arguments: Sequence[str]) -> list[str]:
    """Return a CMake command's arguments, but for texts and the names of targets and tests."""
    if command in ("message", "project", "option"):
        return []
    lead = "NAME" if _NAMES_FIRST.match(command) else ""
    return [word for key, word in pairwise([lead, *arguments]) if key not in ("NAME", "COMMENT")]


def _ends_in(name: str, pattern: str) -> bool:
    """Say whether a path's last parts match. As in a shell, no wildcard matches a first dot."""
    parts, wanted = name.split("/"), pattern.split("/")
    return len(parts) >= len(wanted) and all(
        part == each or (fnmatchcase(part, each) and (part[0] != "." or each[0] == "."))
        for part, each in zip(parts[-len(wanted) :], wanted, strict=True)
    )


def _at_or_under(roots: Collection[str], names: Iterable[str]) -> set[str]:
    """Return those of the names, folders first, that are among the roots or lie under one."""
    found: set[str] = set()
    for name in names:
        if name in roots or "." in roots or _parent(name) in found:
            found.add(name)
    return found


def _folders_above(name: str) -> Iterator[str]:
    while name := _parent(name):
        yield name


def _parent(name: str) -> str:
    return name.rpartition("/")[0]
