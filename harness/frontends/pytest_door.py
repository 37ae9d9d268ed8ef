"""Runs a matrix for pytest: one run builds and lists the cases, and another runs those selected.

The first xdist worker that needs a run makes it, on all cores. The others read its directory.
"""

import shutil
import tempfile
from collections.abc import Callable, Collection, Generator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Any

import pytest

from harness.engine.options import Options, Reporting
from harness.engine.planning import plan_on
from harness.engine.running import execute
from harness.frontends import pytest_nodes
from harness.frontends.pytest_choice import cells_to_build
from harness.matrix.load import load_matrix
from harness.matrix.selection import by_globs
from harness.model.errors import HarnessError
from harness.model.matrix import Matrix
from harness.model.results import Run
from harness.record.journal import read_run
from harness.system import locks
from harness.system.files import digest
from harness.testing.selection import Named
from harness.testing.stage import Policy
from harness.toolchains.host import Host

_SHARED = "harness_folder"


class Door:
    """The pytest plugin that collects the matrix files named on the command line."""

    def __init__(self, config: pytest.Config, matrices: Collection[Path]) -> None:
        self._matrices = matrices
        inherited = getattr(config, "workerinput", {}).get(_SHARED)
        self._folder = Path(inherited or tempfile.mkdtemp(prefix="harness-"))
        if not inherited:
            config.add_cleanup(lambda: shutil.rmtree(self._folder, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell an xdist worker which directory holds the shared runs."""
        node.workerinput[_SHARED] = str(self._folder)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if file_path.resolve() not in self._matrices:
            return None
        file = pytest_nodes.MatrixFile.from_parent(parent, path=file_path)
        file.runs = _SharedRuns(file, self._folder / digest(file_path))
        return file

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Keep every failed build selected, because its cell has no case that -k could match."""
        broken = [item for item in items if isinstance(item, pytest_nodes.Build) and item.is_red]
        yield
        kept = set(items)
        items[:0] = [item for item in broken if item not in kept]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Report the case's own duration, rather than the time taken to look up its result."""
        report = yield
        if isinstance(item, pytest_nodes.Case) and report.when == "call":
            report.duration = item.seconds
        return report


class _SharedRuns:
    """The two runs of one matrix file, each made once for all xdist workers."""

    def __init__(self, file: pytest.File, folder: Path) -> None:
        self._file = file
        self._option = file.config.option
        self._folder = folder

    @cached_property
    def _matrix(self) -> Matrix:
        return load_matrix(self._file.path)

    def listing(self) -> Run | None:
        """Build the selected cells and list their cases. Return None if no cell is selected."""
        cells = by_globs(self._matrix.cells, self._option.harness_cell or ())
        if not (ids := cells_to_build([cell.id for cell in cells], self._file)):
            return None
        reporting = Reporting(folder=self._folder / "listing")
        options = replace(self._options(), reporting=reporting, list_only=True)
        return self._once("listed", lambda: self._execute(ids, options))

    def results(self, named: Callable[[], dict[str, Named]]) -> Run:
        """Run the cases that `named` returns for each cell."""

        def run() -> Run:
            cases = named()
            return self._execute(list(cases), replace(self._options(), named=cases))

        return self._once("tested", run)

    def _options(self) -> Options:
        option = self._option
        given = {"timeout": option.harness_timeout, "retries": option.harness_retries}
        given = {name: value for name, value in given.items() if value is not None}
        return Options(
            reporting=Reporting(folder=option.harness_report),
            work=option.harness_work,
            jobs=option.harness_jobs,
            policy=Policy(**given, fail_fast=option.maxfail == 1, split=option.harness_split),
        )

    def _execute(self, cells: Collection[str], options: Options) -> Run:
        chosen = tuple(cell for cell in self._matrix.cells if cell.id in cells)
        host = Host(offline=self._option.harness_offline)
        return execute(plan_on(host, replace(self._matrix, cells=chosen), ()), options, host=host)

    def _once(self, name: str, make: Callable[[], Run]) -> Run:
        """Make a run, or read the run or the error that another worker left under this name."""
        pointer, error = self._folder / name, self._folder / f"{name}.error"
        with locks.hold(self._folder / "lock", Event()):
            if error.exists():
                raise HarnessError(error.read_text("utf-8"))
            if pointer.exists():
                run = read_run(Path(pointer.read_text("utf-8")))
            else:
                try:
                    run = make()
                except HarnessError as caught:
                    error.write_text(str(caught), "utf-8")
                    raise
                pointer.write_text(str(Path(run.folder).absolute()), "utf-8")
        if run.signalled:
            raise KeyboardInterrupt
        return run
