"""Reads the words of a CMake file that may name a file which the build or a test uses.

Exclusions, labels, descriptions, destinations and working directories are not among them.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from harness.archive.ignored.shell_names import (
    CopyPatternFilter,
    FileReference,
    as_regex,
    in_commands,
)
from harness.cmake import referenced_variables

_USES_NO_FILE = re.compile(
    r"message|project|(cmake_dependent_)?option|define_property|mark_as_advanced|add_dependencies"
    r"|add_feature_info|set_package_properties|cpack_add_\w+|unset"
)
_NAMES_FIRST = re.compile(r"add_(executable|library|custom_target|test)|target_|set|find_package")
_SETS_PROPERTIES = ("set_tests_properties", "set_target_properties", "set_property")
_KEYWORD = re.compile(r"[A-Z][A-Z\d_]{2,}")
_SKIPS_NEXT = re.compile(
    r"NAME|COMMENT|DOC|DESCRIPTION|WORKING_DIRECTORY|DESTINATION|COMPONENT|RENAME|FOLDER"
    r"|OUTPUT_NAME|TEST_(PREFIX|SUFFIX|FILTER)|_BACKTRACE_TRIPLES"
)
_SKIPS_ALL = re.compile(
    r"LABELS?|TAGS|FIXTURES_\w+|RESOURCE_(LOCK|GROUPS)|\w+_REGULAR_EXPRESSION|TARGETS|COMPONENTS"
    r"|ADDITIONAL_\w*CLEAN_FILES|REMOVE(_ITEM|_RECURSE)?|EXCLUDES?|IGNORE|\w+_EXCLUDE_REGEXES"
)
_ENDS_COMMAND = re.compile(
    r"(\w+_)?COMMAND|DEPENDS|MAIN_DEPENDENCY|SOURCES|INPUT_FILE|OUTPUT|BYPRODUCTS|PROPERTIES"
)
_NON_FILE_VARIABLE = re.compile(
    r"IGNORE|EXCLUDE|LABELS?$|DESCRIPTION|SUMMARY|COMMENT", re.IGNORECASE
)
# CMake reads these by itself.
_IMPLICIT = re.compile(r"CMAKE_\w+|\w+_ROOT|ENV\{.*")


@dataclass
class CMakeFileReferences:
    """The words in some CMake commands that may name files, and those that cannot."""

    names: list[FileReference] = field(default_factory=list)
    workdirs: list[str] = field(default_factory=list)
    """Commands and tests run in these directories."""
    non_files: list[str] = field(default_factory=list)
    """These arguments name no file, because of where they stand."""


def read_references(calls: Iterable[tuple[str, Sequence[str]]]) -> CMakeFileReferences:
    """Return the file references in commands, each a lower-case name with its arguments."""
    references = CMakeFileReferences()
    for command, arguments in calls:
        if arguments and not _USES_NO_FILE.fullmatch(command):
            _read_call(command, [word.replace('\\"', '"') for word in arguments], references)
    return references


def unused_path_variables(files: list[CMakeFileReferences], templates: Iterable[str]) -> set[str]:
    """Return the variables whose values are used only where they cannot name a file."""
    names = [name for each in files for name in each.names]
    words = (word for each in files for word in each.non_files)
    unused = {v for word in words for v in referenced_variables(word) if not _IMPLICIT.fullmatch(v)}
    unused |= {name.variable for name in names if _NON_FILE_VARIABLE.search(name.variable)}
    unused -= {used for text in templates for used in re.findall(r"(?:@|\$\{)(\w+)", text)}
    while True:
        texts = {name.text for name in names if name.variable not in unused}
        if not (used_now := unused & {*texts, *referenced_variables(" ".join(texts))}):
            return unused
        unused -= used_now


def _read_call(command: str, arguments: Sequence[str], references: CMakeFileReferences) -> None:
    """Add the file references of one command to `references`."""
    workdirs = [word for key, word in pairwise(arguments) if key == "WORKING_DIRECTORY"]
    references.workdirs += workdirs
    variable, words = _values(command, arguments)
    file_filter = CopyPatternFilter()
    if command in ("install", "file") and words[:1] in (["DIRECTORY"], ["COPY"], ["INSTALL"]):
        words, file_filter = _without_patterns(words, references)
    kept, key = [], ""
    for before, word in pairwise(["", *words]):
        if command == "set_tests_properties" and before != key:
            key = ""  # Each of its properties has one value.
        key = word if _KEYWORD.fullmatch(word) else key
        is_order = key == "DEPENDS" and command in _SETS_PROPERTIES
        if _SKIPS_NEXT.fullmatch(before) or _SKIPS_ALL.fullmatch(key) or is_order:
            references.non_files.append(word)
        elif workdirs and word in (".", "./", "*", "./*"):
            kept += [word, *workdirs]
        elif not _SKIPS_NEXT.fullmatch(word):
            kept.append(";" if _ENDS_COMMAND.fullmatch(word) else word)
    is_glob = command == "file" and arguments[0].startswith("GLOB")
    is_deep = arguments[0] == "GLOB_RECURSE"
    for name in in_commands(kept):
        own = file_filter if name.filter == CopyPatternFilter() else name.filter
        references.names.append(FileReference(name.text, own, is_deep, not is_glob, variable))


def _values(command: str, arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Return the variable that a command fills, if any, and the arguments that may be paths."""
    match [command, *arguments]:
        case ["set", variable, *values] | ["list", "APPEND" | "PREPEND", variable, *values]:
            return variable, [*takewhile("CACHE".__ne__, values)]
        case ["string", "APPEND" | "PREPEND", variable, *values]:
            return variable, values
        case ["list", "FILTER", _, "EXCLUDE", "REGEX", pattern]:
            words = ["EXCLUDE", pattern]
        case ["string", "REGEX", _, _, *rest] | ["string", "REPLACE", _, *rest]:
            words = rest
        case ["string", "FIND" | "COMPARE", *_]:
            words = []
        case ["file", "WRITE" | "APPEND", file, *_] if file.endswith("ignore"):
            words = []
        case ["if" | "elseif" | "while", *_]:
            words = [word for key, word in pairwise(arguments) if re.match(r"EXISTS|IS_", key)]
        case ["target_link_libraries", _, *rest]:
            words = [word for word in rest if re.search(r"[/.$]", word)]
        case _ if command in _SETS_PROPERTIES and arguments[0] != "SOURCE":
            start = (n for n, word in enumerate(arguments) if word in ("PROPERTIES", "PROPERTY"))
            words = [*arguments[next(start, 0) :]]
        case _:
            words = [*arguments[bool(_NAMES_FIRST.match(command) and arguments[0] != "NAME") :]]
    return "", words


def _without_patterns(
    words: Sequence[str], references: CMakeFileReferences
) -> tuple[list[str], CopyPatternFilter]:
    """Take the PATTERN and REGEX clauses from a command that copies directories."""
    rest: list[str] = []
    excluded: list[str] = []
    matching: list[str] = []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if before not in ("PATTERN", "REGEX"):
            rest += [] if word == "EXCLUDE" else [word]
        elif after != "EXCLUDE" and "$" in word.rstrip("$"):
            rest.append(word)
            matching.append("")  # Only running CMake would show what it matches.
        else:
            references.non_files.append(word)
            pattern = as_regex(word) if before == "PATTERN" else word.replace("\\\\", "\\")
            with suppress(re.error):
                (excluded if after == "EXCLUDE" else matching).append(re.compile(pattern).pattern)
    return rest, CopyPatternFilter(
        tuple(excluded), tuple(matching) if "FILES_MATCHING" in words else ()
    )
