"""Runs a matrix for pytest: one run builds and lists the cases, and another runs those selected.

The first xdist worker that needs a run makes it, on all cores. The others read its directory.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from threading import Event

import pytest

from harness.matrix import load_matrix, select_by_globs
from harness.model.errors import HarnessError
from harness.model.matrix import Matrix
from harness.model.results import Run
from harness.pipeline import ReportOptions, RunOptions, execute_plan, plan_on
from harness.results import read_run
from harness.system import locks
from harness.testing import CasesByBinary, TestRunPolicy
from harness.toolchains import PlanningHost

_OPERATORS = ("and", "or", "not", "(", ")")
_MOST_UNKNOWNS = 10


class XdistSharedRuns:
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
        if not (ids := _cells_to_build([cell.id for cell in cells], self._file)):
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
        policy = TestRunPolicy(**given, fail_fast=option.maxfail == 1, split=option.harness_split)
        reporting, work = ReportOptions(directory=option.harness_report), option.harness_work
        return RunOptions(reporting=reporting, work=work, jobs=option.harness_jobs, policy=policy)

    def _execute(self, cells: Collection[str], options: RunOptions) -> Run:
        chosen = tuple(cell for cell in self._matrix.cells if cell.id in cells)
        host = PlanningHost(offline=self._option.harness_offline)
        plan = plan_on(host, replace(self._matrix, cells=chosen), ())
        return execute_plan(plan, options, host=host)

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


def _cells_to_build(ids: Sequence[str], file: pytest.File) -> list[str]:
    """Return the ids of the cells that pytest's node ids, `--lf` and `-k` may select.

    Collecting a cell builds it, so the others are left out beforehand.
    """
    config = file.config
    parts = [word.split("::") for word in config.args]
    start = config.invocation_params.dir
    own = [part for part in parts if (start / part[0]).resolve() == file.path.resolve()]
    chosen = [id for id in ids if any(part[1:2] in ([], [id]) for part in own)]
    if getattr(config.option, "lf", False):
        failed = config.cache.get("cache/lastfailed", {})
        red = {node.split("::")[1] for node in failed if node.startswith(f"{file.nodeid}::")}
        chosen = [id for id in chosen if id in red] or chosen
    return [id for id in chosen if _may_match(config.option.keyword, id, ids)]


def _may_match(expression: str, id: str, ids: Sequence[str]) -> bool:
    """Return whether a `-k` expression could match some case of the cell.

    A word that begins a part of any cell's id is taken to refer to cells, and not to cases.
    """
    tokens = re.findall(r"[()]|[^\s()]+", expression)
    words = set(tokens).difference(_OPERATORS)
    of_cells = {w for w in words if any(re.search(rf"(^|-){re.escape(w)}", i, re.I) for i in ids)}
    known = {word: word.lower() in id for word in words if word in of_cells or word.lower() in id}
    unknown = sorted(words - known.keys())
    if not known or len(unknown) > _MOST_UNKNOWNS:
        return True
    for guess in product((True, False), repeat=len(unknown)):
        values = known | dict(zip(unknown, guess, strict=True))
        try:
            # Nothing but True, False and the operators is left to evaluate.
            if eval(" ".join(str(values.get(token, token)) for token in tokens)) is not False:
                return True
        except (SyntaxError, TypeError):
            return True  # pytest will report what is wrong with the expression.
    return False
