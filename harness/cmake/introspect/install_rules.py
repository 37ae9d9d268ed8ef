"""Reads what a configured project would install, from the scripts that CMake wrote for it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from harness.cmake.analysis.parser import parse_cmake_commands
from harness.cmake.configure.install_prefix import configured_install_prefix

INSTALL_SCRIPT = "cmake_install.cmake"
_HEADING = re.compile(r"# Install script for directory: (.*?)\r?$", re.MULTILINE)
_KEYWORD = re.compile(r"[A-Z_]+")


class InstalledFile(NamedTuple):
    """One file that a project's install rules copy."""

    source: Path
    destination: Path
    """This is an absolute path, usually under the configured prefix."""
    declared_in: Path
    """This source directory has the rule."""


def installed_files(build: Path) -> list[InstalledFile]:
    """Return the files that the rules of a built tree name. Its own scripts may install more."""
    return [*_files_of_script(build / INSTALL_SCRIPT, configured_install_prefix(build))]


def _files_of_script(script: Path, prefix: str) -> Iterator[InstalledFile]:
    text = os.fsdecode(script.read_bytes()) if script.is_file() else ""
    if not (heading := _HEADING.search(text)):
        return
    for name, written in parse_cmake_commands(text):
        words = [re.sub(r"\\(.)", r"\1", word) for word in written]
        words = [word.replace("${CMAKE_INSTALL_PREFIX}", prefix) for word in words]
        if name == "include" and words and Path(words[0]).name == INSTALL_SCRIPT:
            yield from _files_of_script(Path(words[0]), prefix)
        elif name == "file" and words[:2] == ["INSTALL", "DESTINATION"] and "FILES" in words:
            for source, destination in _copies(words):
                normal = (Path(os.path.normpath(path)) for path in (source, destination))
                yield InstalledFile(next(normal), next(normal), Path(heading[1]))


def _copies(words: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """Yield the source and the destination of each file of one `file(INSTALL)`."""
    destination, after = Path(words[2]), words[words.index("FILES") + 1 :]
    renamed = words[words.index("RENAME") + 1] if "RENAME" in words else ""
    for written in takewhile(lambda word: not _KEYWORD.fullmatch(word), after):
        if not (source := Path(written)).is_dir():
            yield source, destination / (renamed or source.name)
            continue
        top = destination if written.endswith(("/", "/.")) else destination / source.name
        yield from ((file, top / file.relative_to(source)) for file in _matching(source, after))


def _matching(directory: Path, options: Sequence[str]) -> Iterator[Path]:
    """Yield the files of a directory that its rule's patterns let through."""
    wanted: list[re.Pattern[str]] = []
    excluded: list[re.Pattern[str]] = []
    for at in (at for at, word in enumerate(options) if word == "REGEX"):
        with suppress(re.error):
            patterns = excluded if options[at + 2 : at + 3] == ["EXCLUDE"] else wanted
            patterns.append(re.compile(options[at + 1]))

    def matches(path: Path, patterns: Sequence[re.Pattern[str]]) -> bool:
        return any(each.search(path.as_posix()) for each in patterns)

    for top, directories, names in os.walk(directory):
        directories[:] = sorted(n for n in directories if not matches(Path(top, n), excluded))
        for file in (Path(top, name) for name in sorted(names)):
            is_wanted = "FILES_MATCHING" not in options or matches(file, wanted)
            if is_wanted and not matches(file, excluded):
                yield file
