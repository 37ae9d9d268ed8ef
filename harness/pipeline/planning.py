"""Turns a matrix into a plan, which gives each cell a toolchain or the reason why it has none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.cmake import scan_cmake_project, with_project_requirements
from harness.matrix import (
    CellRules,
    pairwise_cover,
    read_shard,
    select_by_globs,
    split_into_shards,
    written_facts,
)
from harness.model.matrix import Cell, Matrix
from harness.model.results import CellStatus, MatrixShard, PlannedCell
from harness.system.files import digest
from harness.toolchains import PlanningHost, cached_unpinned_notes, plan_cells


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The chosen cells of a matrix, each with its toolchain or the reason why it has none."""

    matrix: Matrix
    cells: tuple[PlannedCell, ...]
    offline: bool
    errors: tuple[str, ...]
    """These say why conda-forge could not be asked, if cells are unavailable for that reason."""
    omitted: tuple[PlannedCell, ...] = ()
    """`pairwise` left these cells out."""
    shard: MatrixShard | None = None


def plan(
    matrix: Matrix,
    *,
    select: Sequence[str] = (),
    pairwise: bool = False,
    shard: str | None = None,
    offline: bool = False,
) -> Plan:
    """Plan the cells whose id matches a glob in `select`, or all cells. Install nothing.

    `pairwise` keeps only enough of those cells to have every valid pair of values. `shard`, such as
    `"2/3"`, keeps one of that many even parts. Unless `offline` is set, conda-forge is asked about
    the toolchains that the host does not have.
    """
    globs = [select] if isinstance(select, str) else select
    return plan_on(PlanningHost(offline=offline), matrix, globs, pairwise=pairwise, shard=shard)


def plan_on(
    host: PlanningHost,
    matrix: Matrix,
    select: Sequence[str],
    *,
    pairwise: bool = False,
    shard: str | None = None,
) -> Plan:
    """Plan as `plan` does, on a host object that the caller can then reuse for the run."""
    chosen, part = select_by_globs(matrix.cells, select), None
    if shard is not None:
        # Every machine has to arrive at the same shards, so even `pairwise` ignores the host.
        part = plan_as_written(matrix, select, offline=host.offline, shard=shard, pairwise=pairwise)
        own = {cell.id for cell in part.cells}
        chosen = tuple(cell for cell in chosen if cell.id in own)
    host.obey_lock(matrix.path)
    matrix = with_project_requirements(matrix, scan_cmake_project(matrix.project.source), host)
    cells = plan_cells(matrix, chosen, host, cached_unpinned_notes(host))
    full = Plan(matrix=matrix, cells=cells, offline=host.offline, errors=tuple(host.errors))
    if part:
        return replace(full, shard=part.shard, omitted=part.omitted)
    return _pairwise(full, chosen) if pairwise else full


def plan_as_written(
    matrix: Matrix,
    select: Sequence[str],
    *,
    offline: bool,
    shard: str | None = None,
    pairwise: bool = False,
) -> Plan:
    """Plan from the matrix alone, without asking the host anything.

    Each cell that the matrix does not exclude is `ready`, with no toolchain.
    """
    chosen, rules = select_by_globs(matrix.cells, select), CellRules(matrix)

    def planned(cell: Cell) -> PlannedCell:
        by_rule = rules.exclusion(cell, facts := written_facts(cell))
        reason = by_rule or rules.exclusion_by_default(facts)
        return PlannedCell(
            id=cell.id,
            axes=dict(cell.axes),
            status=CellStatus.EXCLUDED if reason else CellStatus.READY,
            reason=reason,
            below_default_minimum=bool(reason and not by_rule),
        )

    full = Plan(matrix=matrix, cells=tuple(map(planned, chosen)), offline=offline, errors=())
    full = _pairwise(full, chosen) if pairwise else full
    return full if shard is None else _shard(full, *read_shard(shard))


def _shard(full: Plan, number: int, count: int) -> Plan:
    """Narrow a plan to one of `count` shards."""
    places = {cell.id: place for place, cell in enumerate(full.cells)}
    excluded = {cell.id for cell in full.cells if cell.status is CellStatus.EXCLUDED}
    cells = [cell for cell in full.matrix.cells if cell.id in places]
    shards = split_into_shards(cells, count, excluded)
    own = {cell.id: places[cell.id] for cell in shards[number - 1]}
    shard = MatrixShard(
        number=number,
        count=count,
        whole=digest([full.matrix.content, list(places)]),
        places=own,
        elsewhere=len(places.keys() - excluded - own.keys()),
    )
    return replace(full, cells=tuple(full.cells[place] for place in own.values()), shard=shard)


def _pairwise(full: Plan, cells: Sequence[Cell]) -> Plan:
    """Narrow a plan to enough cells to have every valid pair of values."""

    def having(status: CellStatus) -> list[Cell]:
        both = zip(cells, full.cells, strict=True)
        return [cell for cell, planned in both if planned.status is status]

    kept = pairwise_cover(having(CellStatus.READY), having(CellStatus.UNAVAILABLE))
    if not kept:
        return full  # Every cell is excluded, and the reasons are all that there is to show.
    kept |= {cell.id for cell in cells if cell.included}
    omitted = tuple(cell for cell in full.cells if cell.id not in kept)
    return replace(full, cells=tuple(c for c in full.cells if c.id in kept), omitted=omitted)
