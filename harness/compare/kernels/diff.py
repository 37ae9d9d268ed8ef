"""Writes a unified diff that a report can hold, in a time that does not grow with the kernel."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

_CONTEXT = 3
_MOST_LINES = 200
_MOST_COMPARED = 1500
_LONGEST_LINE = 300
_CUT = "... the rest of the diff is cut"


def unified_diff(old: Sequence[str], new: Sequence[str], old_name: str, new_name: str) -> str:
    """Return the first differences between two listings."""
    shared = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    start = max(0, (min(len(old), len(new)) if shared is None else shared) - _CONTEXT)
    end = start + _MOST_COMPARED
    is_partial = old[end:] != new[end:]
    lines = [f"--- {old_name}", f"+++ {new_name}"]
    lines += _hunks(old[start:end], new[start:end], start, is_partial=is_partial)
    if is_partial or len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [_CUT]
    return "\n".join(line[:_LONGEST_LINE] for line in lines)


def _hunks(
    old: Sequence[str], new: Sequence[str], start: int, *, is_partial: bool
) -> Iterator[str]:
    groups = [*SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)]
    # Where the listings were cut, their ends differ only because of the cut.
    if is_partial and groups[1:] and groups[-1][-1][0] != "equal":
        groups.pop()
    for group in groups:
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        old_range = f"{start + old_start + 1},{old_end - old_start}"
        yield f"@@ -{old_range} +{start + new_start + 1},{new_end - new_start} @@"
        for tag, old_from, old_to, new_from, new_to in group:
            if tag == "equal":
                yield from (f" {line}" for line in old[old_from:old_to])
            else:
                yield from (f"-{line}" for line in old[old_from:old_to])
                yield from (f"+{line}" for line in new[new_from:new_to])
