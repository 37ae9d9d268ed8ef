"""The notes on what a cell uses that its matrix's lock file does not pin."""

from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from msgspec import structs

from harness.model.matrix import Matrix
from harness.model.results import PlannedCell, Status
from harness.system.files import cache_folder
from harness.toolchains import lock
from harness.toolchains.host import Host
from harness.toolchains.resolution import Resolution, resolve


def notes(resolved: Resolution, host: Host) -> Iterator[str]:
    matrix, recipe, toolchain = host.pins.matrix, resolved.recipe, resolved.planned.toolchain
    if not matrix or not recipe or not toolchain:
        return
    file = lock.beside(matrix).name
    for program in dict.fromkeys(filter(None, [toolchain.cxx, toolchain.device_compiler])):
        if not Path(program).is_relative_to(cache_folder()):
            yield f"{program} is the host's own, which {file} cannot pin"
    used = {entry for part in recipe.parts for entry in part.uses}
    used |= {install.prefix for install in recipe.installs}
    for bundle in list(host.pins.missed.values()):
        if bundle.prefix in used:
            yield (
                f"{bundle.name} is not in {file}, so its build may change. "
                f"Run `{lock.command(matrix)}`."
            )


def noted(plan: Sequence[PlannedCell], matrix: Matrix, host: Host) -> tuple[PlannedCell, ...]:
    """Resolving a cell alone is slow, so one speaks for those that install alike."""
    if not host.pins.matrix:
        return tuple(plan)
    cells = {cell.id: cell for cell in matrix.cells}
    axes = {"std", "backend", "stdlib"}.union(*(each.when for each in matrix.dependencies))
    known: dict[Hashable, tuple[str, ...]] = {}

    def with_notes(planned: PlannedCell) -> PlannedCell:
        kind = (planned.toolchain, *map(planned.axes.get, axes))
        if kind not in known:
            known[kind] = tuple(notes(resolve(matrix, cells[planned.id], host), host))
        return structs.replace(planned, notes=planned.notes + known[kind])

    return tuple(with_notes(each) if each.status is Status.READY else each for each in plan)
