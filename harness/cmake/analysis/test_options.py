"""Finds the variables that turn a project's own tests on."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from harness.backends import DEVICE_LANGUAGES
from harness.cmake.analysis.parser import is_cmake_true, referenced_variables
from harness.cmake.analysis.scan import CMakeCommandCall, CMakeProjectScan, normalise_project_name

_VERB = "BUILD|ENABLE|WITH|COMPILE|INCLUDE|USE"
_NEGATION = "DISABLE|NO|SKIP|WITHOUT"
# This is matched against a variable's name without its underscores and the project's name.
_TESTS = r"(UNIT)?TEST(S|ING)?(ENABLED?|BUILD)?"
# These words mark a special kind of test, which is never turned on by inference.
_SPECIAL = re.compile(
    r"FUZZ|BENCH|PERF|SLOW|INTEGRATION|INSTALL|SYSTEM|EXTERNAL|PYTHON|GPU|^ARG$|"
    + "|".join(DEVICE_LANGUAGES)
)
# These words suggest an option that the tests lie behind, such as a developer mode.
_GATEWAY = re.compile(r"test|develop|dev_?mode|maintainer|check", re.IGNORECASE)
_REGISTERING = ("add_test", "gtest_discover_tests", "gtest_add_tests", "catch_discover_tests")
# In a condition, the word after one of these operators is not a switch.
_OPERATORS = re.compile("TARGET|TEST|COMMAND|EXISTS|IS_DIRECTORY|STREQUAL|MATCHES|IN_LIST")
# Commands that begin like this compute a variable's value, and would overwrite a define.
_PRODUCING = ("file", "list", "foreach", "string", "get_", "check_", "try_", "find_")


def switches_for_tests(scan: CMakeProjectScan) -> dict[str, str]:
    """Return the defines that turn the project's tests on, except those that are so by default."""
    named = dict(_switches(scan))
    needed = {n: v for n, v in named.items() if _default(n, scan) != v}
    return needed | dict.fromkeys(_gateways(scan, set(named)), "ON")


def switches_hiding_tests(scan: CMakeProjectScan) -> list[str]:
    """Return the options named after tests that are off by default, and guard any test."""
    guards = (name for site in filter(_is_about_tests, scan.own) for name in _required(site))
    declared = (name for name in dict.fromkeys(guards) if name in scan.declared)
    return [n for n in declared if "TEST" in n.upper() and _default(n, scan) == "OFF"]


def switches_against_tests(scan: CMakeProjectScan) -> dict[str, str]:
    """Return the defines that turn a dependency's tests off, to save time and more dependencies."""
    turned = {name: "OFF" if value == "ON" else "ON" for name, value in _switches(scan)}
    return {"BUILD_TESTING": "OFF", **turned}


def vendored_switches(scan: CMakeProjectScan) -> dict[Path, list[str]]:
    """Return the test switches that are off by default in each vendored project's directory."""
    found: dict[Path, list[str]] = {}
    for call in (call for call in scan.calls if call.name == "option"):
        name, is_on = call.first, any(map(is_cmake_true, call.arguments[2:3]))
        is_for_tests = re.search(rf"(^|_)({_VERB})_{_TESTS}$", name.upper())
        if call.vendored and is_for_tests and not is_on and name in scan.declared_by_others:
            found.setdefault(call.vendored, []).append(name)
    return found


def _switches(scan: CMakeProjectScan) -> Iterator[tuple[str, str]]:
    """Yield each test switch that the project reads, with the value that turns the tests on."""
    guarding = {name for site in filter(_is_about_tests, scan.own) for name in _required(site)}
    conditions = (call.arguments for call in scan.own if call.name in ("if", "elseif"))
    for name in dict.fromkeys(name for each in conditions for name, _ in _read_by(each)):
        if (wanted := _value_for_tests(name, scan, name in guarding)) and _can_be_set(name, scan):
            yield name, wanted


def _read_by(condition: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Yield each variable that a condition reads, and whether the condition negates it."""
    for before, word in pairwise(("", *condition)):
        if not _OPERATORS.fullmatch(before):
            yield from ((name, before == "NOT") for name in referenced_variables(word) or [word])


def _value_for_tests(name: str, scan: CMakeProjectScan, guards_tests: bool) -> str | None:
    """Return the value that turns the tests on, or None if the name is not a test switch's."""
    if "TEST" not in name.upper() or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        return None
    words, bare = name.upper().split("_"), normalise_project_name(name)
    forms = {bare, bare.replace(normalise_project_name(scan.name), "", 1)}
    for cut in range(1, len(words)):
        prefix, rest = "".join(words[:cut]), "".join(words[cut:])
        # One word before a verb is taken for a vendor's name, as in ACME_BUILD_TESTS. Anywhere
        # else it may name a kind of test.
        is_vendor = cut == 1 and re.match(r"BUILD|ENABLE", rest) and not _SPECIAL.search(prefix)
        if is_vendor or _is_short_for(prefix, scan):
            forms.add(rest)
    if any(re.fullmatch(rf"({_NEGATION})(BUILD)?{_TESTS}", form) for form in forms):
        return "OFF"
    is_sure = guards_tests or name in scan.declared
    verb_part = rf"({_VERB}){'?' if is_sure else ''}"
    return "ON" if any(re.fullmatch(verb_part + _TESTS, form) for form in forms) else None


def _is_short_for(prefix: str, scan: CMakeProjectScan) -> bool:
    """Return whether a prefix stands for the project.

    It does if it is part of the project's name, abbreviates that name, or begins several options.
    So does the name of a CMake module at its top, if that begins with the same word as its name.
    """
    project = normalise_project_name(scan.name)
    others = (name.upper() for name in scan.declared if "TEST" not in name.upper())
    is_usual = sum(name.startswith(f"{prefix}_") for name in others) > 1
    abbreviates = re.match(".*".join(map(re.escape, prefix)), project)
    return is_usual or prefix in project or bool(abbreviates) or _names_main_module(prefix, scan)


def _names_main_module(prefix: str, scan: CMakeProjectScan) -> bool:
    """Return whether a prefix is the name of a CMake module that lies at the top of the project."""
    first_word = normalise_project_name(re.split(r"[-_ ]", scan.name)[0])
    modules = (file for file in scan.files if file.parent == scan.source)
    names = (normalise_project_name(file.stem) for file in modules)
    return bool(first_word) and prefix.startswith(first_word) and prefix in names


def _can_be_set(name: str, scan: CMakeProjectScan) -> bool:
    """Return whether the variable is a switch of the project's own that a define can set."""
    if name in scan.declared:
        return scan.declared[name].is_switch or len(scan.declared[name].default) <= len("FALSE")
    if name in scan.declared_by_others and name != "BUILD_TESTING":
        return False
    return not any(
        (call.name.startswith(_PRODUCING) and name in call.arguments)
        or (call.name == "set" and call.first == name and not call.conditions)
        for call in scan.own
    )


def _default(name: str, scan: CMakeProjectScan) -> str | None:
    """Return a switch's default as ON or OFF, or None if that depends on other variables."""
    if declared := scan.declared.get(name):
        default = "ON" if is_cmake_true(declared.default) else "OFF"
        return None if "$" in declared.default else default
    declaring = (c for c in scan.own if c.name == "include" and c.first == "CTest")
    unconditional = any(name not in _required(call) for call in declaring)
    return "ON" if name == "BUILD_TESTING" and unconditional else "OFF"


def _is_about_tests(call: CMakeCommandCall) -> bool:
    """Return whether a command outside any function adds tests or their directory."""
    in_tests = call.name == "add_subdirectory" and re.search(r"(?i)tests?(ing)?/?$", call.first)
    adds_tests = in_tests or call.name in _REGISTERING or "GTest::gtest" in call.text
    return bool(adds_tests) and not call.in_function


def _required(call: CMakeCommandCall) -> Iterator[str]:
    """Yield the variables that have to be true for the command to run."""
    for condition in call.conditions:
        if "OR" not in condition and condition[:1] != ("ELSE",):
            yield from (name for name, negated in _read_by(condition) if not negated)


def _gateways(scan: CMakeProjectScan, named: set[str]) -> list[str]:
    """Return the fewest further options, such as a developer mode, that lead to any test at all.

    `named` has the test switches that are known already.
    """

    def blocking_options(site: CMakeCommandCall) -> list[str]:
        required = [name for name in _required(site) if name in scan.declared]
        required += [other for name in required for other in scan.declared[name].needs]
        options = (n for n in required if n in scan.declared and n not in named)
        return [n for n in options if scan.declared[n].is_switch and _default(n, scan) != "ON"]

    def is_gateway(name: str) -> bool:
        # A name with TEST in it that is not a known test switch is for a special kind of test.
        is_special = re.search(f"TEST|{_SPECIAL.pattern}", name.upper())
        return bool(_GATEWAY.search(f"{name} {scan.declared[name].help}")) and not is_special

    choices = map(blocking_options, filter(_is_about_tests, scan.own))
    return min((each for each in choices if all(map(is_gateway, each))), key=len, default=[])
