"""Collects a matrix as `matrix.toml::cell::binary::case` and `matrix.toml::cell::build`."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import pytest

from harness.integrations.pytest.runs import XdistSharedRuns
from harness.model import results as model
from harness.model.errors import HarnessError
from harness.model.results import CaseResult, CellResult, CellStatus, NotRunCause, Run, Verdict
from harness.report import one_line, printable
from harness.testing import CasesByBinary

_LOG_LINES = 40
_ResultsByBinary = dict[str, dict[str | None, CaseResult]]


class PytestMatrixCollector(pytest.File):
    """The pytest collector of one matrix file."""

    runs: XdistSharedRuns

    def collect(self) -> Iterator[pytest.Collector]:
        try:
            run = self.runs.listing()
        except HarnessError as error:
            raise self.CollectError(one_line(str(error))) from None
        if run:
            for cell in run.cells:
                members = _cell_members(self, cell, run)
                yield _CellOrBinaryCollector.from_parent(self, name=cell.id, members=members)

    @cached_property
    def selected(self) -> dict[str, dict[str, list["PytestCaseItem"]]]:
        """Return the items that pytest has selected, by cell and binary."""
        found: dict[str, dict[str, list[PytestCaseItem]]] = defaultdict(lambda: defaultdict(list))
        for item in self.session.items:
            if isinstance(item, PytestCaseItem) and item.path == self.path:
                found[item.cell][item.binary].append(item)
        return found

    @cached_property
    def results(self) -> dict[str, tuple[CellResult, _ResultsByBinary]]:
        """Run the selected cases. Return each cell with its results by binary and case."""
        found = {}
        for cell in self.runs.results(self._named).cells:
            binaries: _ResultsByBinary = defaultdict(dict)
            for result in cell.tests:
                binaries[result.binary][result.case] = result
            found[cell.id] = cell, binaries
        return found

    def _named(self) -> dict[str, CasesByBinary]:
        # A binary that is requested whole also runs any cases that its fixture adds later.
        return {
            cell: {
                binary: {None} if len(items) == items[0].siblings else {item.case for item in items}
                for binary, items in binaries.items()
            }
            for cell, binaries in self.selected.items()
        }


NodeFactory = Callable[[pytest.Collector], Iterator[pytest.Item | pytest.Collector]]


class _CellOrBinaryCollector(pytest.Collector):
    """The pytest collector of a cell or a binary."""

    def __init__(self, *, members: NodeFactory, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._members = members

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        return self._members(self)


def _cell_members(file: PytestMatrixCollector, cell: CellResult, run: Run) -> NodeFactory:
    """Return a function that makes a cell's nodes: its build, and its binaries with their cases."""
    binaries: dict[str, list[str | None]] = defaultdict(list)
    for result in cell.tests:
        binaries[result.binary].append(result.case)

    def cases_of(binary: str) -> NodeFactory:
        names = binaries[binary]
        place = {"file": file, "cell": cell.id, "binary": binary, "siblings": len(names)}
        return lambda parent: (
            PytestCaseItem.from_parent(parent, name=one_line(case or binary), case=case, **place)
            for case in names
        )

    def members(parent: pytest.Collector) -> Iterator[pytest.Item | pytest.Collector]:
        yield PytestBuildItem.from_parent(parent, name="build", cell=cell, run=run)
        for binary, names in binaries.items():
            if names == [None] and binary != "build":
                yield from cases_of(binary)(parent)
            else:
                name = one_line(binary)
                yield _CellOrBinaryCollector.from_parent(
                    parent, name=name, members=cases_of(binary)
                )

    return members


class _PytestMatrixItem(pytest.Item):
    """A pytest item that is reported under its cell, binary and case."""

    def reportinfo(self) -> tuple[Path, int, str]:
        names = (node.name for node in self.listchain()[-3:] if node.path == self.path)
        return self.path, 0, " ".join(names)


def _fail(*parts: str | None) -> NoReturn:
    # The bar keeps a line such as `::error::` from being a command to a CI service.
    lines = printable("\n".join(filter(None, parts))).split("\n")
    pytest.fail("\n| ".join(lines), pytrace=False)


class PytestBuildItem(_PytestMatrixItem):
    """The pytest item that reports whether a cell was built."""

    def __init__(self, *, cell: CellResult, run: Run, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._cell = cell
        self._log = Path(run.folder, cell.log) if cell.log else None
        install_failed = cell.status is CellStatus.UNAVAILABLE and bool(run.errors)
        self.is_red = cell.status in {*model.RED, CellStatus.INTERRUPTED} or install_failed

    def runtest(self) -> None:
        if self.is_red:
            log = self._log.read_text("utf-8").splitlines()[-_LOG_LINES:] if self._log else []
            _fail(f"{self._cell.status}: {self._cell.reason}", *log)
        if self._cell.status in model.LEFT_OUT:
            pytest.skip(one_line(f"{self._cell.status}: {self._cell.reason}"))


class PytestCaseItem(_PytestMatrixItem):
    """The pytest item that reports the result of one case."""

    def __init__(
        self,
        file: PytestMatrixCollector,
        cell: str,
        binary: str,
        case: str | None,
        siblings: int,
        **kw: Any,
    ) -> None:
        super().__init__(**kw)
        self.cell, self.binary, self.case, self.siblings = cell, binary, case, siblings
        self.seconds = 0.0
        self._file = file

    def runtest(self) -> None:
        try:
            cell, binaries = self._file.results[self.cell]
        except HarnessError as error:
            _fail(f"error: {error}")
        results = binaries.get(self.binary, {})
        result = results.get(self.case)
        self.seconds = result.seconds if result else 0.0
        if red := next(iter(self._failures(result, binaries)), None):
            _fail(f"{red.verdict}: {red.case or red.binary}", red.message, red.output)
        if not result and not results:
            why = cell.reason if cell.status in model.BROKEN else None
            _fail(f"the case has no result, and its cell is {cell.status}", why)
        if result:
            self._conclude(result, cell)

    def _failures(self, own: CaseResult | None, binaries: _ResultsByBinary) -> list[CaseResult]:
        """Return the red results that this item reports.

        Besides its own, the last item of a binary or a cell reports those that have no item.
        """
        found = [own] if own else []
        selected = self._file.selected[self.cell]
        if self is selected[self.binary][-1]:
            with_item = {item.case for item in selected[self.binary]}
            results = binaries.get(self.binary, {})
            found += [result for case, result in results.items() if case not in with_item]
            if self.binary == next(reversed(selected)):
                found += [r for name in binaries.keys() - selected for r in binaries[name].values()]
        return [result for result in found if result.is_red]

    def _conclude(self, result: CaseResult, cell: CellResult) -> None:
        """Give pytest the outcome of a result that is not red."""
        message = one_line(result.message.partition("\n")[0])
        if result.cause is NotRunCause.INTERRUPTED and self.config.option.maxfail != 1:
            _fail(f"not run: {cell.reason}")
        if result.verdict is Verdict.EXPECTED_FAILURE:
            pytest.xfail(message)
        if result.verdict in model.NOT_EXERCISED:
            pytest.skip(f"{result.verdict}: {message}" if message else result.verdict)
        if result.verdict is Verdict.FLAKY:
            warnings.warn(pytest.PytestWarning(f"flaky: {message}"), stacklevel=1)
