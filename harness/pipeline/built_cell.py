"""Defines the record of a built cell, and saves it in the cell's directory.

A new field is saved, or reaches an archive, only once `stored_cell.py` has it too.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.cmake import BuildResult, CellDirectory, CMakeCodeModel
from harness.coverage import CoverageSetup
from harness.matrix import AxisValue
from harness.model.matrix import Cell, PytestSuite, TestRule
from harness.model.steps import ProjectStep
from harness.pipeline.stored_cell import StoredBuiltCell
from harness.system.files import digest, replacing
from harness.testing import CTestPreset

_T = TypeVar("_T")
_FILE = ".harness-kit"


class BuiltCell(msgspec.Struct, frozen=True, kw_only=True):
    """All that the tests of a built cell need. It needs no toolchain, so it can be archived."""

    cell: Cell
    """The cell's backend names the architectures that were really built."""
    facts: dict[str, AxisValue]
    rules: tuple[TestRule, ...]
    tree: CellDirectory
    inherited: dict[str, str]
    """These are the host's own values of the search paths that `tree.variables` extends."""
    project: CMakeCodeModel
    error: str | None
    """This is the build's first error, if it failed."""
    fresh: tuple[Path, ...]
    """These programs are up to date, and may be tested even if the build failed."""
    python: Path | None
    suites: tuple[PytestSuite, ...]
    cannot_run: str
    """This says why the host cannot run the cell's programs. It is empty if the host can."""
    emulator: tuple[str, ...]
    under_wine: bool
    vector_isa: str | None
    compilers: tuple[str, ...]
    top: Path
    """This is the top directory of the sources that the cell was built from."""
    original: Path
    """This is the user's own directory, of which `top` may be a copy."""
    sources: str
    """This is a digest of the sources, and of what was built from them."""
    secret_defines: dict[str, str] = {}
    ignored: tuple[str, ...] = ()
    """Git ignored these sources at the time of the build. The paths are relative to `top`."""
    libraries: Path | None = None
    """In a cell from an archive, this directory holds the shared libraries that came with it."""
    test_preset: CTestPreset = CTestPreset()
    steps: tuple[ProjectStep, ...] = ()
    coverage: CoverageSetup | None = None

    @property
    def built(self) -> BuildResult:
        """Return the outcome of the cell's build."""
        return BuildResult(error=self.error, fresh=frozenset(self.fresh))

    @property
    def build_id(self) -> str:
        """Return an id that changes with the cell's sources, programs or test rules."""
        # No test depends on `dumps`.
        settings = [{k: v for k, v in vars(rule).items() if k != "dumps"} for rule in self.rules]
        rules = encode_record([settings, self.suites, *self.steps])
        return digest([self.sources, self.error, rules.hex()])

    def with_variables(self, variables: Mapping[str, str]) -> "BuiltCell":
        """Return a copy of the cell whose tests also get these environment variables."""
        tree = replace(self.tree, variables={**self.tree.variables, **variables})
        return msgspec.structs.replace(self, tree=tree)


def emulator_of(defines: Mapping[str, str]) -> tuple[str, ...]:
    """Return the command that runs cross-compiled programs, according to the CMake defines."""
    return tuple(filter(None, defines.get("CMAKE_CROSSCOMPILING_EMULATOR", "").split(";")))


def save_built_cell(built_cell: BuiltCell) -> None:
    """Write the record of a built cell into the cell's directory."""
    stored = msgspec.convert(built_cell, StoredBuiltCell, from_attributes=True)
    with replacing(built_cell.tree.home / _FILE) as draft:
        draft.write_bytes(encode_record(stored))


def delete_built_cell(home: Path) -> None:
    """Delete the record in a cell's directory, so that the cell no longer counts as built."""
    (home / _FILE).unlink(missing_ok=True)


def load_built_cell(home: Path) -> BuiltCell | None:
    """Return the record in a cell's directory, or None if it is missing or unreadable."""
    with suppress(OSError, ValueError):
        stored = decode_record((home / _FILE).read_bytes(), StoredBuiltCell)
        return msgspec.convert(stored, BuiltCell, from_attributes=True)
    return None


def encode_record(record: object) -> bytes:
    """Encode a record as JSON. Unlike msgspec's encoder, accept file names that are not UTF-8."""
    return json.dumps(msgspec.to_builtins(record, enc_hook=os.fspath)).encode()


def decode_record(content: bytes, kind: type[_T]) -> _T:
    """Decode JSON into a record of the given type. Raise ValueError if it does not fit."""
    return msgspec.convert(json.loads(content), kind, dec_hook=lambda _, text: Path(text))
