"""The records of a parsed matrix.

They are dataclasses, unlike the msgspec structs of results, because `nox -l` loads matrices in an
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
from harness.model.ci_runner import CiRunnerRule
from harness.model.selector import Selector
from harness.model.steps import ProjectStep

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
    "cmake": "default",
    **{name: axis.default for name, axis in BACKEND_AXES.items()},
}


@dataclass(frozen=True, kw_only=True)
class CompilerRequest:
    """A compiler as the matrix names it, before any real compiler has been found or run."""

    name: str
    family: str | None = None
    version: str | None = None
    versions: str | None = None
    """This is a version specifier, if the name stands for a range, as a Visual Studio's does."""
    program: str | None = None

    @property
    def specifier(self) -> str | None:
        """Return the version specifier that the real compiler must meet, if there is one."""
        return f"=={self.version}" if self.version else self.versions


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One combination of axis values, which is configured, built and tested on its own."""

    id: str
    axes: Mapping[str, Value]
    compiler: CompilerRequest
    included: bool = False
    """If true, the cell comes from an [[include]]."""

    def value(self, axis: str) -> str:
        """Return the cell's value on a built-in axis, or that axis's default."""
        return str(self.axes.get(axis, DEFAULTS[axis]))

    @property
    def backend_kind(self) -> str:
        """Return the backend without its architectures, such as `cuda` for `cuda-sm90`."""
        return self.value("backend").partition("-")[0]

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.backend_kind]


@dataclass(frozen=True, kw_only=True)
class ExcludeRule:
    """An [[exclude]] rule, which leaves out the cells that `when` selects."""

    when: Selector
    reason: str


class BuildOptions(NamedTuple):
    """The options that each compiler family has its own flags for.

    None leaves an option as it is.
    """

    warnings_as_errors: bool | None = None
    lto: bool | None = None
    openmp: bool | None = None
    fast_math: bool | None = None
    vector_isa: str | None = None
    coverage: bool | None = None


class CheckSettings(NamedTuple):
    """Which checks a cell gets, and what they look at. None leaves a setting as it is."""

    names: tuple[str, ...] | None = None
    requested: tuple[str, ...] = ()
    """These were given with --check, so no rule takes them away."""
    consumers: tuple[str, ...] | None = None
    """These directories are relative to the source directory."""
    added_headers: tuple[str, ...] = ()
    skipped_headers: tuple[str, ...] = ()

    @property
    def enabled(self) -> frozenset[str]:
        """Return the names of the checks to run."""
        return frozenset((*(self.names or ()), *self.requested))


@dataclass(frozen=True, kw_only=True)
class OverrideRule:
    """An [[override]] rule, which gives build settings to the cells that `when` selects."""

    when: Selector = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    """These are for the C++ compiler."""
    c_flags: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    preset: str | None = None
    generator: str | None = None
    """This is `Ninja`, `Makefiles`, `Visual Studio`, or CMake's name for one Visual Studio."""
    targets: tuple[str, ...] | None = None
    """If this is None or empty, the targets are inferred. None leaves an earlier rule's."""
    force_std: bool | None = None
    debug_information: bool = False
    """If true, every target gets it. No key of a matrix file sets this."""
    options: BuildOptions = field(default_factory=BuildOptions)
    checks: CheckSettings = field(default_factory=CheckSettings)

    def flags_for(self, language: str) -> tuple[str, ...]:
        """Return the flags for the compiler of one of CMake's languages."""
        return {"C": self.c_flags, "CXX": self.flags, "CUDA": self.cuda_flags}.get(language, ())


@dataclass(frozen=True, kw_only=True)
class TestRule:
    """A [[tests]] rule, which says how the cases that `when` selects are run.

    None leaves a setting as it is.
    """

    when: Selector = field(default_factory=dict)
    gpus: int | None = None
    launcher: tuple[str, ...] | None = None
    timeout: float | None = None
    run: bool | None = None
    processes_per_gpu: int | None = None
    serial: bool | None = None
    split: bool | None = None
    known_failure: str | None = None
    """This is the reason why a failure is expected. An empty one undoes an earlier rule."""
    allow_flaky: bool | None = None
    args: tuple[str, ...] | None = None
    skip: str | None = None
    """This is the reason why the cases are not run. An empty one undoes an earlier rule."""
    env: Mapping[str, str] = field(default_factory=dict)
    dumps: tuple[str, ...] | None = None
    """These globs match the files of kernels that the cases write, for `harness compare`."""


@dataclass(frozen=True, kw_only=True)
class PytestSuite:
    """A pytest suite to run against the build of each cell that `when` selects."""

    when: Selector
    name: str
    paths: tuple[str, ...]
    arguments: tuple[str, ...]
    pythonpath: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class DependencyArchive:
    """A prebuilt tar or zip file of a dependency, for one CUDA version or for none."""

    url: str
    """This is a URL or an absolute path."""
    sha256: str
    cuda: str | None = None


@dataclass(frozen=True, kw_only=True)
class DeclaredDependency:
    """A dependency that the matrix lists under [dependencies].

    It comes from the variable `prefix_env` if that is set, and otherwise from the one other source
    that is given.
    """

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
    """This CMake variable is set to the dependency's prefix."""


@dataclass(frozen=True, kw_only=True)
class ProjectSettings:
    """The [project] table of a matrix, which says what to build."""

    source: Path
    architectures: tuple[str, ...] = ()
    """The project supports these, and every architecture of a backend that has none here.

    CUDA's are spelt as torch spells them.
    """
    std_variable: str | None = None
    python: Path | None = None
    in_place: bool = False
    root: Path | None = None
    """Each cell's copy of the sources holds this directory. If None, it is inferred."""
    cuda_components: tuple[str, ...] | None = None
    """The project needs these CUDA libraries. If None, they are inferred."""


@dataclass(frozen=True, kw_only=True)
class InferredSetting:
    """A setting that the matrix could have given, and that the harness worked out instead."""

    key: str
    """This is the matrix's key for it, or `axis` for a define that follows a value of the cell."""
    name: str = ""
    value: str | tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        if self.name:
            return f"inferred {self.name}={self.value}: {self.reason}"
        return f"inferred {self.key} = {json.dumps(self.value, ensure_ascii=False)}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class ProjectRequirements:
    """The facts that planning has read from the project's CMake files."""

    googletest: str | None = "package"
    """The project looks for GoogleTest as a `package`, by its library's `name`, or not at all."""
    presets: Mapping[str, OverrideRule] = field(default_factory=dict)
    inferred: tuple[InferredSetting, ...] = ()
    cmake_text: str = field(default="", repr=False)


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """A parsed matrix: the project, its cells, and the rules that apply to them."""

    path: Path | None
    project: ProjectSettings
    cells: tuple[Cell, ...]
    minimum: Mapping[str, str]
    default_minimums: frozenset[str] = frozenset()
    """The matrix gives no minimum for these families, so theirs in `minimum` is the default."""
    excludes: tuple[ExcludeRule, ...]
    overrides: tuple[OverrideRule, ...]
    """These apply in order: the project's defines, the rules, and then `-D`."""
    tests: tuple[TestRule, ...]
    pytest: tuple[PytestSuite, ...] | None
    """If this is None, the suites are inferred."""
    dependencies: tuple[DeclaredDependency, ...]
    flags: tuple[str, ...]
    """These command-line flags, together with `path`, give this matrix."""
    runners: tuple[CiRunnerRule, ...] = ()
    steps: tuple[ProjectStep, ...] = ()
    notes: tuple[str, ...] = ()
    """These are about rules that apply to no cell."""
    needs: ProjectRequirements = field(default_factory=ProjectRequirements)
    content: str = field(default="", repr=False)
    """This is the file and `-D` as JSON, without the paths of the source and the compilers."""

    @property
    def command_line_defines(self) -> Mapping[str, str]:
        """Return the defines that were given with `-D`."""
        return self.overrides[-1].defines

    @cached_property
    def effective_axes(self) -> frozenset[str]:
        """Return the axes that some rule other than an exclude selects on."""
        settings = (self.overrides, self.tests, self.runners, self.dependencies)
        groups = (*settings, self.pytest or (), self.steps)
        return frozenset(axis for rules in groups for rule in rules for axis in rule.when)
