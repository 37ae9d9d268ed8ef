"""CTest's tests, and the order among them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from threading import Event
from typing import Any

import msgspec

from harness.cmake.build import Built
from harness.cmake.tree import Tree, program
from harness.system import process
from harness.system.files import digest
from harness.testing.binary import BadRegistration, Binary
from harness.testing.ctest_cache import cached


class _Property(msgspec.Struct, gc=False):
    name: str
    value: Any


class Test(msgspec.Struct):
    name: str
    command: tuple[str, ...] = ()
    backtrace: int | None = None
    """None for a test that a script made, as discovery does."""
    entries: tuple[_Property, ...] = msgspec.field(name="properties", default=())

    @property
    def properties(self) -> dict[str, Any]:
        return {entry.name: entry.value for entry in self.entries}


class _Tests(msgspec.Struct):
    tests: list[Test]


def registered_tests(tree: Tree, config: str, built: Built, stop: Event) -> list[Test]:
    command: list[str | Path] = [program("ctest"), "--show-only=json-v1", "-C", config]

    def ask() -> bytes:
        outcome = process.run(command, cwd=tree.build, env=tree.env, stop=stop, keep=2**31)
        # Tests that are discovered at this point may print, so the JSON is looked for.
        start = re.search(r"^\{\s*\"backtraceGraph\"", outcome.output, re.MULTILINE)
        if not outcome.ok or not start:
            raise BadRegistration(f"ctest cannot list the tests: {outcome.output[:2000].strip()}")
        return outcome.output[start.start() : outcome.output.rfind("\n}") + 2].encode()

    key = digest([command, tree.env["PATH"], sorted(built.fresh)])
    tests = msgspec.json.decode(cached(tree.build, key, ask), type=_Tests).tests
    # CTest looks for each program as it lists, and one may have come or gone since.
    programs = {test.command[0] if test.command else "" for test in tests}
    if not all(map(os.path.isfile, programs)):
        tests = msgspec.json.decode(ask(), type=_Tests).tests
    _drop_implied_dependencies(tests)
    return tests


def _drop_implied_dependencies(tests: Sequence[Test]) -> None:
    """CTest writes out a fixture's order as DEPENDS, by which a clean-up would need every user."""
    dependent = [test for test in tests if any(e.name == "DEPENDS" for e in test.entries)]
    by_name = {test.name: test.properties for test in tests} if dependent else {}
    for test in dependent:
        before = set(_fixture_needs(test.properties))
        for entry in test.entries:
            if entry.name == "DEPENDS":
                others = ((name, by_name.get(name, {})) for name in entry.value)
                entry.value = [name for name, p in others if before.isdisjoint(_fixture_roles(p))]


def _fixture_roles(properties: dict[str, Any]) -> Iterable[tuple[str, str]]:
    roles = ("FIXTURES_SETUP", "FIXTURES_REQUIRED")
    return ((role, fixture) for role in roles for fixture in properties.get(role, ()))


def _fixture_needs(properties: dict[str, Any]) -> Iterable[tuple[str, str]]:
    yield from (("FIXTURES_SETUP", fixture) for fixture in properties.get("FIXTURES_REQUIRED", ()))
    for fixture in properties.get("FIXTURES_CLEANUP", ()):
        yield from (("FIXTURES_SETUP", fixture), ("FIXTURES_REQUIRED", fixture))


def prerequisites(binaries: Sequence[Binary]) -> dict[Binary, list[Binary]]:
    """What has to end before each: set-ups before their users, and those before clean-ups."""
    providers: defaultdict[tuple[str, str], list[Binary]] = defaultdict(list)
    for binary in binaries:
        names = (("DEPENDS", name) for name in binary.ctest_names)
        for key in (*names, *_fixture_roles(dict(binary.properties))):
            providers[key].append(binary)
    graph = {}
    for binary in binaries:
        names = (("DEPENDS", name) for name in binary.listed("DEPENDS"))
        keys = (*names, *_fixture_needs(dict(binary.properties)))
        graph[binary] = [other for key in keys for other in providers[key] if other is not binary]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle = " -> ".join(binary.name for binary in error.args[1])
        raise BadRegistration(f"these tests depend on each other: {circle}") from None
    return graph


def with_needs(chosen: Iterable[Binary], binaries: Sequence[Binary]) -> set[Binary]:
    """What the chosen ones depend on, and the set-ups and clean-ups of their fixtures."""
    needed: set[Binary] = set()
    new = set(chosen)
    while new:
        names = {name for binary in new for name in binary.listed("DEPENDS")}
        fixtures = {fixture for binary in new for fixture in binary.listed("FIXTURES_REQUIRED")}
        new = {
            binary
            for binary in binaries
            if not names.isdisjoint(binary.ctest_names)
            or not fixtures.isdisjoint(fixtures_served(binary))
        } - needed
        needed |= new
    return needed


def fixtures_served(binary: Binary) -> list[str]:
    return binary.listed("FIXTURES_SETUP") + binary.listed("FIXTURES_CLEANUP")
