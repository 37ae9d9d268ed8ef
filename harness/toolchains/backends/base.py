"""Defines how a backend finds its SDK and devices on the host, and reads its compile commands."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from harness.model.gpu_reading import GpuReading
from harness.model.matrix import Cell, InferredSetting, OverrideRule, ProjectSettings
from harness.model.results import GpuDevice
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import CellExcluded, PlanningHost
from harness.toolchains.settings import BuildSettings


@dataclass(frozen=True, kw_only=True)
class Sdk:
    """A backend's SDK, and the build settings that a cell needs to use it."""

    version: str | None = None
    program: Path | None = None
    """This is the device compiler, once it is installed."""
    settings: BuildSettings = field(default_factory=BuildSettings)


@dataclass(frozen=True, kw_only=True)
class SdkRequirements:
    """What the project, its dependencies and the matrix ask of an SDK."""

    components: frozenset[str] = frozenset()
    torch_cuda: str | None = None
    """This is the version of CUDA that torch was built with."""
    fast_math: bool = False
    lto: bool = False
    any_host_compiler: bool = False
    """If true, the user has turned off the device compiler's check of its host compiler."""
    cmake_text: str = field(default="", compare=False, repr=False)
    """This is the text of the project's CMake files."""


class SdkRequest(NamedTuple):
    """A cell that needs an SDK, with the compiler and the standard that it has resolved to."""

    cell: Cell
    compiler: Compiler
    host: PlanningHost
    std: int | None = None
    needs: SdkRequirements = SdkRequirements()


class HostCompilerRefused(CellExcluded):
    """The rejection of a cell whose SDK does not work with this version of its compiler."""


def require_cxx11(request: SdkRequest) -> None:
    """Exclude a cell that asks for C++98, which no device compiler is given."""
    if request.std == 98:
        raise CellExcluded(f"{request.cell.backend.title} needs C++11, and this cell has C++98")


def for_host_code(flags: Iterable[str]) -> tuple[str, ...]:
    """Wrap flags so that clang applies them only to the host code in a device source."""
    return tuple(word for flag in flags for word in ("-Xarch_host", flag))


class CompilerDryRun(NamedTuple):
    """How to make a compiler driver list the commands that it would run."""

    dialect: str
    """This is the launcher's name for the driver's command-line syntax."""
    arguments: Sequence[str]
    read_commands: Callable[[str], Iterable[list[str]]]


class DeviceRequest(NamedTuple):
    """A test program that needs `gpus` devices at once, and the environment that it runs in."""

    cell: Cell
    versions: Mapping[str, str | None]
    """The cell was built with these versions, by axis."""
    gpus: int
    program: Path | None
    env: Mapping[str, str]


class BackendToolchain:
    """The host side of a backend. This base class serves the CPU backend, which has no SDK."""

    runtime_variables: tuple[str, ...] = ()
    """These environment variables lead programs to a device's driver."""
    compiler_helpers: tuple[str, ...] = ()
    """The compiler runs these programs for device code, but may leave them out of a dry run."""
    driver_lists_gpus = False
    """If true, `devices` needs only the driver, so it works on a host without the SDK."""
    doctor_value = ""
    """`harness doctor` tries this value of the backend axis, or else the backend's first example.
    """
    other_releases = ""
    """`harness doctor` shows this as installable on a host that already has an SDK."""

    def infer(
        self, project: ProjectSettings, cmake_text: str, headers: Callable[[], Collection[str]]
    ) -> list[InferredSetting]:
        """Return this backend's keys of [project] that the matrix leaves to inference.

        `headers` reads the sources, and returns the names of the outside headers that they include.
        """
        return []

    def add_requirements(
        self, common: SdkRequirements, project: ProjectSettings, settings: OverrideRule
    ) -> SdkRequirements:
        """Add what the matrix asks of this backend's SDK alone to what it asks of any."""
        return common

    def for_this_host(self, value: str, host: PlanningHost) -> str:
        """Replace a value that stands for the host's devices with their architectures."""
        return value

    def resolve_sdk(self, request: SdkRequest) -> Sdk:
        """Return the SDK that the cell needs, or raise CellExcluded or CellUnavailable.

        Cells share the result if they agree on `backend`, `stdlib` and the backend's own axes. This
        is called again after each install, so it may return only installs while some are missing.
        """
        return Sdk()

    def record_fields(self, cell: Cell, sdk: Sdk) -> dict[str, str | None]:
        """Return the fields of the run's `Toolchain` record that describe the SDK."""
        return {"sdk": sdk.version}

    def forward_host_flags(self, flags: Sequence[str], axes: Mapping[str, str]) -> BuildSettings:
        """Return settings that make the device compiler apply these flags to host code."""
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
        """List the devices that a program with this environment may use. A dead driver has none."""
        return ()

    def listers(self, env: Mapping[str, str]) -> list[Path]:
        """List the programs that `devices` needs and that come with the SDK, not the driver."""
        return []

    def missing_driver(self, loader_output: str) -> str:
        """Say what a program needs, if the loader found no library of the driver. Else return "".

        The output is that of `ldd`, or of a program that did not start.
        """
        return ""

    def is_driver_stub(self, file: Path) -> bool:
        """Tell whether a file stands in for the driver's library, for the linker alone."""
        return False

    def can_run(self, cell: Cell, device: GpuDevice) -> bool:
        """Tell whether the cell's device code can run on this device."""
        return True

    def usable(
        self, devices: Sequence[GpuDevice], request: DeviceRequest
    ) -> tuple[Sequence[GpuDevice], str]:
        """Return those of the cell's devices that a program can use, and why the others are not."""
        return devices, ""

    def admits_one_process(self, device: GpuDevice, host: PlanningHost) -> bool:
        """Tell whether the device refuses a second process while one is using it."""
        return False

    def follow(
        self, devices: Sequence[GpuDevice], report: Callable[[GpuReading | None], None], stop: Event
    ) -> None:
        """Report readings of the devices until `stop` is set, or return if they give none."""

    def selecting(self, uuids: Sequence[str]) -> dict[str, str]:
        """Return the environment variables that show a process exactly these devices, if any."""
        return {}

    def targets(self, cell: Cell) -> frozenset[str]:
        """Return the targets that the cell's device code must be built for, as in `targets_of`."""
        return frozenset()

    def targets_of(self, language: str, command: str) -> frozenset[str] | None:
        """Return the targets that a command builds for, or None if it compiles no device code.

        Only this backend's device code counts. `language` is CMake's name for the language, and is
        empty for a custom command.
        """
        return None

    def set_named_in(self, command: str) -> str | None:
        """Return the word with which a command asks for a set of targets, such as `native`."""
        return None

    def targets_of_set(self, command: str, env: Mapping[str, str]) -> frozenset[str]:
        """Return the targets that a command asks for as a set, such as all that its SDK has."""
        return frozenset()

    def stand_in(self, target: str, command: str) -> str | None:
        """Return the target that serves this one, if the command asks for one of each family."""
        return None

    def host_compiler_of(self, command: str) -> str | None:
        """Return the host compiler that a command of the device compiler names, if it names one."""
        return None

    def flags_in_script(self, command: str) -> str | None:
        """Return the compile flags, if a custom command compiles device code through a script."""
        return None
