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
# Against a name without its underscores, and without the project's.
_TESTS = r"(UNIT)?TEST(S|ING)?(ENABLED?|BUILD)?"
_SPECIAL = re.compile(
    r"FUZZ|BENCH|PERF|SLOW|INTEGRATION|INSTALL|SYSTEM|EXTERNAL|PYTHON|GPU|^ARG$|"
    + "|".join(DEVICE_LANGUAGES)
)
_GATEWAY = re.compile(r"test|develop|dev_?mode|maintainer|check", re.IGNORECASE)
_REGISTERING = ("add_test", "gtest_discover_tests", "gtest_add_tests", "catch_discover_tests")
_TAKING_A_NAME = (
    "TARGET",
    "TEST",
    "COMMAND",
    "EXISTS",
    "IS_DIRECTORY",
    "STREQUAL",
    "MATCHES",
    "IN_LIST",
)
_PRODUCING = ("file", "list", "foreach", "string", "get_", "check_", "try_", "find_")


def switches_for_tests(scan: CMakeProjectScan) -> dict[str, str]:
    """Those that do not have the needed value by default, with that value."""
    named = dict(_switches(scan))
    needed = {n: v for n, v in named.items() if _default(n, scan) != v}
    return needed | dict.fromkeys(_gateways(scan, set(named)), "ON")


def switches_against_tests(scan: CMakeProjectScan) -> dict[str, str]:
    """For a dependency, whose tests would only cost time and ask for more."""
    turned = {name: "OFF" if value == "ON" else "ON" for name, value in _switches(scan)}
    return {"BUILD_TESTING": "OFF", **turned}


def vendored_switches(scan: CMakeProjectScan) -> dict[Path, list[str]]:
    """Return the switches for the tests of other projects that are off, by project's directory."""
    found: dict[Path, list[str]] = {}
    for call in (call for call in scan.calls if call.name == "option"):
        name, is_on = call.first, any(map(is_cmake_true, call.arguments[2:3]))
        is_for_tests = re.search(rf"(^|_)({_VERB})_{_TESTS}$", name.upper())
        if call.vendored and is_for_tests and not is_on and name in scan.declared_by_others:
            found.setdefault(call.vendored, []).append(name)
    return found


def _switches(scan: CMakeProjectScan) -> Iterator[tuple[str, str]]:
    guarding = {name for site in filter(_is_about_tests, scan.own) for name in _required(site)}
    for name in _conditions(scan):
        if (wanted := _wanted(name, scan, name in guarding)) and _can_be_set(name, scan):
            yield name, wanted


def _conditions(scan: CMakeProjectScan) -> list[str]:
    conditions = (call for call in scan.own if call.name in ("if", "elseif"))
    return list(dict.fromkeys(name for call in conditions for name, _ in _read_by(call.arguments)))


def _read_by(condition: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Each variable, and whether it is negated."""
    for before, word in pairwise(("", *condition)):
        if before not in _TAKING_A_NAME:
            yield from ((name, before == "NOT") for name in referenced_variables(word) or [word])


def _wanted(name: str, scan: CMakeProjectScan, guards_tests: bool) -> str | None:
    """The value that asks for tests, if the name is of a switch for them."""
    if "TEST" not in name.upper() or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        return None
    words = name.upper().split("_")
    forms = {
        normalise_project_name(name),
        normalise_project_name(name).replace(normalise_project_name(scan.name), "", 1),
    }
    for cut in range(1, len(words)):
        prefix, rest = "".join(words[:cut]), "".join(words[cut:])
        # Before a verb, any one word is taken for a maker. Elsewhere it may be a kind of test.
        is_a_maker = cut == 1 and re.match(r"BUILD|ENABLE", rest) and not _SPECIAL.search(prefix)
        if is_a_maker or _is_short_for(prefix, scan):
            forms.add(rest)
    if any(re.fullmatch(rf"({_NEGATION})(BUILD)?{_TESTS}", form) for form in forms):
        return "OFF"
    is_sure = guards_tests or name in scan.declared
    verb_part = rf"({_VERB}){'?' if is_sure else ''}"
    return "ON" if any(re.fullmatch(verb_part + _TESTS, form) for form in forms) else None


def _is_short_for(prefix: str, scan: CMakeProjectScan) -> bool:
    """A part of the project's name, some of its letters, or what its options begin with."""
    project = normalise_project_name(scan.name)
    others = (name.upper() for name in scan.declared if "TEST" not in name.upper())
    is_usual = sum(name.startswith(f"{prefix}_") for name in others) > 1
    return (
        is_usual or prefix in project or bool(re.match(".*".join(map(re.escape, prefix)), project))
    )


def _can_be_set(name: str, scan: CMakeProjectScan) -> bool:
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
    if declared := scan.declared.get(name):
        return (
            None if "$" in declared.default else "ON" if is_cmake_true(declared.default) else "OFF"
        )
    declaring = (c for c in scan.own if c.name == "include" and c.first == "CTest")
    unconditional = any(name not in _required(call) for call in declaring)
    return "ON" if name == "BUILD_TESTING" and unconditional else "OFF"


def _is_about_tests(call: CMakeCommandCall) -> bool:
    in_tests = call.name == "add_subdirectory" and re.search(r"(?i)tests?(ing)?/?$", call.first)
    return not call.in_function and bool(
        in_tests or call.name in _REGISTERING or "GTest::gtest" in call.text
    )


def _required(call: CMakeCommandCall) -> Iterator[str]:
    """The variables that have to be true for the command to run."""
    for condition in call.conditions:
        if "OR" not in condition and condition[:1] != ("ELSE",):
            yield from (name for name, negated in _read_by(condition) if not negated)


def _gateways(scan: CMakeProjectScan, named: set[str]) -> list[str]:
    """The fewest further options, such as a developer mode, that lead to any test at all."""

    def closed(site: CMakeCommandCall) -> list[str]:
        required = [name for name in _required(site) if name in scan.declared]
        required += [other for name in required for other in scan.declared[name].needs]
        options = (n for n in required if n in scan.declared and n not in named)
        return [n for n in options if scan.declared[n].is_switch and _default(n, scan) != "ON"]

    def opens(name: str) -> bool:
        # A name with TEST in it that was not taken for the switch is of a special kind.
        about = f"{name} {scan.declared[name].help}"
        return bool(_GATEWAY.search(about)) and not re.search(
            f"TEST|{_SPECIAL.pattern}", name.upper()
        )

    ways = map(closed, filter(_is_about_tests, scan.own))
    return min((way for way in ways if all(map(opens, way))), key=len, default=[])
