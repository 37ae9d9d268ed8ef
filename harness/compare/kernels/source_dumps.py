"""Compares the CUDA source that cases write, as text without its comments and layout."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from harness.compare.kernels.diff import unified_diff
from harness.compare.kernels.dump_names import DumpName, dump_places, dump_titles
from harness.compare.kernels.pairing import overlap, take_likest, take_pairs
from harness.kernels import SOURCE_SUFFIXES, UnreadableCode, without_paths
from harness.model.comparison import ChangeKind, KernelChange

_ARCHITECTURE = "source"
_STRING = r'"(?:\\.|[^"\\\n])*"'
_COMMENT = re.compile(rf"//[^\n]*|/\*.*?\*/|({_STRING}|'(?:\\.|[^'\\\n])')", re.DOTALL)
_LINE_MARKER = re.compile(r"#\s*(line\s+)?\d")
_SPACES = re.compile(rf"({_STRING})|\s+")
_TIE = 1e-6

_Texts = Mapping[DumpName, list[str]]
_Dump = tuple[DumpName, str]


def without_comments(source: str) -> str:
    """Return C++ source without its comments, with every line at its place."""
    return _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), source)


def source_lines(path: Path, roots: Sequence[str]) -> list[str]:
    """Return the lines of code in a dump. Raise UnreadableCode if it is not CUDA source."""
    try:
        text = path.read_text("utf-8", "replace").rstrip("\0")
    except OSError as error:
        raise UnreadableCode(error.strerror) from None
    if "\0" in text or not (path.name.endswith(SOURCE_SUFFIXES) or "__global__" in text):
        raise UnreadableCode("it is no cubin, fatbin, PTX or CUDA source. Narrow the glob")
    lines = []
    for line in without_comments(text).splitlines():
        code = _SPACES.sub(lambda found: found[1] or " ", line).strip()
        if code and not _LINE_MARKER.match(code):
            # Which header is included does matter, but not where the cell lies.
            is_directive = code.startswith("#")
            for root in roots if is_directive else ():
                code = code.replace(root, "<dir>")
            lines.append(code if is_directive else re.sub(_STRING, _no_paths(roots), code))
    return lines


def _no_paths(roots: Sequence[str]) -> Callable[[re.Match[str]], str]:
    return lambda string: without_paths(string[0], roots)


def changed_sources(old: _Texts, new: _Texts) -> Iterator[KernelChange]:
    """Yield the dumps whose text changed, or that only one side has.

    A text may move to a file with another number, or to one that the old side lacks.
    """
    places, titles = dump_places(old, new), dump_titles(old) | dump_titles(new)
    ours, theirs = ([(n, "\n".join(side[n])) for n in sorted(side)] for side in (old, new))
    old_texts, new_texts = ({text for _, text in side} for side in (ours, theirs))
    lines = cache(lambda text: frozenset(text.split("\n")))

    def likeness(a: _Dump, b: _Dump) -> float:
        return overlap(lines(a[1]), lines(b[1])) + _TIE * (a[0] == b[0])

    take_pairs(ours, theirs, lambda dump: dump, _always)
    take_pairs(ours, theirs, lambda dump: (places[dump[0]], dump[1]), _always)
    pairs = take_likest(ours, theirs, lambda dump: places[dump[0]], likeness)
    take_pairs(ours, theirs, lambda dump: dump[1], _always)
    pairs += take_likest(ours, theirs, lambda dump: dump[0].path, likeness)
    for (former, _), (name, _) in pairs:
        diff = unified_diff(old[former], new[name], titles[former], titles[name])
        yield _change(titles[name], ChangeKind.CHANGED, diff)
    yield from (_change(titles[n], ChangeKind.REMOVED) for n, text in ours if text not in new_texts)
    yield from (_change(titles[n], ChangeKind.ADDED) for n, text in theirs if text not in old_texts)


def _always(old: _Dump, new: _Dump) -> bool:
    return True


def _change(name: str, kind: ChangeKind, diff: str = "") -> KernelChange:
    return KernelChange(
        name=name,
        architecture=_ARCHITECTURE,
        change=kind,
        registers=(None, None),
        spill_bytes=(None, None),
        shared_bytes=(None, None),
        instructions=(None, None),
        file=name,
        diff=diff,
    )
