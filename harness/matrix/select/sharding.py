"""Splits cells into even shards, using only what the matrix says about them."""

import re
from collections.abc import Collection, Sequence
from itertools import cycle, groupby, islice

from harness.model.errors import UsageError
from harness.model.matrix import Cell

_MOST_SHARDS = 100_000


def read_shard(text: str) -> tuple[int, int]:
    """Read the K/N of `--shard`, or raise UsageError."""
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= _MOST_SHARDS:
        raise UsageError(
            f"--shard {text}: this is not a valid shard. Write K/N with K from 1 to N, such as "
            f"1/3; N may be up to {_MOST_SHARDS}."
        )
    return int(found[1]), int(found[2])


def split_into_shards(
    cells: Sequence[Cell], count: int, excluded: Collection[str] = ()
) -> list[list[Cell]]:
    """Split cells into shards whose sizes differ by at most one.

    That holds for all cells, for those that run, and for each kind of work. Within a kind, a shard
    gets neighbours in the matrix, which share toolchains and cached objects.
    """

    def kind(cell: Cell) -> tuple[bool, bool, str, bool]:
        is_plain = cell.value("sanitizer") == "none"
        return cell.id in excluded, not cell.backend.has_device_code, cell.backend_kind, is_plain

    numbers = cycle(range(count))
    shard_of: dict[str, int] = {}
    for _, alike in groupby(sorted(cells, key=kind), kind):
        ids = [cell.id for cell in alike]
        shard_of.update(zip(ids, sorted(islice(numbers, len(ids))), strict=True))
    shards: list[list[Cell]] = [[] for _ in range(count)]
    for cell in cells:
        shards[shard_of[cell.id]].append(cell)
    return shards
