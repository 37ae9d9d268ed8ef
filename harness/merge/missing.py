"""Finds what is missing from a merge, so that a lost CI job cannot give a smaller, green report."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from harness.model.results import CellStatus, MatrixShard, PlannedCell, Run, counted, first_few

_LOST = "none of the merged runs has this cell"


def find_missing(
    runs: Sequence[Run], expected: Sequence[PlannedCell]
) -> tuple[list[PlannedCell], list[str]]:
    """Return placeholder cells for whatever is missing, and the errors that name it."""
    present = {cell.id for run in runs for cell in run.cells}
    shards = [run.shard for run in runs if run.shard]
    absent = {cell.id: cell for cell in expected if cell.id not in present}
    lost = [id for id, cell in absent.items() if cell.status is CellStatus.READY]
    for id in lost:
        absent[id] = structs.replace(absent[id], status=CellStatus.INTERRUPTED, reason=_LOST)
    for id in (id for shard in shards for id in shard.places if id not in present):
        if id not in absent:
            absent[id] = _placeholder(id, _LOST)
            lost.append(id)
    cells, errors = [*absent.values()], []
    if missing := [*_missing_shards(shards)]:
        errors.append(
            f"{_subject(missing)} missing. Give the run directory of every shard, or run the"
            " missing ones again."
        )
        # If the matrix was given, the missing cells themselves represent a missing shard.
        for name in [] if expected else missing:
            cells.append(_placeholder(f"shard-{name.replace('/', '-of-')}", "the shard is missing"))
    if untested := _untested_shards(runs):
        errors.append(
            f"{_subject(untested)} only built, while others were built and then tested. Give the "
            "run directory of `harness test` for every shard."
        )
    if lost:
        errors.append(
            f"no run has {counted(len(lost), 'cell')} of the matrix: {first_few(lost)}. Run the "
            "job that was lost again; if the matrix has changed, export the workflow again."
        )
    return cells, errors


def _missing_shards(shards: Sequence[MatrixShard]) -> Iterator[str]:
    count, present = shards[0].count if shards else 0, {shard.number for shard in shards}
    return (f"{number}/{count}" for number in range(1, count + 1) if number not in present)


def _untested_shards(runs: Sequence[Run]) -> list[str]:
    """List the shards that were only built, where other shards were built and then tested."""
    builds = {_name(run.shard): run for run in runs if run.shard and run.build_only}
    tests = [run for run in runs if not run.build_only]
    if not (followed := builds.keys() & {_name(run.shard) for run in tests if run.shard}):
        return []
    tested = {cell.id for run in tests for cell in run.cells}
    return [
        name
        for name, run in builds.items()
        if name not in followed
        and any(cell.status is CellStatus.BUILT and cell.id not in tested for cell in run.cells)
    ]


def _name(shard: MatrixShard) -> str:
    return f"{shard.number}/{shard.count}"


def _subject(shards: Sequence[str]) -> str:
    """Name shards as the subject of a sentence, with "is" or "are"."""
    names = first_few(shards) + (f" ({len(shards)} in all)" if shards[5:] else "")
    return f"shards {names} are" if shards[1:] else f"shard {names} is"


def _placeholder(id: str, reason: str) -> PlannedCell:
    return PlannedCell(id=id, axes={}, status=CellStatus.INTERRUPTED, reason=reason)
