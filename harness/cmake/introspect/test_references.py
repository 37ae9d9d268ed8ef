"""Finds the targets that a declared test uses, and those that it builds itself."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from harness.cmake.introspect.declared_tests import DeclaredTest
from harness.cmake.introspect.fileapi import CMakeTarget
from harness.cmake.introspect.test_scripts import script_named_by

_PROPERTIES = ("ENVIRONMENT", "ENVIRONMENT_MODIFICATION", "REQUIRED_FILES")
_TOKEN = re.compile(r"""[^\s"'`;:=,|&<>(){}]+""")
_BUILDS = re.compile(
    r"""(?i:cmake[\w.]*|\$\w+|\})["']?\s+--build(?![\w-])|--build-target"""
    r"|CMAKE_MAKE_PROGRAM|(?im:(^[ \t]*|[/!&;] ?)(ninja|[gn]?make|msbuild)(\.exe)?\s)"
)
_SUFFIX = re.compile(r"\.(so|dylib|dll|pyd|bundle|exe|a)\b")
_OBJECT_OF = re.compile(r"CMakeFiles/([^/]+)\.dir/")
_VERSION = re.compile(r"(?<=\.so)(\.\d+)+$|(\.\d+)+(?=\.dylib$)")
_COMPOSED_TARGET = re.compile(r"""--target[\s=]+["']?([\w.-]*)\$(?:\{\w+\}|\d|\w+)([\w.-]*)""")


class TargetReferences:
    """An index of targets by the names of their files, against which tests are read."""

    def __init__(self, targets: Iterable[CMakeTarget], home: Path, build: Path) -> None:
        self._home, self._build = home, build
        self._names: set[str] = set()
        self._by_file: defaultdict[str, list[tuple[Path, str]]] = defaultdict(list)
        self._plugins: defaultdict[str, list[str]] = defaultdict(list)
        for target in targets:
            self._names.add(target.name)
            if path := target.artifact:
                self._by_file[_VERSION.sub("", path.name)].append((path.parent, target.name))
                if target.type == "MODULE_LIBRARY":
                    self._plugins[path.parent.as_posix()].append(target.name)
        self._script = cache(script_named_by)

    def built_by(self, test: DeclaredTest) -> set[str]:
        """Return the targets that the test builds by name, as one that must not compile does."""
        if not _BUILDS.search(text := self._text(test)):
            return set()
        words = _TOKEN.findall(text) + _OBJECT_OF.findall(text)
        # A script may make the name from one of its arguments.
        words += [
            head + word + tail for head, tail in _COMPOSED_TARGET.findall(text) for word in words
        ]
        # Ninja and make also know a target as `directory/name`, and make as `name/fast`.
        relative = (word.removesuffix("/fast") for word in words if not word.startswith(("/", ".")))
        return self._names.intersection(word.rpartition("/")[2] for word in relative)

    def used_by(self, test: DeclaredTest) -> set[str]:
        """Return the targets whose files the test names, in its command, variables or scripts."""
        text = self._text(test)
        used = self._names.intersection(test.command[:1])
        for word in set(_TOKEN.findall(text)):
            written, slash, file = word.rpartition("/")
            for directory, name in self._by_file.get(_VERSION.sub("", file), ()):
                is_relative = slash and os.path.normpath(test.cwd / written) == str(directory)
                # A bare word may mean anything, unless it has a suffix or is on a search path.
                is_bare = not slash and (_SUFFIX.search(file) or self._is_searched(directory, test))
                is_unknown = slash and ("$" in word or not written)
                if is_relative or is_bare or is_unknown or f"{directory.as_posix()}/{file}" in text:
                    used.add(name)
        return used.union(self._plugins_for(text))

    def _is_searched(self, directory: Path, test: DeclaredTest) -> bool:
        variables = ";".join(test.properties.get(name, "") for name in _PROPERTIES)
        return _names_directory(
            f"{variables};{';'.join(test.command)}", directory.as_posix(), "PATH"
        )

    def _plugins_for(self, text: str) -> Iterator[str]:
        """Yield the plugins in the directories that the text names."""
        for directory, names in self._plugins.items():
            # Many tests name the top directory for other reasons.
            hint = "(?i:plug|module|PATH=)" if directory == self._build.as_posix() else ""
            yield from names if _names_directory(text, directory, hint) else ()

    def _text(self, test: DeclaredTest) -> str:
        words = [*test.command, *(test.properties.get(name, "") for name in _PROPERTIES)]
        scripts = (self._script(word, test.cwd, self._home) for word in test.command)
        return "\n".join([*words, *filter(None, scripts)])


class TargetUses:
    """What the declared tests do with the targets that are not in `all`."""

    def __init__(self, tests: Sequence[DeclaredTest], references: TargetReferences) -> None:
        self._uses = [(test, references.used_by(test)) for test in tests]
        self.passed_on = {
            name
            for test, used in self._uses
            if used
            for name in used - references.used_by(replace(test, command=test.command[:1]))
        }
        """Some test needs these targets for more than its own program."""
        self.refused: set[str] = set()
        """These are meant not to compile, or their test reads what the compiler says."""
        judged: set[str] = set()
        for test in tests:
            built = references.built_by(test)
            if test.is_set("WILL_FAIL") or "PASS_REGULAR_EXPRESSION" in test.properties:
                self.refused |= built
            else:
                judged |= built
        # A script may judge a build in any way. Only a use of its product shows that it works.
        self.refused |= judged.difference(*(used for _, used in self._uses))

    def used(self, is_wanted: Callable[[str], bool | None], *, disabled: bool = False) -> set[str]:
        """Return the targets that the tests use which will run, or with `disabled` all tests."""
        return {
            name
            for test, names in self._uses
            if names and is_wanted(test.name) is not False
            if disabled or not test.is_set("DISABLED")
            for name in names
        }


def _names_directory(text: str, directory: str, hint: str) -> bool:
    """Return whether the text names exactly this directory, on a line that matches the hint."""
    lines = (line for line in text.splitlines() if directory in line)
    pattern = rf"{re.escape(directory)}/?(?![\w./+-])"
    return any(re.search(pattern, x) and re.search(hint, x.replace(directory, "")) for x in lines)
