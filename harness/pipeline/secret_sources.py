"""Finds the variables that a project and its rules set for tests, so that masking knows them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from harness.cmake import CMakeProjectScan, default_of_variable
from harness.model.matrix import TestRule
from harness.testing import RegisteredTest

Variables = Iterator[tuple[str, str]]

_PROPERTIES = ("ENVIRONMENT", "ENVIRONMENT_MODIFICATION")
_MODIFICATION = re.compile(r"(set|(?:string|path_list|cmake_list)_(?:ap|pre)pend):(.*)", re.DOTALL)
_ASSIGNMENT = re.compile(
    r"""(?:^|[\s;])(?P<setter>(?:env|export) )?(?:-D|/D)?(?P<name>[A-Za-z]\w*+)="""
    r"""(?P<value>"[^"]*+"|'[^']*+'|[^\s;]*+)"""
)
# In lower case, `key=name` or `token=comma` may be an ordinary argument. These are not.
_TELLING = re.compile(r"passw|passphrase|secret|[a-z]_?(pass|pwd?)$|(api|access|auth)_?(key|token)")


def of_tests(tests: Iterable[RegisteredTest], rules: Iterable[TestRule]) -> Variables:
    """Yield what CTest's properties set, and what commands and launchers do, as `env` does."""
    settings: set[tuple[str, ...]] = set()
    words: set[str] = set()
    for launcher in filter(None, (rule.launcher for rule in rules)):
        words.update(launcher)
        settings.add(_given_to_env(launcher))
    for test in tests:
        properties = test.properties
        settings.add(tuple(each for name in _PROPERTIES for each in properties.get(name, ())))
        settings.add(_given_to_env(test.command))
        words.update(test.command)
    for each in settings:
        yield from _in_settings(each)
    yield from variables_in_commands(words)


def of_project(scan: CMakeProjectScan) -> Variables:
    """Yield what the CMake files plainly set in an environment.

    Configuring and building may print these before CTest can be asked.
    """

    def filled(word: str) -> str:
        return re.sub(
            r"\$\{(\w+)\}", lambda name: default_of_variable(name[1], scan) or name[0], word
        )

    for call in scan.calls:
        if call.name == "set" and call.first.startswith("ENV{"):
            yield call.first[4:-1], filled(";".join(call.arguments[1:]))
        elif any(word in _PROPERTIES for word in call.arguments):
            words = (filled(word) for word in call.arguments if "=" in word)
            yield from _in_settings(each for word in words for each in word.split(";"))
        elif given := _given_to_env(call.arguments):
            yield from _in_settings(map(filled, given))


def variables_in_commands(words: Iterable[str]) -> Variables:
    """Yield each NAME=VALUE, and the words with no name, for the secrets that their shape shows."""
    for word in words:
        # A build may have a million cases that are each registered with a filter.
        if ("=" in word or "://" in word) and not word.startswith("--gtest_filter="):
            yield "", word
            for setter, name, value in _ASSIGNMENT.findall(word):
                if setter or name.isupper() or _TELLING.search(name.lower()):
                    yield name, re.sub(r"""^\\?["']+|\\?["']$""", "", value)


def _given_to_env(command: Sequence[str]) -> tuple[str, ...]:
    """Return each NAME=VALUE that a command has `env` or `cmake -E env` set."""
    given, is_in_env = [], False
    for before, word in pairwise(command):
        is_in_env = is_in_env or before == "env" or before.endswith("/env")
        if is_in_env and not word.startswith("-"):
            if "=" in word:
                given.append(word)
            else:
                is_in_env = before in ("-u", "--unset", "-C", "--chdir")
    return tuple(given)


def _in_settings(settings: Iterable[str]) -> Variables:
    """Yield every value that a variable has, as one setting after another is applied."""
    values: defaultdict[str, str] = defaultdict(str)
    for name, _, value in (setting.partition("=") for setting in settings):
        operation = "set"
        if modification := _MODIFICATION.fullmatch(value):
            operation, value = modification.groups()
        joined = {"string_append": values[name] + value, "string_prepend": value + values[name]}
        values[name] = joined.get(operation, value)
        yield from ((name, value), (name, values[name]))
