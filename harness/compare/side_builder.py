"""Builds the sides of a comparison through the usual stages, and locks them again to run them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from harness.cache import eviction
from harness.cmake import hold_shared_files, lock_cell_dir
from harness.compare.side import BuiltSide
from harness.model import events
from harness.model.errors import RunStopped
from harness.model.matrix import Cell, Matrix
from harness.model.results import BROKEN, CellStatus
from harness.pipeline import (
    PRODUCT_STAGES,
    CellRun,
    ProjectWorkspace,
    RunContext,
    load_built_cell,
    run_cell,
)
from harness.results import RunDirectory
from harness.toolchains import PlanningHost, ToolchainInstaller
from harness.triage import clone_dir, matrix_at, read_project

_T = TypeVar("_T")


class UnusableSide(Exception):
    """A side that was built cannot be run. The message says why."""


class Checkout(NamedTuple):
    """The user's git checkout, and the matrix whose sources lie in it."""

    top: Path
    matrix: Matrix


class CommitWorkspace(NamedTuple):
    """The project as a commit has it."""

    workspace: ProjectWorkspace | None
    """This is None if the commit does not have the project."""
    missing_submodules: list[str]


class SideBuilder:
    """Builds cells of the working tree or of a commit, all in one work directory.

    Their paths then have one length, so that equal sources give objects of equal size.
    """

    def __init__(
        self, context: RunContext, workspace: ProjectWorkspace, host: PlanningHost, held: ExitStack
    ) -> None:
        self.context, self.workspace, self.host, self._held = context, workspace, host, held

    def workspace_at(self, checkout: Checkout, commit: str, purpose: str) -> CommitWorkspace:
        """Check a commit out in a private clone, and prepare to build it."""
        clone = clone_dir(self.workspace.work, purpose, checkout.top)
        eviction.use(clone, self._held, self.context.stop, changing=True)
        matrix, missing = matrix_at(checkout.matrix, checkout.top, commit, clone)
        if not (matrix.project.source / "CMakeLists.txt").is_file():
            return CommitWorkspace(None, missing)
        matrix, sources = read_project(matrix, self.host, [])
        workspace = replace(self.workspace, matrix=matrix, sources=sources)
        return CommitWorkspace(self._with_installer(workspace), missing)

    def build(
        self, cell: Cell, name: str, workspace: ProjectWorkspace, read: Callable[[BuiltSide], _T]
    ) -> _T | None:
        """Build a cell of the run. Return what `read` finds in it, or None if it did not build."""
        return self._build(CellRun(cell, self.context, workspace), name, read)

    def build_aside(
        self, cell: Cell, name: str, workspace: ProjectWorkspace, read: Callable[[BuiltSide], _T]
    ) -> _T | None:
        """Build a cell that the run does not have, and so leaves no event and no log."""

        def emit(event: events.Event) -> None:
            if events.cell_of(event) is None:
                self.context.emit(event)

        scratch = Path(self._held.enter_context(TemporaryDirectory()))
        logs = RunDirectory(scratch, self.context.directory.redactor)
        context = replace(self.context, emit=emit, directory=logs)
        return self._build(
            CellRun(cell, context, self._with_installer(workspace, emit)), name, read
        )

    def _with_installer(
        self, workspace: ProjectWorkspace, emit: events.Emit | None = None
    ) -> ProjectWorkspace:
        emit = emit or self.context.emit
        installs = ToolchainInstaller(workspace.matrix, self.host, emit, self.context.stop)
        self._held.callback(installs.close)
        return replace(workspace, installs=installs)

    def _build(self, run: CellRun, name: str, read: Callable[[BuiltSide], _T]) -> _T | None:
        found: list[_T] = []

        def read_products(run: CellRun) -> None:
            # The stages start again if a file that the cell shares has changed.
            found.clear()
            if run.built and not run.built.error:
                found.append(read(BuiltSide(name=name, run=run)))

        # The cells of a work directory can share the files of one version of the sources only.
        run.may_share_files = run.workspace.sources is self.workspace.sources
        run_cell(run, (*PRODUCT_STAGES, read_products))
        if run.context.stop.is_set():
            raise RunStopped
        is_sound = run.outcome.status not in (*BROKEN, CellStatus.INTERRUPTED)
        return found[0] if found and is_sound else None


@contextmanager
def locked_again(*sides: BuiltSide) -> Iterator[None]:
    """Lock the directories of sides that are built. Raise UnusableSide if one has changed since."""
    with ExitStack() as held:
        # Every command takes them in this order, so that no two wait for each other.
        for side in sorted(sides, key=lambda each: each.built.tree.home):
            home, stop = side.built.tree.home, side.run.context.stop
            lock_cell_dir(home, held, stop)
            hold_shared_files(home, side.built.top, held, stop)
            if not (now := load_built_cell(home)) or now.build_id != side.built.build_id:
                raise UnusableSide(f"another run has rebuilt {side.name}. Compare again.")
        programs = [{*side.built.project.executables()} for side in sides]
        if shared := set.intersection(*programs):
            raise UnusableSide(
                f"both sides build {min(shared)}, so only one of the two programs is left. Have "
                "the project build into its build tree."
            )
        yield
