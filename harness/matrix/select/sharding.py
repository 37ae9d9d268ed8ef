"""Splits cells into even parts, by nothing but what the matrix says of them."""

import re
from collections.abc import Collection, Sequence
from itertools import cycle, groupby, islice

from harness.model.errors import UsageError
from harness.model.matrix import Cell

_MOST = 100_000


def read_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= _MOST:
        raise UsageError(
            f"--shard {text}: this is not one of N parts. Write K/N with K from 1 to N, such as "
            f"1/3; N may be up to {_MOST}."
        )
    return int(found[1]), int(found[2])


def split_into_shards(
    cells: Sequence[Cell], count: int, excluded: Collection[str] = ()
) -> list[list[Cell]]:
    """Parts that differ by one cell at most: in all, in those that run, and in each kind of work.

    Of each kind a part gets neighbours in the matrix, which share toolchains and cached objects.
    """

    def kind(cell: Cell) -> tuple[bool, bool, str, bool]:
        is_plain = cell.value("sanitizer") == "none"
        return cell.id in excluded, not cell.backend.has_device_code, cell.backend_kind, is_plain

    turns = cycle(range(count))
    part_of: dict[str, int] = {}
    for _, alike in groupby(sorted(cells, key=kind), kind):
        ids = [cell.id for cell in alike]
        part_of.update(zip(ids, sorted(islice(turns, len(ids))), strict=True))
    parts: list[list[Cell]] = [[] for _ in range(count)]
    for cell in cells:
        parts[part_of[cell.id]].append(cell)
    return parts
