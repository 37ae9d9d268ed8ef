"""Finds the variables that a project and its rules set for tests, so that masking knows them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from harness.cmake.survey import Survey
from harness.cmake.variables import default_of
from harness.model.matrix import TestRule
from harness.testing.ctest import Test

Variables = Iterator[tuple[str, str]]

_PROPERTIES = ("ENVIRONMENT", "ENVIRONMENT_MODIFICATION")
_MODIFICATION = re.compile(r"(set|(?:string|path_list|cmake_list)_(?:ap|pre)pend):(.*)", re.DOTALL)
# Only capitals count, since `--key=name` is an ordinary option.
_ASSIGNMENT = re.compile(r"""(?:^|\s)(?:-D|/D)?([A-Z][A-Z\d_]*+)=("[^"]*+"|'[^']*+'|[^\s;]*+)""")


def of_tests(tests: Iterable[Test], rules: Iterable[TestRule]) -> Variables:
    """Yield what CTest's properties set, and what commands and launchers do, as `env` does."""
    settings: set[tuple[str, ...]] = set()
    words = {word for rule in rules for word in rule.launcher or ()}
    for test in tests:
        properties = test.properties
        settings.add(tuple(each for name in _PROPERTIES for each in properties.get(name, ())))
        words.update(test.command)
    for each in settings:
        yield from _in_settings(each)
    yield from in_commands(words)


def of_project(survey: Survey) -> Variables:
    """Yield what the CMake files plainly set in an environment.

    Configuring and building may print these before CTest can be asked.
    """

    def filled(word: str) -> str:
        return re.sub(r"\$\{(\w+)\}", lambda name: default_of(name[1], survey) or name[0], word)

    for call in survey.calls:
        if call.name == "set" and call.first.startswith("ENV{"):
            yield call.first[4:-1], filled(";".join(call.arguments[1:]))
        elif any(word in _PROPERTIES for word in call.arguments):
            words = (filled(word) for word in call.arguments if "=" in word)
            yield from _in_settings(each for word in words for each in word.split(";"))


def in_commands(words: Iterable[str]) -> Variables:
    """Yield each NAME=VALUE, and the words with no name, for the secrets that their shape shows."""
    for word in words:
        # A build may have a million cases that are each registered with a filter.
        if ("=" in word or "://" in word) and not word.startswith("--gtest_filter="):
            yield "", word
            yield from ((name, value.strip("\"'")) for name, value in _ASSIGNMENT.findall(word))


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
