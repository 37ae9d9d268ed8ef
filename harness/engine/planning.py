"""From a matrix to a plan: every cell with its toolchain, or the reason that it has none."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.cmake.needs import with_needs
from harness.cmake.survey import survey
from harness.matrix.selection import by_globs
from harness.model.matrix import Matrix
from harness.model.results import PlannedCell
from harness.toolchains.host import Host
from harness.toolchains.resolution import plan_cells


@dataclass(frozen=True, kw_only=True)
class Plan:
    matrix: Matrix
    cells: tuple[PlannedCell, ...]
    offline: bool
    errors: tuple[str, ...]
    """Why conda-forge could not be asked, if cells are unavailable for that reason."""


def plan(matrix: Matrix, *, select: Sequence[str] = (), offline: bool = False) -> Plan:
    """Plans the cells whose id matches a glob in `select`, or all. It installs nothing.

    Unless `offline`, it asks conda-forge about the toolchains that the host lacks.
    """
    return plan_on(Host(offline=offline), matrix, [select] if isinstance(select, str) else select)


def plan_on(host: Host, matrix: Matrix, select: Sequence[str]) -> Plan:
    chosen = by_globs(matrix.cells, select)
    matrix = with_needs(matrix, survey(matrix.project.source), host)
    cells = plan_cells(matrix, chosen, host)
    return Plan(matrix=matrix, cells=cells, offline=host.offline, errors=tuple(host.errors))
