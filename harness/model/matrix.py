"""A matrix, parsed.

These are dataclasses, where results are msgspec structs, because `nox -l` loads matrices in an
interpreter that may have nothing but nox.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from harness.backends import BACKEND_AXES, BACKENDS
from harness.backends.base import Backend

Value = str | int

DEFAULT_TIMEOUT: float = 600
DEFAULT_CONFIRM_BUDGET: float = 300
DEFAULT_HISTORY_DAYS = 30
LEADING_AXES = ("compiler", "std", "backend")
DEFAULTS: Mapping[str, str] = {
    "compiler": "host",
    "std": "default",
    "backend": "cpu",
    "config": "Release",
    "sanitizer": "none",
    "stdlib": "default",
    **{name: axis.default for name, axis in BACKEND_AXES.items()},
}


@dataclass(frozen=True, kw_only=True)
class CompilerRequest:
    """What the matrix text says of a compiler. The compiler itself has not been asked."""

    name: str
    family: str | None = None
    version: str | None = None
    versions: str | None = None
    """A specifier, where the name stands for a range, as that of a Visual Studio does."""
    program: str | None = None

    @property
    def specifier(self) -> str | None:
        return f"=={self.version}" if self.version else self.versions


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

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.backend_kind]


@dataclass(frozen=True, kw_only=True)
class SelectorTerm:
    """One alternative of a selector: a glob over the name, a version specifier, or both."""

    pattern: str | None = None
    specifier: str | None = None
    alias: str | None = None
    """A name that matches as it is written, before its version is known."""


Selector = Mapping[str, tuple[SelectorTerm, ...]]


@dataclass(frozen=True, kw_only=True)
class ExcludeRule:
    when: Selector
    reason: str


class BuildOptions(NamedTuple):
    """What each compiler family spells in its own way. None leaves one as it is."""

    warnings_as_errors: bool | None = None
    lto: bool | None = None
    openmp: bool | None = None
    fast_math: bool | None = None
    vector_isa: str | None = None


@dataclass(frozen=True, kw_only=True)
class OverrideRule:
    when: Selector = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    preset: str | None = None
    options: BuildOptions = field(default_factory=BuildOptions)


@dataclass(frozen=True, kw_only=True)
class TestRule:
    """How the cases that `when` selects are run. None leaves a setting as it is."""

    when: Selector = field(default_factory=dict)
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
class CiRunnerRule:
    """Where a CI service runs the cells that `when` selects. None leaves a setting as it is."""

    when: Selector
    labels: tuple[str, ...] | None
    image: str | None
    system: str | None
    build_only: bool | None


@dataclass(frozen=True, kw_only=True)
class PytestSuite:
    when: Selector
    name: str
    paths: tuple[str, ...]
    arguments: tuple[str, ...]
    pythonpath: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class DependencyArchive:
    url: str
    """Or an absolute path."""
    sha256: str
    cuda: str | None = None


@dataclass(frozen=True, kw_only=True)
class DeclaredDependency:
    """It comes from `prefix_env` where that is set, else from the one other place that is given."""

    name: str
    when: Selector = field(default_factory=dict)
    prefix_env: str | None = None
    prefix: Path | None = None
    git: str | None = None
    commit: str | None = None
    subdirectory: str = ""
    defines: Mapping[str, str] = field(default_factory=dict)
    archives: tuple[DependencyArchive, ...] = ()
    conda: tuple[str, ...] = ()
    python: str | None = None
    variable: str | None = None
    """A define that is to hold its prefix."""


@dataclass(frozen=True, kw_only=True)
class ProjectSettings:
    source: Path
    targets: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    """Those that it supports, CUDA's as torch spells them. Of a kind not named, all."""
    std_variable: str | None = None
    python: Path | None = None
    force_std: bool = False
    in_place: bool = False
    root: Path | None = None
    """The directory that a view holds. None leaves that to inference, as below."""
    cuda_components: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class InferredSetting:
    """What the harness has worked out about a project, and the matrix could have said."""

    key: str
    """The matrix's key for it, or `axis` for a define that follows one of the cell's values."""
    name: str = ""
    value: str | tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        if self.name:
            return f"inferred {self.name}={self.value}: {self.reason}"
        return f"inferred {self.key} = {json.dumps(self.value, ensure_ascii=False)}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class ProjectRequirements:
    """What planning has read from the project's CMake files."""

    googletest: str | None = "package"
    """How it looks for one: as a `package`, by the `name` of its library, or not at all."""
    presets: Mapping[str, OverrideRule] = field(default_factory=dict)
    inferred: tuple[InferredSetting, ...] = ()
    cmake_text: str = field(default="", repr=False)


@dataclass(frozen=True, kw_only=True)
class Matrix:
    path: Path | None
    project: ProjectSettings
    cells: tuple[Cell, ...]
    minimum: Mapping[str, str]
    excludes: tuple[ExcludeRule, ...]
    overrides: tuple[OverrideRule, ...]
    """In the order that they apply: the project's defines, the rules, then `-D`."""
    tests: tuple[TestRule, ...]
    pytest: tuple[PytestSuite, ...] | None
    """None leaves the suites to inference."""
    dependencies: tuple[DeclaredDependency, ...]
    flags: tuple[str, ...]
    """The command-line flags that, with `path`, give this matrix."""
    runners: tuple[CiRunnerRule, ...] = ()
    needs: ProjectRequirements = field(default_factory=ProjectRequirements)
    content: str = field(default="", repr=False)
    """What the file and `-D` say, but for where the source and the compilers lie."""

    @property
    def command_line_defines(self) -> Mapping[str, str]:
        return self.overrides[-1].defines

    @cached_property
    def effective_axes(self) -> frozenset[str]:
        """Those on which something other than an exclude selects."""
        groups = (self.overrides, self.tests, self.runners, self.pytest or (), self.dependencies)
        return frozenset(axis for rules in groups for rule in rules for axis in rule.when)
