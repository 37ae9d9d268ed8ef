"""Finds the variables that a matrix, a project and its tests set, so that secrets are redacted."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from harness.cmake import CMakeProjectScan, default_of_variable
from harness.model.matrix import Matrix, TestRule
from harness.testing import RegisteredTest

_Variables = Iterator[tuple[str, str]]

_PROPERTIES = ("ENVIRONMENT", "ENVIRONMENT_MODIFICATION")
_MODIFICATION = re.compile(r"(set|(?:string|path_list|cmake_list)_(?:ap|pre)pend):(.*)", re.DOTALL)
_ASSIGNMENT = re.compile(
    r"""(?:^|[\s;])(?P<setter>(?:env|export) )?(?:-D|/D)?(?P<name>[A-Za-z]\w*+)="""
    r"""(?P<value>"[^"]*+"|'[^']*+'|[^\s;]*+)"""
)
# In lower case, `key=name` or `token=comma` may be an ordinary argument. These are not.
_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|[a-z]_?(pass|pwd?)$|(api|access|auth)_?(key|token)"
)


def of_tests(tests: Iterable[RegisteredTest], rules: Iterable[TestRule]) -> _Variables:
    """Yield the variables that CTest's properties set, or that commands and launchers set."""
    assignments: set[tuple[str, ...]] = set()
    words: set[str] = set()
    for launcher in filter(None, (each for rule in rules for each in (rule.launcher, rule.args))):
        words.update(launcher)
        assignments.add(_given_to_env(launcher))
    for test in tests:
        properties = test.properties
        assignments.add(tuple(each for name in _PROPERTIES for each in properties.get(name, ())))
        assignments.add(_given_to_env(test.command))
        words.update(test.command)
    for each in assignments:
        yield from _assigned_values(each)
    yield from variables_in_commands(words)


def of_project(scan: CMakeProjectScan) -> _Variables:
    """Yield the environment variables that the CMake files visibly set.

    Configuring and building may print these before CTest can be asked.
    """

    def expanded(word: str) -> str:
        return re.sub(r"\$\{(\w+)\}", lambda use: default_of_variable(use[1], scan) or use[0], word)

    for call in scan.calls:
        if call.name == "set" and call.first.startswith("ENV{"):
            yield call.first[4:-1], expanded(";".join(call.arguments[1:]))
        elif any(word in _PROPERTIES for word in call.arguments):
            words = (expanded(word) for word in call.arguments if "=" in word)
            yield from _assigned_values(each for word in words for each in word.split(";"))
        elif given := _given_to_env(call.arguments):
            yield from _assigned_values(map(expanded, given))


def variables_in_commands(words: Iterable[str]) -> _Variables:
    """Yield each NAME=VALUE in the words of a command.

    A word that may hold a secret is also yielded whole, with no name, so that its shape is checked.
    """
    for word in words:
        # A build may have a million cases that are each registered with a filter.
        if ("=" in word or "://" in word) and not word.startswith("--gtest_filter="):
            yield "", word
            for setter, name, value in _ASSIGNMENT.findall(word):
                if setter or name.isupper() or _SECRET_NAME.search(name.lower()):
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


def _assigned_values(assignments: Iterable[str]) -> _Variables:
    """Yield every value that a variable takes, as one assignment after another is applied."""
    values: defaultdict[str, str] = defaultdict(str)
    for name, _, value in (assignment.partition("=") for assignment in assignments):
        operation = "set"
        if modification := _MODIFICATION.fullmatch(value):
            operation, value = modification.groups()
        joined = {"string_append": values[name] + value, "string_prepend": value + values[name]}
        values[name] = joined.get(operation, value)
        yield from ((name, value), (name, values[name]))


def variables_to_redact(matrix: Matrix) -> _Variables:
    """Yield every variable of the environment and of the matrix that may hold a secret."""
    tables = [os.environ, *(rule.env for rule in matrix.tests)]
    tables += [table for rule in matrix.overrides for table in (rule.defines, rule.env)]
    tables += [t for preset in matrix.needs.presets.values() for t in (preset.defines, preset.env)]
    tables += [dependency.defines for dependency in matrix.dependencies]
    yield from (pair for table in tables for pair in table.items())
    for step in matrix.steps:
        yield from variables_in_commands(step.run)
    for rule in matrix.overrides:
        flags = (*rule.flags, *rule.c_flags, *rule.cuda_flags, *rule.link_flags)
        yield from variables_in_commands(flags)
