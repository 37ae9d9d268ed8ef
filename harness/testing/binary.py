"""The record of a binary, which is a test program or any other CTest test."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.testing.frameworks.base import TestFramework

CaseName = str | None
"""A case is known by its name. None stands for a whole binary, or a test without cases."""


class InvalidTestRegistration(Exception):
    """The project registers its tests in a way that CTest itself could not run."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Binary:
    """A test program, or a CTest test that is not one, as discovery found it."""

    name: str
    command: tuple[str, ...]
    """The command is empty if the program does not exist."""
    cwd: Path
    prefix: tuple[str, ...] = ()
    """The binary is registered behind this emulator or launcher."""
    framework: TestFramework | None = None
    has_cases: bool = False
    """If true, the contents of the program show that it defines cases."""
    whole: bool = False
    """If true, it has to run as registered and be judged as one process, despite its framework."""
    cases: tuple[str, ...] = ()
    """If CTest registers the program case by case, these are the cases that start alike."""
    ctest_names: tuple[str, ...] = ()
    properties: Mapping[str, Any] = field(default_factory=dict)
    left_out_of_ctest: bool = False
    """If true, CTest does not know the binary, and the omission may be deliberate."""
    may_be_no_test: bool = False
    """If true, only a rule may have the program started, even to list its cases."""
    runs_through_ctest: bool = False
    """If true, the command starts CTest, which alone knows the test's own command."""
    cannot_run: str = ""
    """This says why the binary cannot run here, though others of its cell can."""

    def listed(self, name: str) -> list[str]:
        """Return the values of a CTest property that is a list."""
        return list(self.properties.get(name, ()))

    @property
    def deciding_properties(self) -> dict[str, Any]:
        """Return the CTest properties, without those that only repeat the framework's own skips."""
        own = self.framework.own_skips if self.framework else {}
        return {name: value for name, value in self.properties.items() if own.get(name) != value}
