"""What a backend does on the host: find its SDK and devices, and read its compile commands."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from harness.model.matrix import Cell, InferredSetting, OverrideRule, ProjectSettings
from harness.model.results import GpuDevice
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings


@dataclass(frozen=True, kw_only=True)
class Sdk:
    """A backend's SDK, and the build settings that a cell needs to use it."""

    version: str | None = None
    """The SDK's."""
    program: Path | None = None
    """The device compiler, once it is installed."""
    parts: tuple[BuildSettings, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SdkRequirements:
    """What the project, its dependencies and the matrix ask of an SDK."""

    components: frozenset[str] = frozenset()
    torch_cuda: str | None = None
    """The version of CUDA that torch was built with."""
    fast_math: bool = False
    lto: bool = False
    any_host_compiler: bool = False
    """The user has turned off the device compiler's check of its host compiler."""
    cmake_text: str = field(default="", compare=False, repr=False)
    """The project's CMake files."""


def for_host_code(flags: Iterable[str]) -> tuple[str, ...]:
    """As clang takes them for a source that has device code too."""
    return tuple(word for flag in flags for word in ("-Xarch_host", flag))


class CompilerDryRun(NamedTuple):
    """How to make a compiler driver list the commands that it would run."""

    dialect: str
    """The launcher's name for the driver's kind of command line."""
    arguments: Sequence[str]
    read_commands: Callable[[str], Iterable[list[str]]]


class BackendToolchain:
    """The half of a backend that works with the host. As it stands, it serves the CPU backend."""

    runtime_variables: tuple[str, ...] = ()
    """Those by which programs are led to a device's driver."""
    compiler_helpers: tuple[str, ...] = ()
    """Programs that its compiler runs for device code, and may leave out of a dry run."""
    driver_lists_gpus = False
    """Whether `devices` works with the driver alone, so that any host can be asked."""
    doctor_value = ""
    """The value of the backend axis that `harness doctor` tries, if not its first example."""
    other_releases = ""
    """What `harness doctor` says can be installed on a host that has an SDK already."""

    def infer(self, project: ProjectSettings, cmake_text: str) -> list[InferredSetting]:
        """Return this backend's keys of [project] that the matrix leaves to inference."""
        return []

    def own_demands(
        self, common: SdkRequirements, project: ProjectSettings, settings: OverrideRule
    ) -> SdkRequirements:
        """Add what the matrix asks of this backend's SDK alone to what it asks of any."""
        return common

    def for_this_host(self, value: str, host: PlanningHost) -> str:
        """Replace a value that stands for the host's devices with their architectures."""
        return value

    def equip(
        self,
        cell: Cell,
        compiler: Compiler,
        std: int | None,
        demands: SdkRequirements,
        host: PlanningHost,
    ) -> Sdk:
        """What the cell needs beyond its compiler. Raises Excluded or Unavailable.

        The answer serves every cell of the same `backend`, `stdlib` and backend's axes. It is asked
        for again after each install, so it may give only the installs while some are missing.
        """
        return Sdk()

    def recorded(self, cell: Cell, sdk: Sdk) -> dict[str, str | None]:
        """Return the fields of the run's `Toolchain` record that describe the SDK."""
        return {"sdk": sdk.version}

    def forwarding(self, flags: Sequence[str], axes: Mapping[str, str]) -> BuildSettings:
        """Has the device compiler pass the cell's flags on to the host code in its sources."""
        return BuildSettings()

    def toolkits(self, host: PlanningHost) -> list[Sdk]:
        """Return the SDKs that are installed on the host, its default first."""
        return []

    def describe(
        self, sdk: Sdk, compilers: Sequence[Compiler], host: PlanningHost
    ) -> dict[str, Any]:
        """Return what `harness doctor` says of an SDK besides its version and its path."""
        return {}

    def dry_run(self, cell: Cell, env: Mapping[str, str]) -> CompilerDryRun | None:
        """Return how to ask the device compiler, or None if it is asked as a C++ compiler is."""
        return None

    def devices(self, env: Mapping[str, str], host: PlanningHost) -> tuple[GpuDevice, ...]:
        """Those that a program with this environment may use. A dead driver gives none."""
        return ()

    def listers(self, env: Mapping[str, str]) -> list[Path]:
        """The programs that `devices` needs, and that come with the SDK and not with a driver."""
        return []

    def can_run(self, cell: Cell, device: GpuDevice) -> bool:
        return True

    def selecting(self, uuids: Sequence[str]) -> dict[str, str]:
        """The variables that show a process these devices, or none, and no other."""
        return {}

    def targets(self, cell: Cell) -> frozenset[str]:
        """What the cell's device code must be built for, in the words of `targets_of`."""
        return frozenset()

    def targets_of(self, language: str, command: str) -> frozenset[str] | None:
        """What a command builds for. None if it compiles no device code of this backend.

        `language` is CMake's, and empty for a custom command.
        """
        return None

    def host_compiler_of(self, command: str) -> str | None:
        """Return the host compiler that a command of the device compiler names, if it names one."""
        return None

    def flags_in_script(self, command: str) -> str | None:
        """Return the compile flags, if a custom command compiles device code through a script."""
        return None
