"""Pins the keys of a built cell, in an archive's manifest and in the cell's directory.

The classes that a built cell is made of belong to four packages, and are free to change. These
records are the format. A new field needs a default, and a renamed one keeps its key with
`field(name=...)`.
"""

from pathlib import Path

from msgspec import Struct, field


class _StoredCompiler(Struct, frozen=True, kw_only=True):
    """A compiler as the matrix names it."""

    name: str
    family: str | None = None
    version: str | None = None
    versions: str | None = None
    program: str | None = None


class _StoredMatrixCell(Struct, frozen=True, kw_only=True):
    """A cell of the matrix."""

    id: str
    axes: dict[str, str | int]
    compiler: _StoredCompiler
    included: bool = False


class _StoredSelectorTerm(Struct, frozen=True, kw_only=True):
    """One alternative of a rule's selector."""

    pattern: str | None = None
    specifier: str | None = None
    alias: str | None = None


class _StoredTestRule(Struct, frozen=True, kw_only=True):
    """A `[[tests]]` rule."""

    when: dict[str, tuple[_StoredSelectorTerm, ...]] = {}
    gpus: int | None = None
    launcher: tuple[str, ...] | None = None
    timeout: float | None = None
    run: bool | None = None
    processes_per_gpu: int | None = None
    serial: bool | None = None
    split: bool | None = None
    known_failure: str | None = None
    allow_flaky: bool | None = None
    args: tuple[str, ...] | None = None
    skip: str | None = None
    env: dict[str, str] = {}
    dumps: tuple[str, ...] | None = None


class _StoredPytestSuite(Struct, frozen=True, kw_only=True):
    """A `[[pytest]]` suite."""

    when: dict[str, tuple[_StoredSelectorTerm, ...]]
    name: str
    paths: tuple[str, ...]
    arguments: tuple[str, ...]
    pythonpath: tuple[str, ...]


class _StoredStep(Struct, frozen=True, kw_only=True):
    """A `[[step]]` that applies to the cell."""

    when: dict[str, tuple[_StoredSelectorTerm, ...]] = {}
    name: str
    run: tuple[str, ...]
    after: str
    artifacts: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    timeout: float | None = None


class _StoredCellDir(Struct, frozen=True, kw_only=True):
    """A cell's directory, and the variables of the programs that run there."""

    home: Path
    source: Path
    variables: dict[str, str] = {}
    cmake: Path | None = None
    cmake_version: str = ""


class _StoredCMakeTarget(Struct, frozen=True, kw_only=True):
    """A CMake target. Tests do not need its units, includes and links, which are left empty."""

    name: str
    type: str
    artifact: Path | None
    dependencies: tuple[str, ...]
    units: tuple[()]
    includes: frozenset[Path] = frozenset()
    links: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()


class _StoredCodeModel(Struct, frozen=True, kw_only=True):
    """What CMake said of the configured project."""

    config: str
    targets: dict[str, _StoredCMakeTarget]
    cache: dict[str, str]
    directories: tuple[Path, ...] = field(name="folders")


class _StoredTestPreset(Struct, frozen=True, kw_only=True):
    """A test preset, without its environment."""

    name: str = ""
    selection: tuple[str, ...] = ()
    timeout: float = 0.0
    retries: int = 0
    repeat: int = 1
    resource_file: str = ""
    not_honoured: tuple[str, ...] = ()


class _StoredCoverageSetup(Struct, frozen=True, kw_only=True):
    """What measuring a cell's coverage needs."""

    tool: str
    version: str
    program: Path
    compiler: str
    own_files: tuple[str, ...]
    remapped: tuple[str, ...] = ()
    problem: str = ""
    vendored_files: tuple[str, ...] = ()


class StoredBuiltCell(Struct, frozen=True, kw_only=True):
    """A built cell as a manifest stores it. `BuiltCell` describes the fields."""

    cell: _StoredMatrixCell
    facts: dict[str, tuple[str, str | None, str | None]]
    rules: tuple[_StoredTestRule, ...]
    tree: _StoredCellDir
    inherited: dict[str, str]
    project: _StoredCodeModel
    error: str | None
    fresh: tuple[Path, ...]
    python: Path | None
    suites: tuple[_StoredPytestSuite, ...]
    cannot_run: str
    emulator: tuple[str, ...]
    under_wine: bool
    vector_isa: str | None
    compilers: tuple[str, ...]
    top: Path
    original: Path
    sources: str
    secret_defines: dict[str, str] = {}
    ignored: tuple[str, ...] = ()
    libraries: Path | None = None
    test_preset: _StoredTestPreset = _StoredTestPreset()
    steps: tuple[_StoredStep, ...] = ()
    coverage: _StoredCoverageSetup | None = None
