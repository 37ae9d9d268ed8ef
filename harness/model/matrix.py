"""A matrix, parsed.

These are dataclasses, where results are msgspec structs, because `nox -l` loads matrices in an
interpreter that may have nothing but nox.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

Value = str | int

DEFAULT_TIMEOUT: float = 600
DEFAULT_CONFIRM_BUDGET: float = 300
LEADING_AXES = ("compiler", "std", "backend")
DEFAULTS: Mapping[str, str] = {
    "compiler": "host",
    "std": "default",
    "backend": "cpu",
    "config": "Release",
    "sanitizer": "none",
    "stdlib": "default",
    "cuda": "default",
    "cuda_compiler": "nvcc",
}


@dataclass(frozen=True, kw_only=True)
class CompilerRequest:
    """What the matrix text says of a compiler. The compiler itself has not been asked."""

    name: str
    family: str | None = None
    version: str | None = None
    program: str | None = None


@dataclass(frozen=True, kw_only=True)
class Cell:
    id: str
    axes: Mapping[str, Value]
    compiler: CompilerRequest
    included: bool = False

    def value(self, axis: str) -> str:
        """The cell's value on a built-in axis, or that axis's default."""
        return str(self.axes.get(axis, DEFAULTS[axis]))

    @property
    def backend_kind(self) -> str:
        return self.value("backend").partition("-")[0]


@dataclass(frozen=True, kw_only=True)
class Term:
    """One alternative of a selector: a glob over the name, a version specifier, or both."""

    pattern: str | None = None
    specifier: str | None = None


When = Mapping[str, tuple[Term, ...]]


@dataclass(frozen=True, kw_only=True)
class Exclude:
    when: When
    reason: str


@dataclass(frozen=True, kw_only=True)
class Override:
    when: When = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TestRule:
    """How the cases that `when` selects are run. None leaves a setting as it is."""

    when: When = field(default_factory=dict)
    gpus: int | None = None
    launcher: tuple[str, ...] | None = None
    timeout: float | None = None
    run: bool | None = None
    processes_per_gpu: int | None = None
    serial: bool | None = None
    split: bool | None = None
    known_failure: str | None = None
    """The reason. An empty one takes an earlier rule back."""
    allow_flaky: bool | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PytestSuite:
    when: When
    name: str
    paths: tuple[str, ...]
    arguments: tuple[str, ...]
    pythonpath: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Project:
    source: Path
    targets: tuple[str, ...] = ()
    std_variable: str | None = None
    python: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Matrix:
    path: Path | None
    project: Project
    cells: tuple[Cell, ...]
    minimum: Mapping[str, str]
    excludes: tuple[Exclude, ...]
    overrides: tuple[Override, ...]
    """In the order that they apply: the project's defines, the rules, then `-D`."""
    tests: tuple[TestRule, ...]
    pytest: tuple[PytestSuite, ...]
    flags: tuple[str, ...]
    """The command-line flags that, with `path`, give this matrix."""
