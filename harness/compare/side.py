"""Defines one side of a comparison."""

from dataclasses import dataclass

from harness.pipeline import BuiltCell, CellRun


@dataclass(frozen=True, kw_only=True)
class BuiltSide:
    """A cell that was built without an error. Its directory is locked while it is read or run."""

    name: str
    """Messages call the side this, such as `gcc12-cxx20-cpu at 1a2b3c4d5e`."""
    run: CellRun

    @property
    def built(self) -> BuiltCell:
        assert self.run.built
        return self.run.built
