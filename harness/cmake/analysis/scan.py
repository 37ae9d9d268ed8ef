"""Scans a project's CMake files without running them.

The scan follows `add_subdirectory` and `include` through every branch, and keeps the project's own
commands apart from those of the projects that it vendors.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from harness.cmake.analysis.parser import parse_cmake_commands
from harness.cmake.analysis.plain_values import values_set_by
from harness.system.files import digest, relative

_VENDORED = re.compile(
    r"(third|3rd)[-_]?party(libs)?|vendor(ed)?|ext|extern(als?)?|_?deps|dependencies|contrib"
    r"|submodules|subprojects|(googletest|gtest|gmock|catch2|doctest)([-_.]?(release-)?[\d.]+)?",
    re.IGNORECASE,
)
_OWN_DIR = re.compile(r"(unit_?)?tests?(ing)?|src|sources?", re.IGNORECASE)
_SOURCE_DIRS = ("CMAKE_CURRENT_SOURCE_DIR", "CMAKE_CURRENT_LIST_DIR")
_LICENCES = ("LICEN[CS]E*", "COPYING*")
# In FetchContent, ExternalProject, CPM or a command line, a project's directory follows these.
_BEFORE_A_PROJECT = re.compile(
    r"SOURCE_DIR|URL|GIT_REPOSITORY|-S|FETCHCONTENT_SOURCE_DIR_.+|CPM_.+_SOURCE"
)
_MAY_DOWNLOAD = re.compile(
    r"file|execute_process|add_custom_\w+|(externalproject|fetchcontent)_\w+"
)
_TEST_SWITCH = re.compile(r"\w*(?:test|develop|dev_?mode|maintainer|check)\w*", re.IGNORECASE)
_DEEPEST = 100
_LONGEST_VALUE = 4096


@dataclass(frozen=True, kw_only=True)
class CMakeCommandCall:
    """One command in a CMake file, with the conditions under which it runs."""

    name: str
    arguments: tuple[str, ...]
    """These are as written, except that a prefix as in `${PROJECT_NAME}_TESTS` is expanded."""
    conditions: tuple[tuple[str, ...], ...] = ()
    """These come from the enclosing `if`s, across files. That of an `else` begins with `ELSE`."""
    in_function: bool = False
    vendored: Path | None = None
    """If the command belongs to a vendored project, this is that project's directory."""

    @property
    def first(self) -> str:
        """Return the first argument, or an empty string."""
        return self.arguments[0] if self.arguments else ""

    @property
    def text(self) -> str:
        """Return the arguments, joined by spaces."""
        return " ".join(self.arguments)


class CacheVariableDeclaration(NamedTuple):
    """A cache variable that a project declares with `option` or `set(... CACHE ...)`."""

    default: str
    help: str = ""
    is_switch: bool = False
    needs: tuple[str, ...] = ()
    """A dependent option depends on these variables."""


@dataclass(kw_only=True)
class CMakeProjectScan:
    """The result of scanning a project's CMake files without running them."""

    source: Path
    name: str = ""
    calls: list[CMakeCommandCall] = field(default_factory=list)
    files: dict[Path, str] = field(default_factory=dict)
    outside: set[Path] = field(default_factory=set)
    """The files name these paths outside the source directory."""
    added_parents: set[Path] = field(default_factory=set)
    """The project adds these directories above its own, as a project of tests adds its library."""
    parents_switches: dict[str, Path] = field(default_factory=dict)
    """With one of these variables on, that parent would add the source directory again."""
    downloads: list[str] = field(default_factory=list)
    """These are the arguments of each `file(DOWNLOAD)`, with plain variables expanded."""
    addresses: list[str] = field(default_factory=list)
    """These arguments of commands that may download hold a URL. They are expanded likewise."""
    may_lead_elsewhere: bool = False
    """If true, some path has both `..` and a variable that the scan cannot expand."""
    vendored: set[Path] = field(default_factory=set)
    """These are the directories of vendored projects."""
    minimums: list[str] = field(default_factory=list)
    """The project, or one that it vendors, asks for the policies of these CMake versions."""

    @cached_property
    def digest(self) -> str:
        """Return a digest of all the commands."""
        return digest(self.text)

    @cached_property
    def own(self) -> list[CMakeCommandCall]:
        """Return the project's own commands, without those of vendored projects."""
        return [call for call in self.calls if not call.vendored]

    @cached_property
    def declared(self) -> dict[str, CacheVariableDeclaration]:
        """Return the cache variables that the project itself declares."""
        return _declarations(reversed(self.own))

    @cached_property
    def declared_by_others(self) -> set[str]:
        """Return the cache variables that only vendored projects declare."""
        theirs = _declarations(call for call in self.calls if call.vendored)
        return theirs.keys() - self.declared.keys()

    @cached_property
    def dir_names(self) -> set[str]:
        """Return the names that stand before a slash in the arguments of the commands."""
        words = (word for call in self.calls if call.name != "message" for word in call.arguments)
        return {name for word in words for name in word.split("/")[:-1]}

    @cached_property
    def packages(self) -> set[str]:
        """Return what the project, or one that it vendors, looks for with `find_package`."""
        return {call.first for call in self.calls if call.name == "find_package"}

    @cached_property
    def text(self) -> str:
        """Return the text of every command, without the comments."""
        return "\n".join(f"{call.name}({call.text})" for call in self.calls)

    def with_cache(self, cache: Mapping[str, str]) -> "CMakeProjectScan":
        """Return the scan with the project's own variables that only CMake's cache revealed."""
        prefix = re.compile("[-_]?".join(normalise_project_name(self.name)) + "_", re.IGNORECASE)
        known = {*self.declared, *self.declared_by_others}
        if not (new := [name for name in cache if prefix.match(name) and name not in known]):
            return self
        declarations = ((name, cache[name], "CACHE", "STRING", "") for name in new)
        calls = [CMakeCommandCall(name="set", arguments=each) for each in declarations]
        calls.append(CMakeCommandCall(name="if", arguments=tuple(new)))
        return replace(self, calls=self.calls + calls)


def is_vendored_path(directory: Path, project: str) -> bool:
    """Say whether a directory's path suggests vendored code.

    A part that matches the project's name does not count, since others may vendor this project.
    """
    parts = (part for part in directory.parts if not project.lower().startswith(part.lower()))
    return any(map(_VENDORED.fullmatch, parts))


def has_licence(directory: Path) -> bool:
    """Say whether the directory has a licence file, as the top of a project does."""
    return any(any(directory.glob(name)) for name in _LICENCES)


def normalise_project_name(name: str) -> str:
    """Return the name in upper case, with only its letters and digits."""
    return re.sub(r"[^A-Z0-9]", "", name.upper())


def _declarations(calls: Iterator[CMakeCommandCall]) -> dict[str, CacheVariableDeclaration]:
    """Return the cache variables that the commands declare. The last declaration of each counts."""
    found = {}
    for call in calls:
        name, *_ = words = (*call.arguments, "", "", "")
        if call.name in ("option", "cmake_dependent_option"):
            default = words[2] or "OFF"
            needs = tuple(re.findall(r"(?:^|;|AND )\s*(\w+)", words[3]))
            found[name] = CacheVariableDeclaration(default, words[1], is_switch=True, needs=needs)
        elif call.name == "set" and "CACHE" in words[1:] and "FORCE" not in words:
            at = words.index("CACHE", 1)
            default, kind, about = ";".join(words[1:at]), words[at + 1], words[at + 2]
            if kind != "INTERNAL":
                found[name] = CacheVariableDeclaration(default, about, is_switch=kind == "BOOL")
    return found


def scan_cmake_project(source: Path, script: Path | None = None) -> CMakeProjectScan:
    """Scan the project in `source`, or else only one script and the files that it includes."""
    found = CMakeProjectScan(source=source)
    names = dict.fromkeys(("CMAKE_SOURCE_DIR", *_SOURCE_DIRS), source.as_posix())
    names |= {"CMAKE_CURRENT_LIST_DIR": script.parent.as_posix()} if script else {}
    reader = _CMakeFileReader(found, names, CMakeCommandCall(name="", arguments=()))
    reader.read(script or source / "CMakeLists.txt")
    if found.parents_switches:
        found.calls = [_with_owner_of_switch(call, found.parents_switches) for call in found.calls]
    return found


def _with_owner_of_switch(call: CMakeCommandCall, switches: Mapping[str, Path]) -> CMakeCommandCall:
    """Return the command, as another project's if it declares or tests one of these switches."""
    own = call.arguments if call.name in ("if", "elseif") else call.arguments[:1]
    is_guarded = call.name in ("add_subdirectory", "enable_testing", "include")
    words = re.findall(r"\w+", " ".join([*own, *chain(*call.conditions if is_guarded else ())]))
    parent = next((switches[word] for word in words if word in switches), None)
    return replace(call, vendored=call.vendored or parent)


@dataclass
class _CMakeFileReader:
    """A reader that adds the commands of one CMake file to a scan."""

    found: CMakeProjectScan
    variables: dict[str, str]
    around: CMakeCommandCall
    """This command led to the file."""
    depth: int = 0
    parent: tuple[Path, CMakeCommandCall] | None = None
    """If an added parent led to the file, this is its directory and the command that added it."""
    loops: dict[str, list[str]] = field(default_factory=dict)
    """These are the values that each variable of a plain `foreach` takes."""

    def read(self, file: Path) -> None:
        """Add the file's commands, and those of the files that it leads to."""
        file = Path(os.path.normpath(file))
        if file in self.found.files or self.depth > _DEEPEST or not os.path.isfile(file):  # noqa: PTH113
            return
        try:
            self.found.files[file] = text = file.read_bytes().decode("utf-8-sig", "replace")
        except OSError:
            return
        self.variables["CMAKE_CURRENT_LIST_FILE"] = file.as_posix()
        passed, functions = list(self.around.conditions), int(self.around.in_function)
        branches: list[tuple[str, ...]] = []
        for name, written in parse_cmake_commands(text):
            arguments = tuple(self._expanded(word, r"(?=_)") for word in written)
            ended = branches.pop() if name in ("elseif", "else", "endif") and branches else ()
            functions += (name in ("function", "macro")) - (name in ("endfunction", "endmacro"))
            call = CMakeCommandCall(
                name=name,
                arguments=arguments,
                conditions=(*passed, *branches),
                in_function=functions > 0,
                vendored=self.around.vendored,
            )
            self.found.calls.append(call)
            self._follow(call, file)
            if name in ("if", "elseif"):
                branches.append(arguments)
            elif name == "else":
                branches.append(("ELSE", *ended))
            elif name == "return" and not functions and _is_a_guard(branches):
                passed.append(branches[0][1:])

    def _expanded(self, text: str, followed_by: str = "") -> str:
        pattern = r"\$\{(\w+)\}" + followed_by
        return re.sub(pattern, lambda found: self.variables.get(found[1], found[0]), text)

    def _in_every_iteration(self, word: str) -> list[str]:
        """Return a word as it reads in each iteration of the loop whose variable it uses."""
        name = next((name for name in self.loops if f"${{{name}}}" in word), None)
        return [word.replace(f"${{{name}}}", each) for each in self.loops[name]] if name else [word]

    def _follow(self, call: CMakeCommandCall, file: Path) -> None:
        words = [self._expanded(word) for word in call.arguments]
        here = Path(self.variables["CMAKE_CURRENT_SOURCE_DIR"])
        for word in words:
            self._note_outside_paths(self._in_every_iteration(word), here)
        if call.name == "foreach" and words and not {"IN", "RANGE"}.intersection(words):
            self.loops[words[0]] = ";".join(words[1:]).split(";")
        if not words:
            return
        self._track(call.name, words, here)
        self._note_addresses(call.name, words)
        is_project = self.found.source / "CMakeLists.txt" in self.found.files
        for parent in self._parents_added(call.name, words, here) if is_project else ():
            self._enter(parent, call)
        if call.name == "add_subdirectory" and is_project:
            # A name with a variable that the scan cannot expand may be that of any subdirectory.
            pattern = re.sub(r"\$\{.*\}", "*", words[0])
            unknown = pattern != words[0] and pattern.startswith("*") and "/" not in pattern
            with suppress(ValueError, OSError):
                for directory in sorted(here.glob(pattern)) if unknown else [here / words[0]]:
                    self._enter(Path(os.path.normpath(directory)), call)
        elif call.name == "include":
            modules = self.variables.get("CMAKE_MODULE_PATH", "").split(";")
            for path in [here / words[0], *(here / m / f"{words[0]}.cmake" for m in modules)]:
                self.variables["CMAKE_CURRENT_LIST_DIR"] = path.parent.as_posix()
                replace(self, around=call, depth=self.depth + 1, loops={}).read(path)
            self.variables["CMAKE_CURRENT_LIST_DIR"] = file.parent.as_posix()
            self.variables["CMAKE_CURRENT_LIST_FILE"] = file.as_posix()
        elif call.name in ("cmake_minimum_required", "cmake_policy") and words[0] == "VERSION":
            self.found.minimums += re.findall(r"\d+\.\d+", "".join(words[1:2]).split("...")[-1])[:1]

    def _track(self, command: str, words: list[str], here: Path) -> None:
        """Remember the values that a command gives to variables, where they are plain."""
        values = values_set_by(command, words, self.variables, here)
        if command == "project":
            self.found.name = self.found.name or words[0]
            values = {"PROJECT_NAME": words[0], "CMAKE_PROJECT_NAME": self.found.name}
            values["PROJECT_SOURCE_DIR"] = values[f"{words[0]}_SOURCE_DIR"] = here.as_posix()
        self.variables |= {n: v for n, v in values.items() if len(v) < _LONGEST_VALUE}

    def _note_addresses(self, command: str, words: list[str]) -> None:
        if _MAY_DOWNLOAD.fullmatch(command):
            self.found.addresses += (word for word in words if "://" in word)
        if (command, words[0]) == ("file", "DOWNLOAD"):
            self.found.downloads.append(" ".join(words[1:]))

    def _parents_added(self, command: str, words: list[str], here: Path) -> Iterator[Path]:
        """Yield the directories above the source directory that a command may add as projects."""
        for before, word in pairwise(("", *words)):
            if ".." in word and (path := Path(os.path.normpath(here / word))) in self.found.outside:
                definitions = (c for c in self.found.calls if c.name in ("function", "macro"))
                defined = (call.first.lower() for call in definitions)
                may_add = _BEFORE_A_PROJECT.fullmatch(before) or command in defined
                yield from [path] if may_add and path in self.found.source.parents else []

    def _note_outside_paths(self, words: list[str], here: Path) -> None:
        source = self.found.source
        for item in (part for each in words if ".." in each for part in each.split(";")):
            word = re.sub(r"^\$<BUILD_INTERFACE:(.*)>$", r"\1", item)
            self.found.may_lead_elsewhere |= "$" in word and ".." in word.split("/")
            if "$" in word or (Path(word).anchor and not word.startswith(source.as_posix())):
                continue
            # In a pattern for file(GLOB), only the directory before any wildcard counts.
            path = Path(os.path.normpath(here / re.sub(r"[^/]*[*?].*", "", word)))
            if not path.is_relative_to(source) and os.path.exists(path):  # noqa: PTH110
                self.found.outside.add(path)

    def _enter(self, directory: Path, call: CMakeCommandCall) -> None:
        source, name = self.found.source, self.found.name
        by_path = is_vendored_path(Path(relative(directory, source)), name)
        parent = self.parent
        if directory in source.parents:
            parent = parent or (directory, call)
            if os.path.isfile(directory / "CMakeLists.txt"):  # noqa: PTH113
                self.found.added_parents.add(directory)
                self.found.outside.add(directory)
        elif directory == source:
            self._disown_switches_of(call)
        elif by_path or (
            self._has_another_name(directory) and _has_another_owner(directory, source)
        ):
            self.found.vendored.add(directory)
            call = replace(call, vendored=call.vendored or directory)
        variables = self.variables | dict.fromkeys(_SOURCE_DIRS, directory.as_posix())
        reader = _CMakeFileReader(self.found, variables, call, self.depth + 1, parent)
        reader.read(directory / "CMakeLists.txt")

    def _disown_switches_of(self, call: CMakeCommandCall) -> None:
        """Keep inference from turning on what makes a parent add the source directory again."""
        if self.parent:
            directory, adding = self.parent
            words = " ".join(chain(*call.conditions[len(adding.conditions) :]))
            self.found.parents_switches |= dict.fromkeys(_TEST_SWITCH.findall(words), directory)

    def _has_another_name(self, directory: Path) -> bool:
        """Say whether the directory declares a project whose name is unrelated to the top one's."""
        inner = _project_name(directory)
        if not inner or _OWN_DIR.fullmatch(directory.name) or "$" in inner:
            return False
        ours, theirs = normalise_project_name(self.found.name), normalise_project_name(inner)
        prefixes = (ours, ours.removeprefix("LIB") or ours)
        return not (theirs.startswith(prefixes) or theirs.endswith(ours))


def is_foreign_project(directory: Path, source: Path) -> bool:
    """Say whether a directory is a project, and has another owner than the one in `source`."""
    is_project = _project_name(directory) and not _OWN_DIR.fullmatch(directory.name)
    return bool(is_project) and _has_another_owner(directory, source)


def _has_another_owner(directory: Path, source: Path) -> bool:
    """Say whether the directory has its own repository, or a licence other than the project's."""
    return (directory / ".git").exists() or bool(_licences(directory) - _licences(source))


def _licences(directory: Path) -> set[bytes]:
    files = (file for pattern in _LICENCES for file in directory.glob(pattern))
    return {f.read_bytes() if os.access(f, os.R_OK) and f.is_file() else b"" for f in files}


def _is_a_guard(branches: list[tuple[str, ...]]) -> bool:
    """Say whether this is `if(NOT X) return() endif()`, after which the file needs X."""
    return [condition[:-1] for condition in branches] == [("NOT",)]


def _project_name(directory: Path) -> str | None:
    with suppress(OSError):
        file = directory / "CMakeLists.txt"
        text = file.read_bytes().decode(errors="replace") if file.is_file() else ""
        for name, words in parse_cmake_commands(text):
            if name == "project" and words:
                return words[0]
    return None
