"""A binary: a test program, or a CTest test that is not one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from harness.model.results import Verdict
from harness.system.process import Outcome


class Launch(Protocol):
    """Starts a binary with further arguments and variables. All else about it is settled."""

    scratch: Path
    """A folder that belongs to this process alone."""

    def __call__(self, *arguments: str, **variables: str) -> Outcome: ...


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    message: str = ""
    outcome: Outcome | None = None


class Framework(Protocol):
    """A test framework whose binaries can list their cases and run one."""

    ignored_variables: tuple[str, ...]
    """Prefixes of inherited variables that would change which cases run, or their verdicts."""

    def is_linked(self, file: Path) -> bool: ...

    def defines_cases(self, file: Path) -> bool: ...

    def discovered_case(self, arguments: tuple[str, ...]) -> str | None:
        """The case, if these are the arguments of a CTest test made by per-case discovery."""

    def is_own_skip_pattern(self, pattern: str) -> bool:
        """Whether this CTest pattern only recognises what the framework reports anyway."""

    def is_disabled(self, case: str) -> bool: ...

    def list_cases(self, launch: Launch) -> list[str] | None:
        """None if the binary cannot be listed."""

    def run_case(self, launch: Launch, case: str) -> Judgement: ...

    def run_whole(self, launch: Launch) -> tuple[Outcome, bool]:
        """Runs it as it is registered. True means that the process ended among its cases."""


@dataclass(frozen=True, kw_only=True)
class Binary:
    name: str
    command: tuple[str, ...]
    """Empty if the program does not exist."""
    cwd: Path
    framework: Framework | None = None
    whole: bool = False
    """CTest's properties judge its process, so that has to be the one that was registered."""
    case: str | None = None
    """Set if CTest registers the program case by case, and this is one of them."""
    ctest_name: str | None = None
    properties: Mapping[str, Any] = field(default_factory=dict)
    left_out_of_ctest: bool = False
    """CTest knows other binaries of its kind, so leaving this one out may be deliberate."""

    def listed(self, name: str) -> list[str]:
        """A property that is a list."""
        return list(self.properties.get(name, ()))

    def without_skips_of(self, framework: Framework) -> "Binary":
        """Without the skip patterns that only repeat what the framework reports."""
        name = "SKIP_REGULAR_EXPRESSION"
        kept = [p for p in self.listed(name) if not framework.is_own_skip_pattern(p)]
        return replace(self, properties={**self.properties, name: kept})
