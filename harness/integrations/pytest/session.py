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

from harness.integrations.pytest import nodes
from harness.integrations.pytest.selection import cells_to_build
from harness.matrix import load_matrix, select_by_globs
from harness.model.errors import HarnessError
from harness.model.matrix import Matrix
from harness.model.results import Run
from harness.pipeline import ReportOptions, RunOptions, execute_plan, plan_on
from harness.results import read_run
from harness.system import locks
from harness.system.files import digest
from harness.testing import CasesByBinary, TestRunPolicy
from harness.toolchains import PlanningHost

_SHARED = "harness_dir"


class PytestMatrixPlugin:
    """The pytest plugin that collects the matrix files named on the command line."""

    def __init__(self, config: pytest.Config, matrices: Collection[Path]) -> None:
        self._matrices = matrices
        inherited = getattr(config, "workerinput", {}).get(_SHARED)
        self._directory = Path(inherited or tempfile.mkdtemp(prefix="harness-"))
        if not inherited:
            config.add_cleanup(lambda: shutil.rmtree(self._directory, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell an xdist worker which directory holds the shared runs."""
        node.workerinput[_SHARED] = str(self._directory)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if file_path.resolve() not in self._matrices:
            return None
        file = nodes.MatrixFile.from_parent(parent, path=file_path)
        file.runs = _SharedRuns(file, self._directory / digest(file_path))
        return file

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Keep every failed build selected, because its cell has no case that -k could match."""
        broken = [item for item in items if isinstance(item, nodes.BuildItem) and item.is_red]
        yield
        kept = set(items)
        items[:0] = [item for item in broken if item not in kept]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Report the case's own duration, rather than the time taken to look up its result."""
        report = yield
        if isinstance(item, nodes.CaseItem) and report.when == "call":
            report.duration = item.seconds
        return report


class _SharedRuns:
    """The two runs of one matrix file, each made once for all xdist workers."""

    def __init__(self, file: pytest.File, directory: Path) -> None:
        self._file = file
        self._option = file.config.option
        self._directory = directory

    @cached_property
    def _matrix(self) -> Matrix:
        return load_matrix(self._file.path)

    def listing(self) -> Run | None:
        """Build the selected cells and list their cases. Return None if no cell is selected."""
        cells = select_by_globs(self._matrix.cells, self._option.harness_cell or ())
        if not (ids := cells_to_build([cell.id for cell in cells], self._file)):
            return None
        reporting = ReportOptions(directory=self._directory / "listing")
        options = replace(self._options(), reporting=reporting, list_only=True)
        return self._once("listed", lambda: self._execute(ids, options))

    def results(self, named: Callable[[], dict[str, CasesByBinary]]) -> Run:
        """Run the cases that `named` returns for each cell."""

        def run() -> Run:
            cases = named()
            return self._execute(list(cases), replace(self._options(), named=cases))

        return self._once("tested", run)

    def _options(self) -> RunOptions:
        option = self._option
        given = {"timeout": option.harness_timeout, "retries": option.harness_retries}
        given = {name: value for name, value in given.items() if value is not None}
        return RunOptions(
            reporting=ReportOptions(directory=option.harness_report),
            work=option.harness_work,
            jobs=option.harness_jobs,
            policy=TestRunPolicy(
                **given, fail_fast=option.maxfail == 1, split=option.harness_split
            ),
        )

    def _execute(self, cells: Collection[str], options: RunOptions) -> Run:
        chosen = tuple(cell for cell in self._matrix.cells if cell.id in cells)
        host = PlanningHost(offline=self._option.harness_offline)
        return execute_plan(
            plan_on(host, replace(self._matrix, cells=chosen), ()), options, host=host
        )

    def _once(self, name: str, make: Callable[[], Run]) -> Run:
        """Make a run, or read the run or the error that another worker left under this name."""
        pointer, error = self._directory / name, self._directory / f"{name}.error"
        with locks.hold(self._directory / "lock", Event()):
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
