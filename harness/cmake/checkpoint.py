"""What a cell's folder held after configuring and after building, and what that was made from.

A later run goes back to a checkpoint only if it can show that the step's inputs are the same.
"""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

import msgspec

from harness.cmake.outside import States, Unknown, first_change
from harness.cmake.snapshot import Entry
from harness.cmake.tree import CHECKPOINTS, load_record, save_record
from harness.cmake.view import View, entry_at, listing
from harness.model.results import Diagnostic, first_few
from harness.system.files import remove_tree

CONFIGURED, BUILT = "configured", "built"
SOURCES_INPUT = "the sources"
# The harness's notes on the tree, which check for themselves whether they still hold.
_NOTES = (".harness-graph", ".harness-tests")
# Without these, ninja runs every step again.
_NINJAS_RECORDS = (".ninja_log", ".ninja_deps")


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    """A cell's folder at the end of one step."""

    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    key: str
    """A digest of the step's settings and of the sources."""
    inputs: dict[str, str] = {}
    """A digest of each part of the key, by its name in messages. It decides nothing."""
    read: States = {}
    """The outside files that the step depended on."""
    unknown: str = ""
    """Why `read` may lack some. If this is set, the step is never skipped."""
    build: dict[str, Entry] = {}
    view: dict[str, Entry | None] = {}
    """Where the view differed from the sources."""
    diagnostics: tuple[Diagnostic, ...] = ()
    products: str = ""
    """A digest of the contents of all that a build made, and of the libraries that it loads."""


class Checkpoints:
    """The checkpoints of one cell's folder."""

    def __init__(self, home: Path, view: View | None) -> None:
        self._folder = home / CHECKPOINTS
        self._build = home / "build"
        self._view = view

    def load(self, step: str) -> Checkpoint | None:
        return load_record(self._folder / step, Checkpoint)

    def save(self, step: str, checkpoint: Checkpoint) -> None:
        save_record(self._folder / step, checkpoint)

    def drop(self, step: str) -> None:
        (self._folder / step).unlink(missing_ok=True)

    def take(
        self, step: str, key: str, inputs: dict[str, str], read: States | Unknown
    ) -> Checkpoint:
        """Return a checkpoint of the folder as it is now. It is not saved yet."""
        skipped = _NOTES if step == BUILT else (*_NOTES, *_NINJAS_RECORDS)
        build, view = dict(listing(self._build, skipped)), self._view
        if view and view.overtaken:
            read = Unknown(f"{view.overtaken[0]} changed while it ran")
        elif not any(entry.is_precise for entry in build.values() if entry.is_file):
            read = Unknown("the file system's times are too coarse to show a change")
        return Checkpoint(
            key=key,
            inputs=inputs,
            read={} if isinstance(read, Unknown) else read,
            unknown=str(read) if isinstance(read, Unknown) else "",
            build=build,
            view=view.changes() if view else {},
        )

    def why_outdated(
        self, checkpoint: Checkpoint, key: str, inputs: Mapping[str, str]
    ) -> str | None:
        """Say why the step has to be done again, or return None if it does not."""
        if checkpoint.unknown:
            return f"what it reads is not all known: {checkpoint.unknown}"
        if checkpoint.key != key:
            return f"{self._changed_inputs(checkpoint.inputs, inputs)} changed"
        changed = first_change(checkpoint.read) or next(iter(self.altered(checkpoint)), None)
        return f"{changed} changed" if changed else None

    def _changed_inputs(self, before: Mapping[str, str], now: Mapping[str, str]) -> str:
        """Name the first few parts of a key that differ. Older checkpoints do not list them."""
        names = sorted({name for name, _ in before.items() ^ now.items()}) if before else []
        if SOURCES_INPUT in names and self._view and (files := self._view.edited_sources()):
            names.remove(SOURCES_INPUT)
            names[:0] = (f"the source file {name}" for name in files)
        return first_few(names) or "the sources, the settings, the environment or a compiler"

    def altered(self, checkpoint: Checkpoint) -> list[Path]:
        """Return the files that the step made and that are no longer as it left them."""
        made = {self._build / name: entry for name, entry in checkpoint.build.items()}
        theirs = (
            {self._view.folder / n: e for n, e in checkpoint.view.items()} if self._view else {}
        )
        return [path for path, entry in {**made, **theirs}.items() if entry_at(path) != entry]

    def restore(self, checkpoint: Checkpoint) -> None:
        """Remove all that was added since the checkpoint, and mend the copies of the sources."""
        added = dict(listing(self._build, _NOTES)).keys() - checkpoint.build.keys()
        for name in added:
            if os.path.dirname(name) not in added:  # noqa: PTH120
                remove_tree(self._build / name)
        if self._view:
            self._view.update(keeping=checkpoint.view.keys())
