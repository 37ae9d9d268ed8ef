"""A binary: a test program, or a CTest test that is not one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.testing.frameworks.base import Framework

Case = str | None
"""The name of a case. None stands for a whole binary, or for a test that has no cases."""


class BadRegistration(Exception):
    """CTest itself could not run these tests."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Binary:
    name: str
    command: tuple[str, ...]
    """Empty if the program does not exist."""
    cwd: Path
    prefix: tuple[str, ...] = ()
    """The emulator or launcher that it is registered behind."""
    framework: Framework | None = None
    has_cases: bool = False
    """Its contents show that it has some."""
    whole: bool = False
    """It has a framework, but has to run as registered and be judged as one process."""
    cases: tuple[str, ...] = ()
    """Set if CTest registers the program case by case. These are the cases that are alike."""
    ctest_names: tuple[str, ...] = ()
    properties: Mapping[str, Any] = field(default_factory=dict)
    left_out_of_ctest: bool = False
    """CTest knows other binaries of its kind, so leaving this one out may be deliberate."""
    cannot_run: str = ""
    """Why it cannot run here, though others of its cell can."""

    def listed(self, name: str) -> list[str]:
        """A property that is a list."""
        return list(self.properties.get(name, ()))

    @property
    def deciding_properties(self) -> dict[str, Any]:
        """Its properties, less those that only repeat what its framework reports."""
        own = self.framework.own_skips if self.framework else {}
        return {name: value for name, value in self.properties.items() if own.get(name) != value}
