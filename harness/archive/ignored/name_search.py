"""Finds the files among the sources that a project names.

Names are read from the CMake files, the matrix, the project's C and C++, and the scripts that any
of those name. Documents, comments and scripts that nothing runs name nothing.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from harness.archive.ignored import cmake_names, shell_names
from harness.archive.ignored.shell_names import CopyPatternFilter, FileReference
from harness.cmake import FileStatus, parse_cmake_commands, scan_cmake_project

_CODE = re.compile(r"\.(c|cc|cpp|cppm|cxx|c\+\+|cu|cuh|h|hh|hpp|hxx|hip|inl|ipp|tpp|mm?)(\.in)?$")
_CMAKE = re.compile(r"(^|/)CMakeLists\.txt$|\.cmake(\.in)?$")
_SCRIPT = re.compile(r"(\.(sh|bash|py|pl|bat|cmd|ps1|mk)|(^|/)Makefile)(\.in)?$")
_IN_CODE = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|'\\?.'|(?:include|embed)\s*<([^<>\n]*+)|"((?:[^"\\\n]|\\.)*+)"?"""
)
_IN_PYTHON = re.compile(
    r"""(?s:\"\"\".*?(?:\"\"\"|\Z))|#.*"""
    r"|'''(?s:.*?)(?:'''|\Z)|\bignore_patterns\([^()]*+"
    r"""|\bprint\((?:"[^"\n]*+"|'[^'\n]*+')|"([^"\n]*+)"?|'([^'\n]*+)'?"""
    r"|\b(?:from|import) ([\w., ]+?)(?= import|$| as)",
    re.MULTILINE,
)
_VARIABLE = re.compile(r"\$(?:ENV)?\{[^{}]*\}|\$\w+|@\w+@|\{\w*\}|%\d*[a-z]")
_HERE = re.compile(r"\$\{CMAKE_CURRENT_(SOURCE|LIST)_DIR\}")
_BINARY_DIR = re.compile(r"\$\{\w*BINARY_DIR\}")
_TOP = "\0/"
"""This stands for the path of the top directory, which may have spaces in it."""
_PROJECT = re.compile(r"^[ \t]*project *\(", re.IGNORECASE | re.MULTILINE)
_WILD = re.compile(r"[*?]")
_LONGEST_NAME = 1000
_ALL = CopyPatternFilter()


class ReferencedFileSearch:
    """A search that follows file names from one source file to the next, until none is new."""

    def __init__(
        self, top: Path, source: Path, entries: Mapping[str, FileStatus], ignored: Collection[str]
    ) -> None:
        self.reached: set[str] = set()
        self.built: set[str] = set()
        """A path in the build tree may mean a copy of one of these entries."""
        self._top, self._source, self._entries, self._ignored = top, source, entries, ignored
        self._unread: list[str] = []
        self._opened: set[tuple[str, CopyPatternFilter]] = set()
        self._references: dict[str, cmake_names.CMakeFileReferences] = {}
        self._unused_variables: set[str] = set()
        self._workdirs: set[str] = set()
        self._by_last_part: defaultdict[str, list[str]] = defaultdict(list)
        self._children: defaultdict[str, list[str]] = defaultdict(list)
        self._links: defaultdict[str, list[str]] = defaultdict(list)
        for name, entry in entries.items():
            if entry.link:
                self._links[posixpath.basename(name)].append(name)
            self._by_last_part[posixpath.basename(name)].append(name)
            self._children[parent_of(name)].append(name)
        self._code = [name for name in entries if _CODE.search(name) and name not in ignored]
        lists = (name for name in entries if name.endswith("CMakeLists.txt"))
        own = (*self._code, *(name for name in lists if name not in ignored))
        self._code_dirs = {directory for name in own for directory in dirs_above(name)}
        self._matches: dict[str, list[str]] = {}

    def run(self, words: Sequence[str], tests: Iterable[str]) -> None:
        """Fill `reached` and `built`, starting from the project, the words and CTest's scripts."""
        files, top = scan_cmake_project(self._source).files, self._top
        scripts = [file.relative_to(top).as_posix() for file in files if file.is_relative_to(top)]
        own = [n for n in self._entries if n not in self._ignored and self._entries[n].is_file]
        cmake = {*scripts, *filter(_CMAKE.search, own)}
        templates = (self._text(n) for n in own if re.search(r"\.in(\.|$)|\.\w+\.cmake$", n))
        references = [*map(self._references_in, cmake)]
        self._unused_variables = cmake_names.unused_path_variables(references, templates)
        for name in scripts:
            self._add_workdirs(self._references_in(name).workdirs, parent_of(name))
        self._read_tests(tests)
        self._reach(scripts)
        self._reach_with_contents(parent_of(n) for n in scripts if n.endswith("/CMakeLists.txt"))
        self._reach(self._code)
        for each in shell_names.in_arguments([*map(self._mark_top, words)]):
            self._follow(each, "/".join(self._source.relative_to(self._top).parts))
        while self._unread:
            self._read(self._unread.pop())

    def _read_tests(self, scripts: Iterable[str]) -> None:
        """Follow the whole paths in CTest's scripts, where variables have their values."""
        # There may be a million tests, which differ in their names and their filters alone.
        calls = {
            (command, ("", *(word for word in arguments[1:] if "--gtest_filter=" not in word)))
            for text in scripts
            for command, arguments in parse_cmake_commands(text)
            if command in ("add_test", "set_tests_properties")
        }
        marked = ((name, [*map(self._mark_top, words)]) for name, words in calls)
        references = cmake_names.read_references(marked)
        self._add_workdirs(references.workdirs, "")
        for name in set(references.names):
            if name.text.startswith(_TOP) or _BINARY_DIR.match(name.text):
                self._follow(name, "")

    def _references_in(self, script: str) -> cmake_names.CMakeFileReferences:
        """Return the file references in a CMake file, which is read only once."""
        if script not in self._references:
            project = self._project_of(script).as_posix()

            def expanded(word: str) -> str:
                word = _HERE.sub(".", word).replace("${PROJECT_SOURCE_DIR}", project)
                return self._mark_top(word.replace("${CMAKE_SOURCE_DIR}", self._source.as_posix()))

            commands = parse_cmake_commands(self._text(script))
            calls = ((name, [*map(expanded, words)]) for name, words in commands)
            self._references[script] = cmake_names.read_references(calls)
        return self._references[script]

    def _mark_top(self, text: str) -> str:
        return text.replace(f"{self._top.as_posix().rstrip('/')}/", _TOP)

    def _add_workdirs(self, words: Iterable[str], directory: str) -> None:
        """Note where tests run. Such a directory has to be there, but that names nothing in it."""
        places = {_path_of(word, directory) for word in words} & self._entries.keys()
        self._workdirs |= places
        self._reach(places)

    def _reach(self, names: Iterable[str]) -> None:
        """Mark entries as named, and queue the new ones to be read."""
        new = {name for name in names if name in self._entries and name not in self.reached}
        self.reached |= new
        self._unread += new

    def _read(self, name: str) -> None:
        """Follow the names in an entry that has been reached, according to its kind."""
        entry, directory = self._entries[name], parent_of(name)
        if entry.link:
            self._reach_with_contents([posixpath.normpath(posixpath.join(directory, entry.link))])
        if not entry.is_file:
            return
        if _CMAKE.search(name):
            for each in dict.fromkeys(self._references_in(name).names):
                if each.variable not in self._unused_variables:
                    self._follow(each, directory)
        elif _CODE.search(name):
            for header, literal in _IN_CODE.findall(self._text(name)):
                self._follow_literal(header or literal, directory)
        elif name.endswith(".py"):
            for double, single, modules in _IN_PYTHON.findall(self._text(name)):
                self._follow_literal(double or single, directory)
                for module in re.findall(r"\w+", modules):
                    for ending in (".py", "/__init__.py", ".*so"):
                        self._reach(self._ending_in(module + ending))
        elif _SCRIPT.search(name) or self._text(name, 2) == "#!":
            for each in shell_names.in_script(self._mark_top(self._text(name))):
                self._follow(each, directory)

    def _project_of(self, script: str) -> Path:
        """Return the nearest directory above a CMake file in which a project begins."""
        for directory in dirs_above(script):
            entry = self._entries.get(lists := f"{directory}/CMakeLists.txt")
            if entry and entry.is_file and _PROJECT.search(self._text(lists)):
                return self._top / directory
        return self._source

    def _text(self, name: str, most: int = -1) -> str:
        with suppress(OSError), (self._top / name).open("rb") as file:
            return os.fsdecode(file.read(most))
        return ""

    def _follow_literal(self, text: str, directory: str) -> None:
        self._follow(FileReference(self._mark_top(text)), directory, is_code=True)

    def _follow(self, name: FileReference, directory: str, *, is_code: bool = False) -> None:
        """Reach what a word names, from a file in that directory."""
        if not (word := name.text) or len(word) > _LONGEST_NAME:
            return
        if _BINARY_DIR.match(word):
            for each in self._resembling(replace(name, is_run=False), directory):
                self.built.update([each], () if each in self._code_dirs else self._under(each))
            return
        exact = _path_of(word, directory)
        found = [exact] if exact in self._entries else self._resembling(name, directory)
        # In any file, `.` and `..` are far too common to stand for a working directory.
        if name.is_run and word.strip("./"):
            found += {_path_of(word, each) for each in self._workdirs} & self._entries.keys()
        self._reach(link for part in word.split("/")[:-1] for link in self._links.get(part, ()))
        # In code, a bare word such as "config" seldom means the directory.
        self._reach_with_contents(found, name.filter, only_ignored_dirs=is_code and "/" not in word)

    def _is_ignored_subdir(self, name: str) -> bool:
        return self._entries[name].is_dir and parent_of(name) in self._ignored

    def _resembling(self, wanted: FileReference, directory: str) -> list[str]:
        """Return the entries that a word may mean, whose start or variables are not known."""
        is_deep = wanted.is_deep
        parts = _VARIABLE.sub("\0", wanted.text).split("/")
        parts = [part for part in parts if part not in ("", ".", "..")]
        while parts and not parts[-1].strip("\0"):
            parts.pop()  # It names the directory, and any file in it.
        start = max((n + 1 for n, part in enumerate(parts) if not part.strip("\0")), default=0)
        if not (pattern := "/".join(parts[start:]).replace("\0", "*")):
            return []
        above, _, last = pattern.rpartition("/")
        if not _WILD.search(last) or (not is_deep and (_CODE.search(last) or last.endswith(".py"))):
            # One word, such as `bin`, is the name of some directory in any downloaded tree.
            return [n for n in self._ending_in(pattern) if above or not self._is_ignored_subdir(n)]
        if not above and not re.search(r"[^*?.]", last):
            return []  # Text is full of asterisks.
        # A pattern without a directory applies to that of its own file, or to that of a test.
        nearby = [directory, *(self._workdirs if wanted.is_run else ())]
        directories = self._ending_in(above) if above else nearby
        names = (n for f in directories for n in (self._under(f) if is_deep else self._children[f]))
        return [name for name in names if _ends_in(name, last)]

    def _ending_in(self, pattern: str) -> list[str]:
        """Return the entries whose paths end in the pattern."""
        if pattern not in self._matches:
            start, *rest = _WILD.split(last := posixpath.basename(pattern))
            others = self._by_last_part if rest else ()
            lasts = [each for each in others if each.startswith(start) and each.endswith(rest[-1])]
            names = (name for each in (last, *lasts) for name in self._by_last_part.get(each, ()))
            self._matches[pattern] = [name for name in names if _ends_in(name, pattern)]
        return self._matches[pattern]

    def _reach_with_contents(
        self,
        names: Iterable[str],
        only: CopyPatternFilter = _ALL,
        *,
        only_ignored_dirs: bool = False,
    ) -> None:
        """Reach the entries, and the contents of the directories that hold data or are ignored."""
        for name in names:
            self._reach([name])
            is_data = not only_ignored_dirs and name not in self._code_dirs
            is_new = name in self._entries and (name, only) not in self._opened
            if is_new and (is_data or name in self._ignored):
                self._opened.add((name, only))
                self._reach(self._under(name, only))

    def _under(self, directory: str, only: CopyPatternFilter = _ALL) -> Iterator[str]:
        """Yield all that is under a directory, except hidden files, which have to be named."""
        for name in self._children.get(directory, ()):
            is_hidden = posixpath.basename(name).startswith(".")
            if not is_hidden and only.keeps(name, is_dir=self._entries[name].is_dir):
                yield name
                yield from self._under(name, only)


def _path_of(word: str, directory: str) -> str:
    """Return the path from the top that a word spells, when it is read from that directory."""
    is_whole = word.startswith(_TOP)
    return posixpath.normpath(word[len(_TOP) :] if is_whole else posixpath.join(directory, word))


def _ends_in(name: str, pattern: str) -> bool:
    """Return whether a path ends in the pattern. As in a shell, no wildcard matches a first dot."""
    parts, wanted = name.split("/"), pattern.split("/")
    return len(parts) >= len(wanted) and all(
        part == each or (fnmatchcase(part, each) and (part[0] != "." or each[0] == "."))
        for part, each in zip(parts[-len(wanted) :], wanted, strict=True)
    )


def dirs_above(name: str) -> Iterator[str]:
    """Yield the directories above a relative path, the nearest first."""
    while name := parent_of(name):
        yield name


def parent_of(name: str) -> str:
    """Return the directory of a relative path, which is empty at the top."""
    return name.rpartition("/")[0]
