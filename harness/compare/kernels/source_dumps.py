"""Compares the CUDA source that cases write, as text without its comments and layout."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from harness.compare.kernels.diff import unified_diff
from harness.kernels import SOURCE_SUFFIXES, UnreadableCode, without_paths
from harness.model.comparison import ChangeKind, KernelChange

_ARCHITECTURE = "source"
_STRING = r'"(?:\\.|[^"\\\n])*"'
_COMMENT = re.compile(rf"//[^\n]*|/\*.*?\*/|({_STRING}|'(?:\\.|[^'\\\n])')", re.DOTALL)
_LINE_MARKER = re.compile(r"#\s*(line\s+)?\d")
_SPACES = re.compile(rf"({_STRING})|\s+")

_Texts = Mapping[str, list[str]]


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
    """Yield the dumps whose text only one side has. A text may have moved to another file."""
    old_texts, new_texts = ({tuple(lines) for lines in side.values()} for side in (old, new))
    gone = {name for name, lines in old.items() if tuple(lines) not in new_texts}
    come = {name for name, lines in new.items() if tuple(lines) not in old_texts}
    for name in sorted(gone | come):
        kind = ChangeKind.ADDED if name in come else ChangeKind.REMOVED
        is_changed = name in gone and name in come
        yield KernelChange(
            name=name,
            architecture=_ARCHITECTURE,
            change=ChangeKind.CHANGED if is_changed else kind,
            registers=(None, None),
            spill_bytes=(None, None),
            shared_bytes=(None, None),
            instructions=(None, None),
            file=name,
            diff=unified_diff(old[name], new[name], name, name) if is_changed else "",
        )
