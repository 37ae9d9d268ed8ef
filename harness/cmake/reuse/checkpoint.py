"""Records what a cell's directory held after configuring and after building, and from what inputs.

A later run goes back to a checkpoint only if it can show that the step's inputs are the same.
"""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

import msgspec

from harness.cmake.cell_dir import CHECKPOINTS, load_record, save_record
from harness.cmake.reuse.outside_files import FileStates, UnknownInputs, first_changed_path
from harness.cmake.workspace.snapshot import FileStatus
from harness.cmake.workspace.source_copy import SourceCopy, entry_at, list_tree
from harness.model.results import CompilerDiagnostic, first_few
from harness.system.files import remove_tree

CONFIGURED, BUILT = "configured", "built"
AFTER_STEPS = "after-steps"
"""This checkpoint has the files of the steps that follow the build. It is only for archives."""
SOURCES_INPUT = "the sources"
# These caches check for themselves whether they are current, so checkpoints ignore them.
_SELF_CHECKING_CACHES = (".harness-graph", ".harness-tests")
# Without these, ninja runs every step again.
_NINJAS_RECORDS = (".ninja_log", ".ninja_deps")


class BuildTreeCheckpoint(msgspec.Struct, frozen=True, kw_only=True):
    """The state of a cell's directory at the end of one step, and the inputs of that step."""

    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    key: str
    """This is a digest of the step's settings and of the sources."""
    inputs: dict[str, str] = {}
    """This has a digest of each part of the key, to name what changed. It decides nothing."""
    read: FileStates = {}
    """These are the outside files that the step depended on."""
    unknown: str = ""
    """This says why `read` may be incomplete. If it is set, the step is never skipped."""
    build: dict[str, FileStatus] = {}
    source_copy: dict[str, FileStatus | None] = msgspec.field(default={}, name="view")
    """These are the paths at which the source copy differed from the sources."""
    diagnostics: tuple[CompilerDiagnostic, ...] = ()
    products: str = ""
    """This is a digest of all that a build made, and of the libraries that its programs load."""


class CheckpointStore:
    """The store that takes, saves, checks and restores the checkpoints of one cell."""

    def __init__(self, home: Path, source_copy: SourceCopy | None) -> None:
        self._directory = home / CHECKPOINTS
        self._build = home / "build"
        self._source_copy = source_copy

    def load(self, step: str) -> BuildTreeCheckpoint | None:
        """Return the saved checkpoint of a step, or None if it is absent or damaged."""
        return load_record(self._directory / step, BuildTreeCheckpoint)

    def save(self, step: str, checkpoint: BuildTreeCheckpoint) -> None:
        save_record(self._directory / step, checkpoint)

    def drop(self, step: str) -> None:
        """Delete the saved checkpoint of a step."""
        (self._directory / step).unlink(missing_ok=True)

    def take(
        self, step: str, key: str, inputs: dict[str, str], read: FileStates | UnknownInputs
    ) -> BuildTreeCheckpoint:
        """Return a checkpoint of the directory as it is now. It is not saved yet."""
        skipped = _SELF_CHECKING_CACHES + (_NINJAS_RECORDS if step == CONFIGURED else ())
        build, source_copy = dict(list_tree(self._build, skipped)), self._source_copy
        if source_copy and source_copy.changed_during_run:
            read = UnknownInputs(f"{source_copy.changed_during_run[0]} changed during the step")
        elif not any(entry.is_precise for entry in build.values() if entry.is_file):
            read = UnknownInputs("the file system's times are too coarse to show a change")
        return BuildTreeCheckpoint(
            key=key,
            inputs=inputs,
            read={} if isinstance(read, UnknownInputs) else read,
            unknown=str(read) if isinstance(read, UnknownInputs) else "",
            build=build,
            source_copy=source_copy.changes() if source_copy else {},
        )

    def why_outdated(
        self, checkpoint: BuildTreeCheckpoint, key: str, inputs: Mapping[str, str]
    ) -> str | None:
        """Say why the step has to be done again, or return None if it does not."""
        if checkpoint.unknown:
            return f"not all its inputs are known: {checkpoint.unknown}"
        if checkpoint.key != key:
            return f"{self._changed_inputs(checkpoint.inputs, inputs)} changed"
        changed = first_changed_path(checkpoint.read) or next(iter(self.altered(checkpoint)), None)
        return f"{changed} changed" if changed else None

    def _changed_inputs(self, before: Mapping[str, str], now: Mapping[str, str]) -> str:
        """Name the first few parts of a key that differ. Older checkpoints do not list them."""
        names = sorted({name for name, _ in before.items() ^ now.items()}) if before else []
        source_copy = self._source_copy
        if SOURCES_INPUT in names and source_copy and (files := source_copy.edited_sources()):
            names.remove(SOURCES_INPUT)
            names[:0] = (f"the source file {name}" for name in files)
        return first_few(names) or "the sources, the settings, the environment or a compiler"

    def altered(self, checkpoint: BuildTreeCheckpoint) -> list[Path]:
        """Return the files that the step made and that are no longer as it left them."""
        made: dict[Path, FileStatus | None]
        made = {self._build / name: entry for name, entry in checkpoint.build.items()}
        if self._source_copy:
            made |= {self._source_copy.directory / n: e for n, e in checkpoint.source_copy.items()}
        return [path for path, entry in made.items() if entry_at(path) != entry]

    def restore(self, checkpoint: BuildTreeCheckpoint) -> None:
        """Remove all that was added since the checkpoint, and repair the source copy."""
        added = dict(list_tree(self._build, _SELF_CHECKING_CACHES)).keys() - checkpoint.build.keys()
        for name in added:
            if os.path.dirname(name) not in added:  # noqa: PTH120
                remove_tree(self._build / name)
        if self._source_copy:
            self._source_copy.update(keeping=checkpoint.source_copy.keys())
