"""Lists the tests that are registered with CTest, and works out the order among them."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from threading import Event
from typing import Any

import msgspec

from harness.cmake import BuildResult, CellDirectory, CMakeCodeModel, build_tool_path, ctest_roots
from harness.system.files import digest
from harness.system.process import run_process
from harness.system.tempdirs import scratch_dir
from harness.testing.binary import Binary, InvalidTestRegistration
from harness.testing.ctest import custom
from harness.testing.ctest.cache import cached_listing
from harness.testing.ctest.preset import CTestPreset
from harness.testing.ctest.resources import ERROR_ACTION, SPEC_FILE, read_resources

_AROUND_ALL = "CTestCustom.cmake"


class _CTestProperty(msgspec.Struct, gc=False):
    """One property of a test in CTest's JSON listing."""

    name: str
    value: Any


class RegisteredTest(msgspec.Struct):
    """One test as `ctest --show-only` lists it."""

    name: str
    command: tuple[str, ...] = ()
    backtrace: int | None = None
    """This is None for a test that a script registered, as case discovery does."""
    entries: tuple[_CTestProperty, ...] = msgspec.field(name="properties", default=())
    root: str = ""
    """CTest finds the test only when it starts in this directory. It is empty for the top one."""
    is_left_out: bool = False
    """If true, the cell's test preset does not select the test."""

    @property
    def properties(self) -> dict[str, Any]:
        return {entry.name: entry.value for entry in self.entries}

    def prepend(self, name: str, values: Sequence[str]) -> None:
        """Put the values at the front of a property that is a list."""
        others = (entry for entry in self.entries if entry.name != name)
        self.entries = (*others, _CTestProperty(name, [*values, *self.properties.get(name, ())]))


class _CTestListing(msgspec.Struct):
    """CTest's JSON listing of tests."""

    tests: list[RegisteredTest]


def registered_tests(
    tree: CellDirectory,
    project: CMakeCodeModel,
    built: BuildResult,
    stop: Event,
    preset: CTestPreset,
) -> list[RegisteredTest]:
    """Ask CTest for the tests of a build, with CTestCustom.cmake and the test preset applied."""
    tests = []
    for root in ctest_roots(project):
        for test in _tests_under(root, tree, project.config, built, stop, preset):
            test.root = "" if root == project.directories[0] else str(root)
            tests.append(test)
    return tests


def names_left_out(
    tree: CellDirectory, project: CMakeCodeModel, preset: CTestPreset, stop: Event
) -> set[str]:
    """Name the tests that a preset leaves out, as far as that is known before the build."""
    with suppress(InvalidTestRegistration):
        unbuilt = BuildResult(error=None, fresh=frozenset())
        tests = registered_tests(tree, project, unbuilt, stop, preset)
        return {t.name for t in tests} - {t.name for t in tests if not t.is_left_out}
    return set()


def _tests_under(
    root: Path,
    tree: CellDirectory,
    config: str,
    built: BuildResult,
    stop: Event,
    preset: CTestPreset,
) -> list[RegisteredTest]:
    """Return the tests that CTest finds when it starts in this directory."""
    command: list[str | Path] = [build_tool_path("ctest"), "--show-only=json-v1", "-C", config]

    def ask(cwd: Path = root, *flags: str) -> bytes:
        outcome = run_process([*command, *flags], cwd=cwd, env=tree.env, stop=stop, keep=2**31)
        # Tests that are discovered at this point may print, so the JSON is looked for.
        start = re.search(r"^\{\s*\"backtraceGraph\"", outcome.output, re.MULTILINE)
        if not outcome.ok or not start:
            printed = outcome.output[:2000].strip()
            raise InvalidTestRegistration(f"ctest cannot list the tests: {printed}")
        return outcome.output[start.start() : outcome.output.rfind("\n}") + 2].encode()

    key = digest([command, tree.env["PATH"], sorted(built.fresh)])
    listing = cached_listing(root, key, ask) if root == tree.build else ask()
    tests = msgspec.json.decode(listing, type=_CTestListing).tests
    # CTest looks for each program as it lists, and one may have come or gone since.
    programs = {test.command[0] if test.command else "" for test in tests}
    if not all(map(os.path.isfile, programs)):
        tests = msgspec.json.decode(ask(), type=_CTestListing).tests
    _drop_implied_dependencies(tests)
    for test in tests if tree.cmake else ():
        test.entries = tuple(each for each in test.entries if tree.knows_test_property(each.name))
    if tests and preset.selection:
        _leave_out(
            tests, msgspec.json.decode(ask(root, *preset.selection), type=_CTestListing).tests
        )
    grouped = any(entry.name == "RESOURCE_GROUPS" for test in tests for entry in test.entries)
    grouped = grouped or (bool(tests) and custom.names_resource_file(root))
    script = custom.probe_script(root, build_tool_path("ctest"), has_resource_groups=grouped)
    if tests and script:
        with scratch_dir() as directory:
            (directory / "CTestTestfile.cmake").write_bytes(os.fsencode(script))
            try:
                listing = ask(directory, "-R", "^CTEST_CUSTOM_")
            except InvalidTestRegistration as error:
                raise InvalidTestRegistration(f"{custom.UNREADABLE} {error}") from None
        answers = msgspec.json.decode(listing, type=_CTestListing).tests
        settings = {each.name: each.command[1:] for each in answers}
        if grouped:
            file, on_error = (answer[1:] for answer in settings[custom.RESOURCES])
            _name_resource_file(tests, root, preset.resource_file or file, on_error)
        return _customised(tests, settings, tree.env)
    return tests


def _leave_out(tests: Sequence[RegisteredTest], selected: Sequence[RegisteredTest]) -> None:
    """Mark the tests that are not among those selected. Two directories may use the same name."""
    kept = {(test.name, test.command) for test in selected}
    for test in tests:
        test.is_left_out = (test.name, test.command) not in kept


def _name_resource_file(tests: list[RegisteredTest], build: Path, file: str, on_error: str) -> None:
    """Give each test the project's resource file, which a fixture may have yet to write."""
    if file:
        read_resources(build / file)  # CTest runs no test at all with one that it cannot read.
    generated = (test.properties.get("GENERATED_RESOURCE_SPEC_FILE") for test in tests)
    if file := file or next(filter(None, generated), ""):
        for test in tests:
            own = test.properties.get(ERROR_ACTION)
            test.entries += (_CTestProperty(SPEC_FILE, str(build / file)),)
            test.entries += () if own else (_CTestProperty(ERROR_ACTION, on_error),)


def _customised(
    tests: list[RegisteredTest], settings: Mapping[str, Sequence[str]], env: Mapping[str, str]
) -> list[RegisteredTest]:
    """Return the tests with CTest's custom variables and commands added.

    The commands that run before and after all tests become the set-ups and clean-ups of a fixture.
    """
    before = _custom_tests(custom.BEFORE, settings[custom.BEFORE], "FIXTURES_SETUP")
    after = _custom_tests(custom.AFTER, settings[custom.AFTER], "FIXTURES_CLEANUP")
    for test in tests if before or after else ():
        test.prepend("FIXTURES_REQUIRED", [_AROUND_ALL])
    # CMake unsets a variable that it is told to make empty.
    variables = (each.partition("=") for each in settings[custom.VARIABLES])
    changed = [f"{name}={v}" if v else name for name, _, v in variables if v != env.get(name, "")]
    tests = [*before, *tests, *after]
    for test in tests if changed else ():
        test.prepend("ENVIRONMENT", changed)
    return tests


def _custom_tests(name: str, commands: Sequence[str], role: str) -> list[RegisteredTest]:
    """Return a test for each custom command. Each depends on the ones before it."""
    steps: list[RegisteredTest] = []
    for number, command in enumerate(commands, 1):
        try:
            words = shlex.split(command.replace("\\", "/") if os.name == "nt" else command)
        except ValueError as error:
            raise InvalidTestRegistration(f"cannot read {name} '{command}': {error}") from None
        depends = _CTestProperty("DEPENDS", [step.name for step in steps])
        entries = (_CTestProperty(role, [_AROUND_ALL]), depends)
        numbered = f"{name} ({number})" if steps else name
        steps.append(RegisteredTest(numbered, tuple(words), 0, entries))
    return steps


def _drop_implied_dependencies(tests: Sequence[RegisteredTest]) -> None:
    """Remove the DEPENDS entries that CTest derives from fixtures.

    With those entries, selecting a clean-up would select every user of its fixture.
    """
    dependent = [test for test in tests if any(e.name == "DEPENDS" for e in test.entries)]
    by_name = {test.name: test.properties for test in tests} if dependent else {}
    for test in dependent:
        before = set(_fixture_needs(test.properties))
        for entry in test.entries:
            if entry.name == "DEPENDS":
                others = ((name, by_name.get(name, {})) for name in entry.value)
                entry.value = [name for name, p in others if before.isdisjoint(_fixture_roles(p))]


def _fixture_roles(properties: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
    roles = ("FIXTURES_SETUP", "FIXTURES_REQUIRED")
    return ((role, fixture) for role in roles for fixture in properties.get(role, ()))


def _fixture_needs(properties: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
    yield from (("FIXTURES_SETUP", fixture) for fixture in properties.get("FIXTURES_REQUIRED", ()))
    for fixture in properties.get("FIXTURES_CLEANUP", ()):
        yield from (("FIXTURES_SETUP", fixture), ("FIXTURES_REQUIRED", fixture))


def prerequisites(binaries: Sequence[Binary]) -> dict[Binary, list[Binary]]:
    """Return, for each binary, those that have to end before it starts.

    Set-ups come before the users of their fixture, and the users before its clean-ups.
    """
    providers: defaultdict[tuple[str, str], list[Binary]] = defaultdict(list)
    for binary in binaries:
        names = (("DEPENDS", name) for name in binary.ctest_names)
        for key in (*names, *_fixture_roles(binary.properties)):
            providers[key].append(binary)
    graph = {}
    for binary in binaries:
        names = (("DEPENDS", name) for name in binary.listed("DEPENDS"))
        keys = (*names, *_fixture_needs(binary.properties))
        graph[binary] = [other for key in keys for other in providers[key] if other is not binary]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle = " -> ".join(binary.name for binary in error.args[1])
        raise InvalidTestRegistration(f"these tests depend on each other: {circle}") from None
    return graph


def serial_order(before: Mapping[Binary, Sequence[Binary]]) -> list[Binary]:
    """Return the order of serial CTest: by COST, then as declared, each after what it needs."""
    order: dict[Binary, None] = {}
    for binary in sorted(before, key=lambda each: -each.properties.get("COST", 0.0)):
        stack = [binary]
        while stack:
            if needed := next((other for other in before[stack[-1]] if other not in order), None):
                stack.append(needed)
            else:
                order[stack.pop()] = None
    return list(order)


def with_prerequisites(chosen: Iterable[Binary], binaries: Sequence[Binary]) -> set[Binary]:
    """Return what the chosen binaries depend on, with their fixtures' set-ups and clean-ups."""
    needed: set[Binary] = set()
    new = set(chosen)
    while new:
        names = {name for binary in new for name in binary.listed("DEPENDS")}
        fixtures = {fixture for binary in new for fixture in binary.listed("FIXTURES_REQUIRED")}
        new = {each for each in binaries if not names.isdisjoint(each.ctest_names)}
        new |= {each for each in binaries if not fixtures.isdisjoint(fixtures_served(each))}
        new -= needed
        needed |= new
    return needed


def fixtures_served(binary: Binary) -> list[str]:
    """Return the fixtures that the binary sets up or cleans up."""
    return binary.listed("FIXTURES_SETUP") + binary.listed("FIXTURES_CLEANUP")
