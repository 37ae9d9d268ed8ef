"""What a run was asked for, and what its cells share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from harness.engine.installs import Installs
from harness.model.events import Emit
from harness.model.matrix import Matrix
from harness.model.results import Device
from harness.record.folder import RunFolder
from harness.system.slots import Slots
from harness.system.turns import Turns
from harness.testing.ledger import Allowance
from harness.testing.pace import Load
from harness.testing.selection import Named, Selection
from harness.testing.stage import Policy
from harness.toolchains.host import Host


@dataclass(frozen=True, kw_only=True)
class Options:
    report: Path | None = None
    work: Path | None = None
    jobs: int | None = None
    policy: Policy = field(default_factory=Policy)
    selection: Selection = field(default_factory=Selection)
    named: Mapping[str, Named] | None = None
    """The only cases to run, by cell. A cell that is not here runs all of its own."""
    strict: bool = False
    build_only: bool = False
    list_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Context:
    matrix: Matrix
    options: Options
    work: Path
    folder: RunFolder
    host: Host
    """An offline one, which sees only what is there."""
    installs: Installs
    slots: Slots
    devices: Sequence[Device]
    turns: Turns
    load: Load
    allowance: Allowance
    emit: Emit
    on_red: Callable[[], None]
    """To call at each failure that is final."""
    stop: Event
