"""A backend is a function that says what a cell needs beyond its compiler."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.model.matrix import Cell
from harness.toolchains.compilers import Compiler
from harness.toolchains.host import Host
from harness.toolchains.parts import Part


@dataclass(frozen=True, kw_only=True)
class Equipment:
    version: str | None = None
    program: Path | None = None
    """The device compiler, once it is installed."""
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Demands:
    """What the project and its dependencies ask of an SDK."""

    components: frozenset[str] = frozenset()
    torch_cuda: str | None = None
    """The version of CUDA that torch was built with."""


Backend = Callable[[Cell, Compiler, int | None, Demands, Host], Equipment]
