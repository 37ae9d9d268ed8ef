"""From a matrix to a plan: every cell with its toolchain, or the reason that it has none."""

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
    matrix: Matrix
    cells: tuple[PlannedCell, ...]
    offline: bool
    errors: tuple[str, ...]
    """Why conda-forge could not be asked, if cells are unavailable for that reason."""
    omitted: tuple[PlannedCell, ...] = ()
    """The cells that `pairwise` left out."""
    shard: MatrixShard | None = None


def plan(
    matrix: Matrix,
    *,
    select: Sequence[str] = (),
    pairwise: bool = False,
    shard: str | None = None,
    offline: bool = False,
) -> Plan:
    """Plans the cells whose id matches a glob in `select`, or all. It installs nothing.

    `pairwise` keeps only enough of those to have every valid pair of values, and `shard`,
    as `"2/3"`, one of that many even parts. Unless `offline`, it asks conda-forge about the
    toolchains that the host lacks.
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
    chosen = select_by_globs(matrix.cells, select)
    part = None
    if shard is not None:
        # Every machine has to arrive at the same parts, so even `pairwise` goes by the text.
        part = plan_as_written(matrix, select, offline=host.offline, shard=shard, pairwise=pairwise)
        mine = {cell.id for cell in part.cells}
        chosen = tuple(cell for cell in chosen if cell.id in mine)
    host.obey_lock(matrix.path)
    matrix = with_project_requirements(matrix, scan_cmake_project(matrix.project.source), host)
    cells = plan_cells(matrix, chosen, host, cached_unpinned_notes(host))
    whole = Plan(matrix=matrix, cells=cells, offline=host.offline, errors=tuple(host.errors))
    if part:
        return replace(whole, shard=part.shard, omitted=part.omitted)
    return _pairwise(whole, chosen) if pairwise else whole


def plan_as_written(
    matrix: Matrix,
    select: Sequence[str],
    *,
    offline: bool,
    shard: str | None = None,
    pairwise: bool = False,
) -> Plan:
    """Asks the host nothing. What the text does not exclude is `ready`, with no toolchain."""
    chosen, rules = select_by_globs(matrix.cells, select), CellRules(matrix)

    def planned(cell: Cell) -> PlannedCell:
        reason = rules.exclusion(cell, written_facts(cell))
        status = CellStatus.EXCLUDED if reason else CellStatus.READY
        return PlannedCell(id=cell.id, axes=dict(cell.axes), status=status, reason=reason)

    whole = Plan(matrix=matrix, cells=tuple(map(planned, chosen)), offline=offline, errors=())
    whole = _pairwise(whole, chosen) if pairwise else whole
    return whole if shard is None else _shard(whole, *read_shard(shard))


def _shard(whole: Plan, number: int, count: int) -> Plan:
    places = {cell.id: place for place, cell in enumerate(whole.cells)}
    excluded = {cell.id for cell in whole.cells if cell.status is CellStatus.EXCLUDED}
    cells = [cell for cell in whole.matrix.cells if cell.id in places]
    mine = {
        cell.id: places[cell.id] for cell in split_into_shards(cells, count, excluded)[number - 1]
    }
    shard = MatrixShard(
        number=number,
        count=count,
        whole=digest([whole.matrix.content, list(places)]),
        places=mine,
        elsewhere=len(places.keys() - excluded - mine.keys()),
    )
    return replace(whole, cells=tuple(whole.cells[place] for place in mine.values()), shard=shard)


def _pairwise(whole: Plan, cells: Sequence[Cell]) -> Plan:
    def having(status: CellStatus) -> list[Cell]:
        both = zip(cells, whole.cells, strict=True)
        return [cell for cell, planned in both if planned.status is status]

    kept = pairwise_cover(having(CellStatus.READY), having(CellStatus.UNAVAILABLE))
    if not kept:
        return whole  # Every cell is excluded, and the reasons are all that there is to show.
    kept |= {cell.id for cell in cells if cell.included}
    return replace(
        whole,
        cells=tuple(cell for cell in whole.cells if cell.id in kept),
        omitted=tuple(cell for cell in whole.cells if cell.id not in kept),
    )
