"""The build, settings and state that the binaries of one cell share while they are tested."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Protocol

from harness.cmake import BuildResult, CellDirectory, CMakeCodeModel
from harness.matrix import AxisValue, CaseRules
from harness.model import matrix
from harness.model.errors import UsageError
from harness.model.events import Emit
from harness.model.results import GpuDevice
from harness.results import BinaryProgress
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.resources import ResourceScheduler
from harness.system.orphans import ProcessTag
from harness.testing.batching.timing import RemainingTestWork
from harness.testing.ctest.preset import CTestPreset
from harness.testing.ctest.resources import CTestResourceAllocator
from harness.testing.ctest.tests import RegisteredTest
from harness.testing.device_sanitizer.tool import DeviceSanitizer
from harness.testing.discovery.selection import CaseSelection
from harness.testing.files.snapshot import DirectoryLister, FileSnapshot
from harness.testing.files.temporary import SharedTempDirectory
from harness.testing.foreground import ForegroundCase
from harness.testing.gpus.demand import MeasuredGpuNeeds
from harness.testing.gpus.meter import GpuMeter
from harness.testing.process.monitor import OutputBudget
from harness.testing.recheck.conflicts import KnownTestConflicts
from harness.testing.scheduling.locks import CTestFixtureLock, RecheckLock
from harness.testing.scheduling.timeline import TestProcessTimeline
from harness.toolchains import BackendToolchain, CondaEnv, PlanningHost


class BuildUnderTest(Protocol):
    """A cell that was built here or unpacked from an archive, as its tests see it."""

    @property
    def cell(self) -> matrix.Cell: ...
    @property
    def facts(self) -> dict[str, AxisValue]: ...
    @property
    def rules(self) -> tuple[matrix.TestRule, ...]: ...
    @property
    def tree(self) -> CellDirectory: ...
    @property
    def project(self) -> CMakeCodeModel: ...
    @property
    def built(self) -> BuildResult: ...
    @property
    def python(self) -> Path | None: ...
    @property
    def suites(self) -> tuple[matrix.PytestSuite, ...]: ...
    @property
    def cannot_run(self) -> str:
        """Return why none of the cell's programs can run here, if that is so."""

    @property
    def emulator(self) -> tuple[str, ...]: ...
    @property
    def compilers(self) -> tuple[str, ...]: ...
    @property
    def top(self) -> Path:
        """Return the top directory of the sources that the cell was built from."""

    @property
    def libraries(self) -> Path | None:
        """Return the directory of the libraries that came with the cell in an archive."""

    @property
    def test_preset(self) -> CTestPreset: ...


@dataclass(frozen=True, kw_only=True)
class TestRunPolicy:
    """The flags of a run that say how its tests are timed, retried, repeated and split."""

    timeout: float = matrix.DEFAULT_TIMEOUT
    retries: int = 0
    confirm_budget: float = matrix.DEFAULT_CONFIRM_BUDGET
    repeat: int = 1
    fail_fast: bool = False
    split: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"--timeout is {self.timeout:g}. Give a number of seconds above 0.")
        if not self.confirm_budget >= 0:
            budget = f"{self.confirm_budget:g}"
            raise UsageError(f"--confirm-budget is {budget}. Give a number of seconds, 0 or more.")
        for flag, number, least in (("--retries", self.retries, 0), ("--repeat", self.repeat, 1)):
            if number < least:
                raise UsageError(f"{flag} is {number}. Give a whole number, {least} or more.")

    def with_preset(self, preset: CTestPreset) -> "TestRunPolicy":
        """Return the policy with a test preset's retries and repeats, where no flag gave any."""
        repeat = self.repeat if self.repeat > 1 else preset.repeat
        return replace(self, retries=self.retries or preset.retries, repeat=repeat)


@dataclass(frozen=True, kw_only=True)
class SharedTestState:
    """The state that the tests of all cells of a run share."""

    resources: CTestResourceAllocator = field(default_factory=CTestResourceAllocator)
    timeline: TestProcessTimeline = field(default_factory=TestProcessTimeline)
    workload: RemainingTestWork = field(default_factory=RemainingTestWork)
    output_budget: OutputBudget = field(default_factory=OutputBudget)
    gpu_meter: GpuMeter = field(default_factory=GpuMeter)
    gpu_needs: MeasuredGpuNeeds = field(default_factory=MeasuredGpuNeeds)
    need_build_tools: dict[str, set[str]] = field(default_factory=dict)
    """For each cell from an archive, the binaries that cannot run without its build tools."""
    around_process: Callable[[str, Sequence[str | None]], AbstractContextManager[object]] = (
        lambda binary, cases: nullcontext()
    )
    """Each process of a binary runs in this context. One that only lists has no cases."""

    def with_fresh_output_budget(self) -> "SharedTestState":
        """Return the same state, but with none of the budget for output spent."""
        return replace(self, output_budget=OutputBudget())


@dataclass(frozen=True, kw_only=True)
class CellTestRequest(SharedTestState):
    """The caller's choice of which tests of a cell to run and how, and where results go."""

    policy: TestRunPolicy
    selection: CaseSelection
    list_only: bool
    foreground: ForegroundCase | None = None
    """The caller starts the process of this case itself."""
    earlier: Mapping[str, BinaryProgress]
    """This holds, by binary, the results from before the run was resumed."""
    source: Path
    """The project's timings and conflicts are cached under the name of this directory."""
    host: PlanningHost
    jobserver: Jobserver
    scheduler: ResourceScheduler
    stop: Event
    emit: Emit
    note: Callable[[str], None]
    on_red: Callable[[], None]
    """This is called at each failure that is final."""
    lister: DirectoryLister | None = None
    """This lists the cell's directories without the files that it shares with other cells."""
    on_registered: Callable[[Sequence[RegisteredTest]], None]
    """This is called with CTest's tests before any of them runs."""
    other_binaries: Sequence[str] = ()
    """Checks and steps report their results under these names, so a rule may select them."""
    install: Callable[[CondaEnv], bool] | None = None
    """This provides a program that the tests need, and that the build's host did not."""


@dataclass(frozen=True, kw_only=True)
class CellTestContext(CellTestRequest):
    """The environment, devices, files and locks that all test processes of one cell share."""

    cell: str
    build: BuildUnderTest
    env: Mapping[str, str]
    devices: tuple[GpuDevice, ...] | None
    """These devices can run the cell's code. It is None in a cell without device code."""
    why_no_device: str
    backend: BackendToolchain
    rules: Callable[[str], CaseRules]
    """This returns the rules for the binary of that name."""
    scratch: Path
    temporary: SharedTempDirectory
    files: FileSnapshot
    """This holds the cell's files as they were before its first test."""
    fixtures: CTestFixtureLock
    is_sanitized: Callable[[], bool]
    """This returns whether the build uses a sanitizer anywhere."""
    device_sanitizer: DeviceSanitizer | None
    conflicts: KnownTestConflicts
    gate: RecheckLock
    mark: ProcessTag = field(default_factory=ProcessTag)
