"""Says how a build's programs are to be started by a caller that adds arguments of its own."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from harness.matrix import CaseRules
from harness.model.matrix import TestRule
from harness.system.orphans import ProcessTag
from harness.system.process import run_process
from harness.testing.binary import Binary
from harness.testing.context import BuildUnderTest
from harness.testing.ctest import properties
from harness.testing.ctest.tests import (
    RegisteredTest,
    fixtures_served,
    prerequisites,
    registered_tests,
    serial_order,
)
from harness.testing.discovery.discover import binary_as_registered, named_apart
from harness.testing.discovery.selection import CaseSelection
from harness.testing.process import wrappers
from harness.testing.program import inheritable_variables

# These hand the words after a program on to it. Of a script, that is not known.
_TRANSPARENT = {"env", "taskset", "numactl", "nice", "chrt", "setarch", "stdbuf", "timeout"}


@dataclass(frozen=True, kw_only=True, eq=False)
class ProgramStart:
    """A program with the arguments, directory and environment that CTest and the rules give it."""

    build: BuildUnderTest
    binary: Binary
    rules: CaseRules
    rule: TestRule
    default_timeout: float
    fixtures: tuple["ProgramStart", ...] = ()
    """These set up and clean up the fixtures that the program requires, in CTest's order."""

    @property
    def name(self) -> str:
        return self.binary.name

    @property
    def program(self) -> Path:
        return Path(self.binary.command[0]).resolve()

    @property
    def head(self) -> list[str]:
        """Return the command as far as the program, with any launchers in front of it."""
        return [*(self.rule.launcher or ()), *self.binary.prefix, *self.binary.command[:1]]

    @property
    def arguments(self) -> list[str]:
        return [*self.binary.command[1:], *(self.rule.args or ())]

    @property
    def cwd(self) -> Path:
        return self.binary.cwd

    @property
    def env(self) -> dict[str, str]:
        inherited = self.build.tree.env_over(inheritable_variables(os.environ))
        own = properties.environment(self.binary, inherited | {"PWD": str(self.cwd)})
        return own | dict(self.rule.env)

    @property
    def timeout(self) -> float:
        """Return the seconds that one case may take."""
        registered = self.binary.properties.get("TIMEOUT")
        return float(self.rule.timeout or registered or self.default_timeout)

    @property
    def is_mpi(self) -> bool:
        return wrappers.is_mpi(self.head[:-1])

    @property
    def is_clean_up(self) -> bool:
        return "FIXTURES_SETUP" not in self.binary.properties

    def for_case(self, case: str) -> "ProgramStart":
        """Return the start under the rules that select this case."""
        return replace(self, rule=self.rules.of(case))

    def run_as_test(self, stop: Event, mark: ProcessTag) -> str:
        """Run the command, which may leave a server running. Return why it failed, if it did."""
        if not self.binary.command:
            return "its program was not built, or does not exist"
        outcome = run_process(
            [*self.head, *self.arguments],
            cwd=self.cwd,
            env=self.env,
            timeout=self.timeout,
            stop=stop,
            keep_children=True,
            mark=mark,
        )
        attempt = properties.judge(self.binary, outcome)
        return "" if attempt.verdict == "passed" else attempt.message or attempt.verdict


def program_starts(
    build: BuildUnderTest,
    programs: Collection[Path],
    selection: CaseSelection,
    default_timeout: float,
    stop: Event,
) -> tuple[list[ProgramStart], list[str]]:
    """Return a start for each of CTest's tests of these programs, or else a plain one, and notes.

    Raise InvalidTestRegistration if CTest could not run the tests.
    """
    tests = registered_tests(build.tree, build.project, build.built, stop, build.test_preset)
    targets = build.project.executables()
    uses: dict[Path, list[tuple[RegisteredTest, int]]] = {program: [] for program in programs}
    for test in tests:
        for position, word in enumerate(test.command):
            if os.path.isabs(word) and (path := Path(word).resolve()) in uses:  # noqa: PTH117
                uses[path].append((test, position))
    binaries, notes = [], []
    for program, own in uses.items():
        target = targets[program]
        calls = [(t, n) for t, n in own if _passes_arguments(t, n, target.launcher)]
        if own and not calls:
            notes.append(
                f"CTest runs {target.name} only through another program or to see it fail, "
                "so it was started directly and without arguments"
            )
        plain = Binary(
            name=target.name, command=(str(program),), cwd=program.parent, prefix=target.launcher
        )
        binaries += [] if calls else [plain]
        for test, position in calls:
            binary = replace(
                binary_as_registered(test, build.project),
                name=test.name if calls[1:] else target.name,
                prefix=test.command[:position],
                command=test.command[position:],
            )
            if binary.properties.get("DISABLED") or test.is_left_out:
                notes.append(f"{binary.name} is disabled in CTest or left out by the test preset")
            else:
                binaries.append(binary)
    serving = [
        binary_as_registered(test, build.project)
        for test in tests
        if {"FIXTURES_SETUP", "FIXTURES_CLEANUP"} & test.properties.keys()
        and not test.properties.get("DISABLED")
    ]

    def start(binary: Binary, fixtures: Sequence[Binary] = ()) -> ProgramStart:
        properties.environment(binary, {})  # This raises an error for what CTest would refuse.
        rules = CaseRules(build.rules, build.facts, binary.name)
        return ProgramStart(
            build=build,
            binary=binary,
            rules=rules,
            rule=rules.common,
            default_timeout=default_timeout,
            fixtures=tuple(map(start, fixtures)),
        )

    selected = filter(selection.admits, named_apart(binaries))
    return [start(binary, _fixture_tests(binary, serving)) for binary in selected], notes


def _passes_arguments(test: RegisteredTest, position: int, launcher: Sequence[str]) -> bool:
    """Tell whether a test is a sound call of the program, which further arguments would reach."""
    before = test.command[:position]
    # CTest makes the first word absolute.
    is_launched = len(before) == len(launcher) and before[1:] == tuple(launcher[1:])
    is_transparent = bool(before) and Path(before[0]).stem in _TRANSPARENT
    reaches = not before or is_launched or is_transparent or before[1:3] == ("-E", "env")
    return (reaches or wrappers.is_mpi(before[:1])) and not test.properties.get("WILL_FAIL")


def _fixture_tests(binary: Binary, serving: Sequence[Binary]) -> list[Binary]:
    """Return the tests that serve the binary's fixtures, and theirs in turn, in CTest's order."""
    needed = [binary]
    for each in needed:
        required = set(each.listed("FIXTURES_REQUIRED"))
        needed += [
            test for test in serving if test not in needed and required & {*fixtures_served(test)}
        ]
    return serial_order(prerequisites(needed[1:]))
