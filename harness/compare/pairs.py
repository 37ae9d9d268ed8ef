"""Decides which cells are compared with which."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.cmake import checkout_top
from harness.compare.options import CompareOptions
from harness.matrix import select_by_globs
from harness.model.comparison import BASE_SUFFIX, ComparedPair
from harness.model.errors import UsageError
from harness.model.matrix import Matrix
from harness.model.results import CellStatus, PlannedCell, first_few
from harness.pipeline import Plan
from harness.system import git
from harness.triage import commit_of


def select_two_cells(matrix: Matrix, globs: Sequence[str]) -> tuple[str, str]:
    """Return the ids of the cells that the two values of `--cells` name."""
    old, new = (_only_cell(matrix, glob) for glob in globs)
    if old == new:
        raise UsageError(f"--cells names {old} twice. Give two cells, or use --base REV.")
    return old, new


def _only_cell(matrix: Matrix, glob: str) -> str:
    try:
        ids = [cell.id for cell in select_by_globs(matrix.cells, [glob])]
    except UsageError as error:
        raise UsageError(str(error).replace("-k", "--cells", 1)) from None
    if ids[1:]:
        raise UsageError(f"--cells '{glob}' matches {first_few(ids)}. Name one of them.")
    return ids[0]


def resolve_base(revision: str, source: Path) -> tuple[Path, str]:
    """Return the top of the checkout that holds the sources, and the commit that `--base` names."""
    if not (git.describe(source).commit and (checkout := checkout_top(source))):
        raise UsageError(
            f"--base: {source} is not in a git checkout with a commit. Commit it, or use --cells."
        )
    if not (commit := commit_of(checkout, revision)):
        raise UsageError(
            f"--base: {checkout} has no commit '{revision}'. Correct it, or fetch it. "
            "A CI job may need a deeper clone."
        )
    return checkout, commit


def planned_pairs(plan: Plan, options: CompareOptions, base: str | None) -> list[ComparedPair]:
    """Return the pairs to compare, with nothing known of them yet."""
    wanted = (cell.id for cell in plan.cells if cell.status is not CellStatus.EXCLUDED)
    ids = [options.cells] if options.cells else [(id, id) for id in wanted]
    return [ComparedPair(old=a, new=b, base=base, threshold=options.threshold) for a, b in ids]


def with_base_cells(plan: Plan) -> Plan:
    """Return the plan with a second cell before each ready one, to be built at the base commit."""
    ready = {cell.id for cell in plan.cells if cell.status is CellStatus.READY}
    twins = (replace(c, id=c.id + BASE_SUFFIX) for c in plan.matrix.cells if c.id in ready)
    planned: list[PlannedCell] = []
    for cell in plan.cells:
        twin = structs.replace(cell, id=cell.id + BASE_SUFFIX, command=())
        planned += [twin, cell] if cell.id in ready else [cell]
    matrix = replace(plan.matrix, cells=(*plan.matrix.cells, *twins))
    return replace(plan, matrix=matrix, cells=tuple(planned))
