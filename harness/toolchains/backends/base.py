"""What a backend must say about itself: its toolchain, its devices and its compile commands."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.model.matrix import Cell
from harness.model.results import Device
from harness.toolchains.families.base import Compiler
from harness.toolchains.host import Host
from harness.toolchains.parts import Part


@dataclass(frozen=True, kw_only=True)
class Equipment:
    version: str | None = None
    """The SDK's."""
    program: Path | None = None
    """The device compiler, once it is installed."""
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Demands:
    """What the project, its dependencies and the matrix ask of an SDK."""

    components: frozenset[str] = frozenset()
    torch_cuda: str | None = None
    """The version of CUDA that torch was built with."""
    fast_math: bool = False
    lto: bool = False
    any_host_compiler: bool = False
    """The user has turned nvcc's check of its host compiler off."""
    cmake_text: str = field(default="", compare=False, repr=False)
    """The project's CMake files."""


def for_host_code(flags: Iterable[str]) -> tuple[str, ...]:
    """As clang takes them for a source that has device code too."""
    return tuple(word for flag in flags for word in ("-Xarch_host", flag))


class Backend:
    """As it stands, this is `cpu`, which has no device code."""

    kind = "cpu"
    title = "CPU"
    runtime_variables: tuple[str, ...] = ()
    """Those by which programs are led to a device's driver."""

    def equip(
        self, cell: Cell, compiler: Compiler, std: int | None, demands: Demands, host: Host
    ) -> Equipment:
        """What the cell needs beyond its compiler. Raises Excluded or Unavailable.

        The answer serves every cell of the same `backend`, `stdlib` and CUDA axes. It is asked for
        again after each install, so it may give only the installs while some are missing.
        """
        return Equipment()

    def forwarding(self, flags: Sequence[str], cuda_compiler: str) -> Part:
        """Has the device compiler pass the cell's flags on to the host code in its sources."""
        return Part()

    def toolkits(self, host: Host) -> list[Equipment]:
        """The SDKs that the host itself has, its default first."""
        return []

    def devices(self, env: Mapping[str, str], host: Host) -> tuple[Device, ...]:
        """Those that a program with this environment may use. A dead driver gives none."""
        return ()

    def listers(self, env: Mapping[str, str]) -> list[Path]:
        """The programs that `devices` needs, and that come with the SDK and not with a driver."""
        return []

    def can_run(self, cell: Cell, device: Device) -> bool:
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
