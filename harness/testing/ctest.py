"""CTest's tests, and what their properties mean."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from threading import Event

from harness.cmake.tree import Tree, program
from harness.model.results import Verdict
from harness.system import process
from harness.system.process import Outcome
from harness.testing.binary import Binary, Judgement

OUTPUT_PROPERTIES = (
    "PASS_REGULAR_EXPRESSION",
    "FAIL_REGULAR_EXPRESSION",
    "SKIP_REGULAR_EXPRESSION",
)
VERDICT_PROPERTIES = (*OUTPUT_PROPERTIES, "SKIP_RETURN_CODE", "WILL_FAIL")
_ORDER_PROPERTIES = (
    "DEPENDS",
    "FIXTURES_CLEANUP",
    "FIXTURES_REQUIRED",
    "FIXTURES_SETUP",
    "PROCESSORS",
    "RESOURCE_GROUPS",
    "RESOURCE_LOCK",
    "RUN_SERIAL",
)


class BadRegistration(Exception):
    """CTest itself could not run these tests."""


def registered_tests(tree: Tree, config: str, stop: Event) -> list[Binary]:
    # Tests that are discovered at this point may print, so the JSON is looked for, not assumed.
    command: list[str | Path] = [program("ctest"), "--show-only=json-v1", "-C", config]
    outcome = process.run(command, cwd=tree.build, env=tree.env, stop=stop, keep=2**31)
    start = re.search(r"^\{\s*\"backtraceGraph\"", outcome.output, re.MULTILINE)
    if not outcome.ok or not start:
        raise BadRegistration(f"ctest cannot list the tests: {outcome.output[:2000].strip()}")
    tests = []
    for test in json.JSONDecoder().raw_decode(outcome.output, start.start())[0]["tests"]:
        properties = {entry["name"]: entry["value"] for entry in test.get("properties", ())}
        tests.append(
            Binary(
                name=test["name"],
                ctest_name=test["name"],
                command=tuple(test.get("command", ())),
                cwd=tree.build / properties.get("WORKING_DIRECTORY", ""),
                properties=properties,
            )
        )
    return tests


def is_constrained(binary: Binary) -> bool:
    """Whether CTest limits what may run before it or beside it."""
    return any(binary.properties.get(name) for name in _ORDER_PROPERTIES)


def in_order(binaries: Sequence[Binary]) -> list[Binary]:
    """Each after what it depends on: set-ups, then their users, then clean-ups."""
    providers: dict[tuple[str, str], list[int]] = {}
    for index, binary in enumerate(binaries):
        providers.setdefault(("name", binary.ctest_name or ""), []).append(index)
        for role in ("FIXTURES_SETUP", "FIXTURES_REQUIRED"):
            for fixture in binary.listed(role):
                providers.setdefault((role, fixture), []).append(index)
    graph = {}
    for index, binary in enumerate(binaries):
        cleaned = binary.listed("FIXTURES_CLEANUP")
        needs = [("name", name) for name in binary.listed("DEPENDS")]
        needs += [("FIXTURES_SETUP", f) for f in binary.listed("FIXTURES_REQUIRED") + cleaned]
        needs += [("FIXTURES_REQUIRED", fixture) for fixture in cleaned]
        graph[index] = [
            other for key in needs for other in providers.get(key, ()) if other != index
        ]
    try:
        return [binaries[index] for index in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        names = " -> ".join(binaries[index].name for index in error.args[1])
        raise BadRegistration(f"these tests depend on each other: {names}") from None


def environment(binary: Binary, inherited: Mapping[str, str]) -> dict[str, str]:
    base = dict(inherited)
    for setting in binary.listed("ENVIRONMENT"):
        name, is_set, value = setting.partition("=")
        if is_set and name:
            base[name] = value
        else:
            base.pop(name, None)
    env = dict(base)
    for modification in binary.listed("ENVIRONMENT_MODIFICATION"):
        name, _, rest = modification.partition("=")
        operation, _, value = rest.partition(":")
        changed = _modified(operation, value, env.pop(name, ""), base.get(name))
        env |= {} if changed is None else {name: changed}
    return env


def _modified(operation: str, value: str, now: str, original: str | None) -> str | None:
    replacements = {"set": value, "unset": None, "reset": original}
    if operation in replacements:
        return replacements[operation]
    kind, _, side = operation.rpartition("_")
    separator = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}.get(kind)
    if separator is None or side not in ("append", "prepend"):
        raise BadRegistration(f"ENVIRONMENT_MODIFICATION has no operation '{operation}'")
    return separator.join(filter(None, [now, value] if side == "append" else [value, now]))


def judge(binary: Binary, outcome: Outcome) -> Judgement:
    """The verdict of a whole process, by CTest's rules and in CTest's order."""

    def matched(name: str) -> str | None:
        return next((p for p in binary.listed(name) if _search(p, outcome.output)), None)

    def verdict(verdict: Verdict, message: str = "") -> Judgement:
        return Judgement(verdict, message, outcome)

    if outcome.code is None:
        return verdict(Verdict.FAILED, outcome.ending)
    if outcome.timed_out or outcome.signalled:
        return verdict(Verdict.TIMED_OUT if outcome.timed_out else Verdict.CRASHED, outcome.ending)
    if outcome.code == binary.properties.get("SKIP_RETURN_CODE"):
        return verdict(Verdict.SKIPPED, outcome.ending)
    if pattern := matched("SKIP_REGULAR_EXPRESSION"):
        return verdict(Verdict.SKIPPED, f"the output matches {pattern}")
    if pattern := matched("FAIL_REGULAR_EXPRESSION"):
        problem = f"the output matches {pattern}"
    elif required := binary.listed("PASS_REGULAR_EXPRESSION"):
        problem = "" if matched("PASS_REGULAR_EXPRESSION") else f"the output lacks {required[0]}"
    else:
        problem = outcome.ending if outcome.code else ""
    if binary.properties.get("WILL_FAIL"):
        problem = "" if problem else "it passed, and is marked WILL_FAIL"
    return verdict(Verdict.FAILED, problem) if problem else verdict(Verdict.PASSED)


def _search(pattern: str, text: str) -> bool:
    """Matches as CMake does: a backslash only ever quotes, and braces are plain."""

    def translate(token: re.Match[str]) -> str:
        if members := token["members"]:
            return f"[{token['negated']}{'-'.join(map(re.escape, members.split('-')))}]"
        return r"\Z" if token[0] == "$" else re.escape(token[0][-1])

    tokens = r"\[(?P<negated>\^?)(?P<members>\]?[^]]*)\]|\\.|[{}$]"
    try:
        return bool(re.search(re.sub(tokens, translate, pattern, flags=re.S), text, re.S))
    except re.error as error:
        raise BadRegistration(f"cannot read the pattern {pattern}: {error}") from None
