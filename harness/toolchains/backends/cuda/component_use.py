"""Guesses from a project's text which CUDA components it uses.

A wrong guess cannot make a cell green: it costs a download, or the build fails with a note.
"""

import re
from collections.abc import Collection, Iterator
from fnmatch import translate

from harness.toolchains.backends.cuda.component_table import COMPONENTS

_TARGET = re.compile(r"\bCUDA::((?:\w|\$\{\w+\})+)")
_VARIABLE = re.compile(r"\$\{\w+\}")
_GIVES_VALUES = re.compile(r"^(?:set|list|foreach)\((.*)\)$", re.MULTILINE)
# Both FindCUDAToolkit and the old FindCUDA set these, and the latter has two macros.
_RESULT = re.compile(r"\bCUDA_(\w+)_LIBRAR(?:Y|IES)\b|\bcuda_add_(\w+)_to_target\(")
_NAMES_LIBRARIES = re.compile(
    r"^(?:(?:target_link_libraries|find_library)\(\S+ |link_libraries\("
    r"|(?:set\(|list\(APPEND )\w*(?i:lib)\w* )(.*)\)$",
    re.MULTILINE,
)
_FLAG_OR_FILE = re.compile(r"(?<![\w-])(?:-l([\w-]+)|lib([\w-]+)\.(?:so|a)\b)")
_OWN_LIBRARY = re.compile(r"^add_library\(([^\s)]+)", re.MULTILINE)


def linked(cmake_text: str) -> set[str]:
    """Return the components that CMake files link, by a target, a variable or a library's name."""
    targets, libraries = set(_targets(cmake_text)), _library_names(cmake_text)
    results = {(variable or macro).lower() for variable, macro in _RESULT.findall(cmake_text)}
    return {
        name
        for name, each in COMPONENTS.items()
        if targets.intersection(each.targets)
        or libraries.intersection(each.libraries)
        or results.intersection(map(str.lower, (*each.targets, *each.libraries)))
    }


def links_by_name(cmake_text: str) -> bool:
    """Tell whether CMake files may leave it to the linker to find one of the shared libraries."""
    known = (name for each in COMPONENTS.values() if not each.loads for name in each.libraries)
    return not _library_names(cmake_text).isdisjoint(["cudart", *known])


def included(headers: Collection[str]) -> set[str]:
    """Return the components that these headers belong to."""
    patterns = {
        name: re.compile("|".join(map(translate, each.headers)))
        for name, each in COMPONENTS.items()
        if each.headers
    }
    return {name for name, pattern in patterns.items() if any(map(pattern.match, headers))}


def _targets(cmake_text: str) -> Iterator[str]:
    """Yield the names after `CUDA::`. A variable in one may hold any value that is given to any."""
    written = set(_TARGET.findall(cmake_text))
    yield from written
    if templates := [name for name in written if "$" in name]:
        known = [target for each in COMPONENTS.values() for target in each.targets]
        words = set(re.findall(r"\w+", " ".join(_GIVES_VALUES.findall(cmake_text))))
        pieces = "|".join(word for word in words if any(word in target for target in known))
        for template in templates:
            yield from filter(
                re.compile(_VARIABLE.sub(f"(?:{pieces}|)", template)).fullmatch, known
            )


def _library_names(cmake_text: str) -> set[str]:
    """Return the words that may name a library, other than those which the project builds."""
    words = re.findall(r"[^\s;]+", " ".join(_NAMES_LIBRARIES.findall(cmake_text)))
    words += (flag or file for flag, file in _FLAG_OR_FILE.findall(cmake_text))
    return set(words).difference(_OWN_LIBRARY.findall(cmake_text))
