"""What a run was asked for, and what its cells share."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from threading import Event
from typing import Any

from harness.cmake.build import Workshop
from harness.cmake.compiling import scans_folder
from harness.cmake.sources import Sources
from harness.engine import secret_sources
from harness.engine.installs import Installs
from harness.engine.recording import Reporting
from harness.model.events import Emit
from harness.model.matrix import Matrix
from harness.record.folder import RunFolder
from harness.system import usage
from harness.system.crowding import Crowd
from harness.system.files import cache_folder, folder_name
from harness.system.limits import Limits
from harness.system.slots import Slots
from harness.system.turns import Turns
from harness.testing.selection import Named, Selection
from harness.testing.stage import Policy, SharedTestState
from harness.toolchains.host import Host
from harness.toolchains.identity import Identities


@dataclass(frozen=True, kw_only=True)
class Options:
    reporting: Reporting = field(default_factory=Reporting)
    work: Path | None = None
    jobs: int | None = None
    policy: Policy = field(default_factory=Policy)
    selection: Selection = field(default_factory=Selection)
    named: Mapping[str, Named] | None = None
    """The only cases to run, by cell. A cell that is not here runs all of its own."""
    strict: bool = False
    build_only: bool = False
    list_only: bool = False
    configure_only: bool = False
    resume: bool = False

    @property
    def narrowed(self) -> bool:
        return self.selection.is_narrow or self.named is not None

    @property
    def flags(self) -> list[str]:
        """Those that a command needs to reproduce a failure."""
        flags = ["--work", str(self.work)] if self.work else []
        for name in ("timeout", "repeat"):
            if (value := getattr(self.policy, name)) != getattr(Policy(), name):
                flags += [f"--{name}", f"{value:.15g}"]
        return flags + ["--split"] * self.policy.split


def options_from(
    *,
    reporting: Reporting,
    work: str | PathLike[str] | None = None,
    jobs: int | None,
    filter: Sequence[str],
    label: Sequence[str],
    exclude_label: Sequence[str],
    strict: bool,
    build_only: bool = False,
    resume: bool = False,
    **policy: Any,
) -> Options:
    """From the flags of `harness run`."""

    def several(globs: Sequence[str]) -> Sequence[str]:
        return [globs] if isinstance(globs, str) else globs

    return Options(
        reporting=reporting,
        work=None if work is None else Path(work),
        jobs=jobs,
        policy=Policy(**policy),
        selection=Selection(
            globs=several(filter), labels=several(label), without_labels=several(exclude_label)
        ),
        strict=strict,
        build_only=build_only,
        resume=resume,
    )


@dataclass(frozen=True, kw_only=True)
class Bench:
    """What it takes to test cells that are built."""

    options: Options
    source: Path
    """The user's source folder, by which the project's timings and locks are known."""
    folder: RunFolder
    host: Host
    """An offline one, which sees only what is there."""
    slots: Slots
    turns: Turns
    tests: SharedTestState
    emit: Emit
    stop: Event
    failed_fast: Event

    def on_red(self) -> None:
        """To call at each failure that is final."""
        if self.options.policy.fail_fast:
            self.failed_fast.set()
            self.stop.set()


@dataclass(frozen=True, kw_only=True)
class Context(Bench):
    """What it takes to build them too."""

    id: str
    """Unique to this command."""
    matrix: Matrix
    offline: bool
    sources: Sources
    work: Path
    installs: Installs
    workshop: Workshop
    targets: dict[str, set[str]]
    """Of each cell that has passed its audit."""
    unfinished: set[str]
    """The cells among which a build that cannot draw on the slots takes its share."""
    identities: Identities
    built: dict[Path, str]
    """The id of the configure's checkpoint, for each cell's folder that this command has built."""


def open_bench(
    options: Options,
    source: Path,
    host: Host,
    folder: RunFolder,
    emit: Emit,
    stop: Event,
    held: ExitStack,
) -> Bench:
    """The options have their jobs by now."""
    assert options.jobs
    slots = held.enter_context(closing(Slots(options.jobs, stop)))
    locks = cache_folder() / "locks" / folder_name(source.name, source)
    return Bench(
        options=options,
        source=source,
        folder=folder,
        host=host.as_offline(),
        slots=slots,
        turns=held.enter_context(closing(Turns(slots, locks, stop))),
        tests=SharedTestState(),
        emit=emit,
        stop=stop,
        failed_fast=Event(),
    )


def open_context(
    bench: Bench, matrix: Matrix, sources: Sources, host: Host, held: ExitStack
) -> Context:
    """`host` may install. The options have their work folder by now."""
    assert bench.options.work
    slots, stop = bench.slots, bench.stop
    unfinished: set[str] = set()
    bench.folder.mask.learn(secret_sources.of_project(sources.survey))
    usage.use(scans_folder(sources.project.source), held, stop, changing=True)
    return Context(
        **vars(bench),
        id=uuid.uuid4().hex,
        matrix=matrix,
        offline=host.offline,
        sources=sources,
        work=bench.options.work,
        installs=held.enter_context(closing(Installs(matrix, host, bench.emit, stop))),
        workshop=Workshop(
            slots=slots,
            crowd=held.enter_context(closing(Crowd(slots, Limits().memory, stop))),
            share=lambda: max(1, slots.jobs // max(1, len(unfinished))),
            stop=stop,
        ),
        targets={},
        unfinished=unfinished,
        identities=Identities(),
        built={},
    )
