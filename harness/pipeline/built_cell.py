"""All that a built cell's tests need to know. It asks for no toolchain, so it can travel.

A new field of these records reaches an archive only once `archive/stored_cell.py` has it too.
"""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from harness.cmake import (
    BuildResult,
    CellConfigurator,
    CellDirectory,
    CMakeCodeModel,
    SourceSnapshot,
    source_copy_in,
)
from harness.matrix import AxisFact, selector_matches
from harness.model.errors import HostError
from harness.model.matrix import Cell, Matrix, PytestSuite, TestRule
from harness.results import is_secret
from harness.system.files import digest, replacing

EMULATOR = "CMAKE_CROSSCOMPILING_EMULATOR"

_T = TypeVar("_T")
_FILE = ".harness-kit"
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH")


class BuiltCell(msgspec.Struct, frozen=True, kw_only=True):
    cell: Cell
    """Its backend has the architectures that were really built."""
    facts: dict[str, AxisFact]
    rules: tuple[TestRule, ...]
    tree: CellDirectory
    inherited: dict[str, str]
    """What the host itself had in the search paths among the tree's variables."""
    project: CMakeCodeModel
    error: str | None
    fresh: tuple[Path, ...]
    python: Path | None
    suites: tuple[PytestSuite, ...]
    cannot_run: str
    emulator: tuple[str, ...]
    under_wine: bool
    vector_isa: str | None
    compilers: tuple[str, ...]
    top: Path
    """The top of the sources that the cell was built from."""
    original: Path
    """The user's directory that `top` stands for."""
    sources: str
    """A digest of their contents, and of what was built from them."""
    secret_defines: dict[str, str] = {}
    ignored: tuple[str, ...] = ()
    """What git ignored among the sources when they were built, by path from `top`."""
    libraries: Path | None = None
    """Those that came with it, once it is unpacked from an archive."""

    @property
    def built(self) -> BuildResult:
        return BuildResult(error=self.error, fresh=frozenset(self.fresh))

    @property
    def seal(self) -> str:
        """Changes when the cell is built from other sources, or one of its programs is."""
        return digest([self.sources, self.error, encode_record([self.rules, self.suites]).hex()])


def assemble_built_cell(
    matrix: Matrix,
    cell: CellConfigurator,
    project: CMakeCodeModel,
    built: BuildResult,
    suites: Sequence[PytestSuite],
    fingerprint: str,
) -> BuiltCell:
    build_config, tree, snapshot = cell.build_config, cell.tree, cell.sources.snapshot
    defines = build_config.defines
    targets = {
        name: replace(target, units=(), includes=frozenset(), links=())
        for name, target in project.targets.items()
    }
    # A failed build may not have made its modules.
    usable = suites if matrix.project.python and not built.error else ()
    return BuiltCell(
        cell=build_config.cell,
        facts=dict(build_config.facts),
        rules=matrix.tests,
        tree=tree,
        inherited={name: os.getenv(name, "") for name in _SEARCH_PATHS if name in tree.variables},
        project=replace(project, targets=targets, cache={}),
        error=built.error,
        fresh=tuple(sorted(built.fresh)),
        python=matrix.project.python,
        suites=tuple(suite for suite in usable if selector_matches(suite.when, build_config.facts)),
        cannot_run=build_config.cannot_run,
        emulator=emulator_of(defines),
        under_wine=build_config.compiler.system == "Windows" and os.name != "nt",
        vector_isa=build_config.settings.options.vector_isa,
        compilers=tuple(value for name, value in defines.items() if name.endswith("_COMPILER")),
        top=snapshot.top if matrix.project.in_place else source_copy_in(tree.home, snapshot.top),
        original=snapshot.top,
        sources=digest([snapshot.digest(), fingerprint]),
        secret_defines={name: value for name, value in defines.items() if is_secret(name, value)},
        ignored=_ignored(snapshot),
    )


def _ignored(snapshot: SourceSnapshot) -> tuple[str, ...]:
    """A run needs no git. Packing asks it again, and then has to have an answer."""
    with suppress(HostError), snapshot.lock:
        return snapshot.ignored
    return ()


def emulator_of(defines: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(filter(None, defines.get(EMULATOR, "").split(";")))


def save_built_cell(built_cell: BuiltCell) -> None:
    with replacing(built_cell.tree.home / _FILE) as draft:
        draft.write_bytes(encode_record(built_cell))


def delete_built_cell(home: Path) -> None:
    (home / _FILE).unlink(missing_ok=True)


def load_built_cell(home: Path) -> BuiltCell | None:
    with suppress(OSError, ValueError):
        return decode_record((home / _FILE).read_bytes(), BuiltCell)
    return None


def encode_record(record: object) -> bytes:
    """File names need not be valid UTF-8, which msgspec's own JSON insists on."""
    return json.dumps(msgspec.to_builtins(record, enc_hook=os.fspath)).encode()


def decode_record(content: bytes, kind: type[_T]) -> _T:
    """Raises ValueError."""
    return msgspec.convert(json.loads(content), kind, dec_hook=_as_path)


def _as_path(kind: type, value: Any) -> Path:
    return Path(value)
