"""Applies the rules to a binary: how it starts, what it needs, and how long it may take."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.matrix import CaseRules
from harness.model.device_faults import UNCHECKED
from harness.model.matrix import DEFAULT_TIMEOUT, TestRule
from harness.model.results import CaseAttempt, GpuDevice, Verdict
from harness.scheduler.gpus import GpuClaim
from harness.scheduler.resources import SchedulerRequest
from harness.system.files import contains
from harness.testing.binary import Binary, CaseName, InvalidTestRegistration
from harness.testing.context import CellTestContext
from harness.testing.ctest import properties
from harness.testing.ctest.resources import (
    GROUP_COUNT_VARIABLE,
    CTestResourceRequest,
    gets_gpus_from_ctest,
)
from harness.testing.device_sanitizer.tool import SanitizedCommand
from harness.testing.files.temporary import ScratchDirectoryPool
from harness.testing.frameworks import FRAMEWORKS
from harness.testing.gpus.benchmarks import is_benchmark
from harness.testing.gpus.demand import FixedGpuClaim, GpuDemand
from harness.testing.process import loader, sanitizers, wrappers
from harness.toolchains import DeviceRequest

_LEAK_CHECKERS = (b"__asan_init", b"__lsan_init", b"liblsan.so")
_IGNORED = (
    *(prefix for framework in FRAMEWORKS for prefix in framework.ignored_variables),
    *("PYTEST_ADDOPTS", "PYTEST_XDIST_WORKER", "PYTEST_CURRENT_TEST", GROUP_COUNT_VARIABLE),
)


def inheritable_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without the variables that would change which cases run, or how."""
    return {name: value for name, value in env.items() if not name.startswith(_IGNORED)}


class RerunBudget:
    """The seconds that a binary may still spend on rechecks. Waiting for cores does not count."""

    def __init__(self, seconds: float) -> None:
        self.left = seconds
        self.ran_out = False
        """If true, a failure was left undecided because the time ran out."""
        self.share = seconds / 5
        """This much may be spent on attempts that are unlikely to help."""
        self.exhausted = (
            f"rerunning the test as the project does would take over the {seconds:g} s allowed. "
            "Raise --confirm-budget, or write split = false or serial = true in a [[tests]] rule."
        )

    def max_wait(self, failure: CaseAttempt, limit: float) -> float:
        """Return how long to wait for a second attempt, or 0 if it is not worth starting."""
        if failure.verdict is Verdict.TIMED_OUT:
            # The case may have hung because of a neighbour, and then ends long before its limit.
            return self.left if limit < self.left else min(self.share, self.left)
        return self.left if failure.seconds < self.left else 0.0


@dataclass(frozen=True, kw_only=True)
class TestProgram:
    """A binary together with the rules, limits and cell context under which it runs."""

    context: CellTestContext
    binary: Binary
    rules: CaseRules
    rule: TestRule
    """The processes run under this rule."""
    number: int
    """This is the binary's position in CTest's order."""
    budget: RerunBudget
    demand: GpuDemand
    prerequisites: tuple[int, ...] = ()
    """It depends on the tests with these numbers, or requires or cleans up their fixtures."""
    awaited: bool = False
    """If true, the binary is a prerequisite of another test."""
    precedes_ordered: bool = False
    """If true, the binary is, or comes before, a test that was found to rely on CTest's order."""

    @property
    def sets_up(self) -> bool:
        """Return whether the binary sets up a fixture that another test waits for."""
        return self.awaited and "FIXTURES_SETUP" in self.binary.properties

    @property
    def related(self) -> bool:
        """Return whether the binary has a prerequisite or is one."""
        return bool(self.prerequisites) or self.awaited

    @property
    def may_linger(self) -> bool:
        """Return whether the binary may leave a server running for later tests."""
        return self.awaited or not self.binary.framework

    @cached_property
    def prefix(self) -> list[str]:
        """Return the launchers and the emulator that go in front of the command."""
        own, registered = self.rule.launcher or (), self.binary.prefix
        if not registered and "".join(self.binary.command[:1]).endswith(".exe"):
            # CMake adds the emulator only where a test names a target.
            registered = self.context.build.emulator
        # A rule's mpirun takes the place of a registered one.
        both = wrappers.is_mpi(own) and wrappers.is_mpi(registered)
        return wrappers.with_strict_checkers([*own, *(() if both else registered)])

    @cached_property
    def command(self) -> tuple[str, ...]:
        """Return the program and its arguments: those that it is registered with, then a rule's."""
        registered = self.binary.command
        return (*registered, *(self.rule.args or ())) if registered else ()

    @property
    def must_not_start(self) -> bool:
        """Return whether the program may not even be asked for its cases."""
        if self.binary.may_be_no_test and not self.rule.run:
            return True
        exceptions = (rule for rule in self.context.build.rules if "case" in rule.when)
        has_exceptions = self.rules.vary and any(rule.skip == "" for rule in exceptions)
        return bool(self.rule.skip and not has_exceptions)

    @cached_property
    def is_mpi(self) -> bool:
        return wrappers.is_mpi([*self.prefix, *self.binary.command[:1]])

    @cached_property
    def checks_at_exit(self) -> bool:
        """Return whether the binary links a leak checker, or runs under a checker."""
        inside = contains(Path(self.binary.command[0]), _LEAK_CHECKERS)
        return inside or wrappers.has_checker(self.sanitized.prefix)

    @cached_property
    def sanitized(self) -> SanitizedCommand:
        """Return the command's parts, with the cell's device sanitizer if that is to check it."""
        sanitizer, prefix, command = self.context.device_sanitizer, self.prefix, self.command
        if not (sanitizer and sanitizer.program and self.gpus) or self.why_unchecked:
            return SanitizedCommand(None, prefix, command)
        sanitizer, prefix = sanitizer.taking_over(prefix)
        if any(map(wrappers.is_compute_sanitizer, command[:1])):
            sanitizer, words = sanitizer.taking_over(command)
            return SanitizedCommand(sanitizer, prefix, words)
        return SanitizedCommand(sanitizer, prefix, command)

    @cached_property
    def why_unchecked(self) -> str:
        """Say why the cell's device sanitizer cannot check this GPU test, if that is so."""
        if not (self.context.device_sanitizer and self.gpus):
            return ""
        if wrappers.may_leave_host([*self.prefix, *self.command]):
            return f"{UNCHECKED}, since its ranks may run on other hosts"
        own = [*self.binary.prefix, *self.command[:1]]
        expects = any(map(self.binary.properties.get, ("PASS_REGULAR_EXPRESSION", "WILL_FAIL")))
        if expects and any(map(wrappers.is_compute_sanitizer, own)):
            return f"{UNCHECKED}, since it judges a run of the tool of its own"
        programs = self.context.build.project.executables()
        is_helper = self.sets_up or not any(Path(word) in programs for word in self.command)
        if self.awaited and is_helper and not self.binary.framework:
            return (
                f"{UNCHECKED}, since it would wait for any server that this leaves to later tests"
            )
        return ""

    @property
    def slowdown(self) -> int:
        """Return the factor by which the binary's time limits grow."""
        return sanitizer.slowdown if (sanitizer := self.sanitized.sanitizer) else 1

    @cached_property
    def is_checked(self) -> bool:
        """Return whether a sanitizer's report in the output can be real, and not just text."""
        words = [*self.prefix, *self.command]
        files = (self.binary.cwd / word.rpartition("=")[2] for word in words)
        in_front = wrappers.has_checker(words)
        return in_front or self.context.is_sanitized() or any(map(sanitizers.has_sanitizer, files))

    @cached_property
    def missing_driver(self) -> str:
        """Say which library of the GPU's driver the binary loads and the host lacks, if any.

        The loader's failure would count against the project, or under WILL_FAIL as a pass.
        """
        context, build = self.context, self.context.build
        if context.devices != () or build.emulator or wrappers.may_leave_host(self.prefix):
            return ""
        # A test may bring its own stand-in for the driver.
        env = {**properties.environment(self.binary, context.env), **self.rule.env}
        report = loader.loader_report(self.binary, build.project.executables(), env)
        return context.backend.missing_driver(report)

    @property
    def runs_whole(self) -> bool:
        """Return whether the binary has to run as registered, and gets a single verdict."""
        binary = self.binary
        return not binary.framework or binary.whole or wrappers.may_leave_host(self.prefix)

    @property
    def wants_split(self) -> bool:
        """Return whether the user asked for splitting, or CTest does not know the binary."""
        if self.rule.split is None:
            return self.context.policy.split or not self.binary.ctest_names
        return self.rule.split

    @property
    def gpus(self) -> int:
        """Return how many GPUs one process needs."""
        if self.context.devices is None:
            return 0
        return 1 if self.rule.gpus is None else self.rule.gpus

    @cached_property
    def _own_variables(self) -> dict[str, str]:
        """Return the environment as the test's properties and its rule leave it."""
        with suppress(InvalidTestRegistration):
            return properties.environment(self.binary, self.context.env) | dict(self.rule.env)
        return dict(self.context.env)

    @cached_property
    def usable_devices(self) -> tuple[tuple[GpuDevice, ...], str]:
        """Return the GPUs that the program can use, and what to say if they are too few."""
        context, build = self.context, self.context.build
        if not (self.gpus and context.devices):
            return (), context.why_no_device
        versions = {axis: fact.version for axis, fact in build.facts.items()}
        program = next(map(Path, self.binary.command), None)
        request = DeviceRequest(build.cell, versions, self.gpus, program, self._own_variables)
        devices, why = context.backend.usable(context.devices, request)
        return tuple(devices), why or context.why_no_device

    @property
    def has_devices(self) -> bool:
        """Return whether the host has enough suitable GPUs."""
        return self.gpus <= len(self.usable_devices[0])

    @cached_property
    def processes_per_gpu(self) -> int | None:
        """Return how many processes may share a GPU, or None if measurements decide that."""
        context, devices = self.context, self.usable_devices[0]
        if not devices or any(context.backend.admits_one_process(d, context.host) for d in devices):
            return 1
        if self.rule.processes_per_gpu:
            return self.rule.processes_per_gpu
        is_metered = any(context.gpu_meter.is_metered(device.uuid) for device in devices)
        return None if is_metered and not self._keeps_gpu_to_itself else 1

    @property
    def _keeps_gpu_to_itself(self) -> bool:
        """Return whether sharing could change a result in a way that no rerun would put right."""
        context, binary = self.context, self.binary
        cannot_excuse = self.rule.allow_flaky is False or not context.policy.confirm_budget
        is_serial = self._is_serial or context.scheduler.jobs == 1
        # A failure for want of memory would make this test pass.
        is_inverted = binary.properties.get("WILL_FAIL")
        if cannot_excuse or is_serial or is_inverted or self.awaited:
            return True
        selection = context.backend.selecting(())
        picks_gpu = any(self._own_variables.get(n) != context.env.get(n) for n in selection)
        return (picks_gpu and len(context.devices or ()) > 1) or self._is_mpi_or_benchmark

    @cached_property
    def _is_mpi_or_benchmark(self) -> bool:
        return self.is_mpi or is_benchmark(self.binary)

    @property
    def _is_serial(self) -> bool:
        return bool(self.rule.serial or self.binary.properties.get("RUN_SERIAL"))

    @cached_property
    def gpu_claim(self) -> GpuClaim | None:
        """Return the part of each of its GPUs that a process claims, unless it takes a slot."""
        if not (self.needs.gpus and gets_gpus_from_ctest(self.binary)):
            return None if self.processes_per_gpu else self.demand
        if self._is_mpi_or_benchmark and not self.rule.processes_per_gpu:
            return None
        # The project's own slots say how many tests fit.
        at_once = len(self.needs.devices) // self.gpus * (self.processes_per_gpu or 0)
        return FixedGpuClaim(1 / (at_once or self.context.scheduler.jobs))

    @cached_property
    def width(self) -> int:
        """Return how many processes of the binary can run at once."""
        needs = self.needs
        if needs.serial or needs.exclusive:
            return 1
        width = self.context.scheduler.jobs // needs.cores
        if needs.gpus and self.processes_per_gpu:
            width = min(width, len(needs.devices) // self.gpus * self.processes_per_gpu)
        return max(width, 1)

    @cached_property
    def needs(self) -> SchedulerRequest:
        """Return the cores, GPUs and locks that one process needs, if it shares no GPU."""
        binary, devices = self.binary, self.usable_devices[0]
        # The resource file may give the test any of the GPUs.
        gpus = len(devices) if self.gpus and gets_gpus_from_ctest(binary) else self.gpus
        ranks = wrappers.rank_count([*self.prefix, *self.command]) if self.is_mpi else None
        locks = [f"lock {name}" for name in binary.listed("RESOURCE_LOCK")]
        return SchedulerRequest(
            cores=max(binary.properties.get("PROCESSORS", 1), ranks or 1),
            serial=self._is_serial,
            # MPI jobs exclude each other, since their ranks often meet on a fixed port.
            exclusive=(*dict.fromkeys(locks), *(["mpi"] if self.is_mpi else [])),
            devices=devices,
            gpus=gpus if self.has_devices else 0,
        )

    @cached_property
    def directories(self) -> ScratchDirectoryPool:
        return ScratchDirectoryPool(self.context.scratch)

    @property
    def _registered_limit(self) -> float | None:
        """Return the test's TIMEOUT, or else the test preset's unless `--timeout` was given."""
        context = self.context
        uses_preset = self.binary.ctest_names and context.policy.timeout == DEFAULT_TIMEOUT
        default = (context.build.test_preset.timeout or None) if uses_preset else None
        limit: float | None = self.binary.properties.get("TIMEOUT", default)
        return limit

    def limit(self, case: str | None) -> float:
        """Return the time limit of a case, or with None the limit between two cases."""
        registered = self._registered_limit
        default = self.context.policy.timeout if registered is None else registered or math.inf
        own = self.rules.of(case).timeout
        # A rule for a sanitizer has allowed for it already.
        rules = self.context.build.rules if own and self.slowdown > 1 else ()
        is_final = any("sanitizer" in rule.when and rule.timeout == own for rule in rules)
        return (own or default) * (1 if is_final else self.slowdown)

    def total_limit(self, cases: Iterable[CaseName]) -> float:
        """Return CTest's TIMEOUT for a process with these cases, unless a rule sets their own."""
        limit = self._registered_limit
        by_case = limit and self.rules.vary and any(self.rules.of(case).timeout for case in cases)
        return math.inf if self.rule.timeout or by_case or not limit else limit * self.slowdown

    @cached_property
    def resources(self) -> CTestResourceRequest | None:
        """Read the resource file when it is first needed, since a fixture may write it."""
        return CTestResourceRequest.of(self.binary)
