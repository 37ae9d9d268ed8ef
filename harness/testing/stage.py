"""What the binaries of one cell share while they are tested."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.matrix.rules import CaseRules
from harness.model.errors import UsageError
from harness.model.matrix import DEFAULT_CONFIRM_BUDGET, DEFAULT_TIMEOUT
from harness.model.results import Device
from harness.system.strays import Mark
from harness.system.turns import Turns
from harness.testing.allowance import Allowance
from harness.testing.conflicts import Conflicts
from harness.testing.fixtures import FixtureGuard
from harness.testing.gate import Gate
from harness.testing.pace import Load
from harness.testing.recheck.files import FileSnapshot
from harness.testing.resources import ResourceAllocator
from harness.testing.temporary import TemporaryFolder
from harness.testing.timeline import Timeline


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The flags of a run that bear on its tests."""

    timeout: float = DEFAULT_TIMEOUT
    retries: int = 0
    confirm_budget: float = DEFAULT_CONFIRM_BUDGET
    repeat: int = 1
    fail_fast: bool = False
    split: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"--timeout is {self.timeout:g}. Give a number of seconds above 0.")
        if not self.confirm_budget >= 0:
            raise UsageError(
                f"--confirm-budget is {self.confirm_budget:g}. Give a number of seconds, 0 or more."
            )
        for flag, number, least in (("--retries", self.retries, 0), ("--repeat", self.repeat, 1)):
            if number < least:
                raise UsageError(f"{flag} is {number}. Give a whole number, {least} or more.")


@dataclass(frozen=True, kw_only=True)
class Stage:
    cell: str
    env: Mapping[str, str]
    devices: tuple[Device, ...] | None
    """Those that can run the cell's code. None in a cell that has no device code."""
    why_no_device: str
    selecting: Callable[[Sequence[str]], Mapping[str, str]]
    """The variables that show a process only the devices with these ids."""
    cannot_run: str
    """Why none of the cell's programs can run here, if that is so."""
    emulator: tuple[str, ...]
    rules: Callable[[str], CaseRules]
    """By binary."""
    policy: Policy
    scratch: Path
    temporary: TemporaryFolder
    files: FileSnapshot
    """The cell's files before its first test."""
    mark: Mark
    fixtures: FixtureGuard
    is_sanitized: Callable[[], bool]
    """Whether the build uses a sanitizer anywhere."""
    conflicts: Conflicts
    gate: Gate
    note: Callable[[str], None]
    # The rest is shared with the other cells too.
    turns: Turns
    resources: ResourceAllocator
    timeline: Timeline
    load: Load
    allowance: Allowance
    stop: Event
