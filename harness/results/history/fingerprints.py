"""Reduces an error or a warning to what stays the same across checkouts, machines and runs."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from harness.model.results import CellResult, CompilerDiagnostic

_DIRECTORIES = re.compile(r"(?:\b[A-Za-z]:)?(?:(?<![\w.+@~-])[\w.+@~-]*[\\/])(?:[\w.+@~-]*[\\/])*")
_LOCATION = re.compile(r"(\.\w+)(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\))")
# This matches offsets in objects, and the temporary files of gcc, clang and nvcc.
_VOLATILE = re.compile(r"\b0x[\da-f]+|\bcc\w{6}(?=\.)|-[\da-f]{6}(?=\.o)|tmpxft_[\da-f_-]+")
_QUOTED_LINE = re.compile(r"^ *\d+ \| (.*)|^  +([^\s^~|].*)", re.MULTILINE)
# Every truncated message is longer than this. Where a message is cut depends on the length of its
# paths, so only this much can be compared.
_COMPARABLE_LENGTH = 250


class DiagnosticKey(NamedTuple):
    """A diagnostic, without the details that can change while it remains the same diagnostic."""

    file: str
    gist: str
    quote: int
    """This is a checksum of the quoted source line."""


def diagnostic_keys(cell: CellResult, severity: str, source: str) -> tuple[DiagnosticKey, ...]:
    """Return the keys of a cell's errors or warnings. `source` is the source directory."""
    return tuple(
        DiagnosticKey(_stable_name(d, source), _normalize(d.message, source), _quote_checksum(d))
        for d in cell.with_severity(severity)
    )


def error_keys(cell: CellResult, source: str) -> tuple[DiagnosticKey, ...]:
    """Return the keys of a cell's errors, or else one for the cell's `reason`."""
    # All the errors are kept, because chance decides which comes first in a parallel build.
    errors = diagnostic_keys(cell, "error", source)
    return errors or (DiagnosticKey("", _normalize(cell.reason or "", source), 0),)


def added_indexes(old: Sequence[DiagnosticKey], new: Sequence[DiagnosticKey]) -> list[int]:
    """Return the indexes of the new diagnostics that raise their message's count in their file."""
    surplus = Counter(each[:2] for each in new) - Counter(each[:2] for each in old)
    unmatched, indexes = Counter(old), []
    for index, each in enumerate(new):
        unmatched[each] -= 1
        if unmatched[each] < 0 and surplus[each[:2]] > 0:
            surplus[each[:2]] -= 1
            indexes.append(index)
    return indexes


@cache  # Most cells have the same warnings.
def _normalize(text: str, source: str) -> str:
    """Remove directories, line numbers and the locale's quotation marks from a message."""
    plain = _DIRECTORIES.sub("", text.replace(f"{source}/", "/"))
    plain = re.sub("[\u2018\u2019`]", "'", _VOLATILE.sub("", _LOCATION.sub(r"\1", plain)))
    return plain[:_COMPARABLE_LENGTH] if text.endswith("...") else plain


def _stable_name(diagnostic: CompilerDiagnostic, source: str) -> str:
    """Return a diagnostic's file, relative to the sources.

    For a generated file or a toolchain's file, return only the name, because the path varies.
    """
    file, top = (diagnostic.file or "").replace("\\", "/"), source.replace("\\", "/") + "/"
    is_in_a_build_tree = re.search(r"-cxx\w+-[^/]+/build/", file.removeprefix(top))
    if file.startswith(top) and not is_in_a_build_tree:
        return file.removeprefix(top)
    return _normalize(file.rpartition("/")[2], source)


def _quote_checksum(diagnostic: CompilerDiagnostic) -> int:
    """Return a checksum of the source line that a diagnostic quotes.

    It distinguishes diagnostics that have the same message in the same file.
    """
    rest = diagnostic.text.partition(diagnostic.message[:40])[2] if diagnostic.message else ""
    found = _QUOTED_LINE.search(rest)
    return zlib.crc32("".join((found[1] or found[2] or "").split()).encode()) if found else 0
