"""Reduces an error or a warning to what stays the same across checkouts, machines and runs."""

import re
import zlib

from harness.model.results import CompilerDiagnostic

_DIRECTORIES = re.compile(r"(?:\b[A-Za-z]:)?(?:(?<![\w.+@~-])[\w.+@~-]*[\\/])(?:[\w.+@~-]*[\\/])*")
_LOCATION = re.compile(r"(\.\w+)(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\))")
# This matches offsets in objects, and the temporary files of gcc, clang and nvcc.
_VOLATILE = re.compile(r"\b0x[\da-f]+|\bcc\w{6}(?=\.)|-[\da-f]{6}(?=\.o)|tmpxft_[\da-f_-]+")
_QUOTED_LINE = re.compile(r"^ *\d+ \| (.*)|^  +([^\s^~|].*)", re.MULTILINE)
# Every truncated message is longer than this. Where a message is cut depends on the length of its
# paths, so only this much can be compared.
_COMPARABLE_LENGTH = 250


def normalize_message(text: str, source: str) -> str:
    """Remove directories, line numbers and the locale's quotation marks from a message."""
    plain = _DIRECTORIES.sub("", text.replace(f"{source}/", "/"))
    plain = re.sub("[\u2018\u2019`]", "'", _VOLATILE.sub("", _LOCATION.sub(r"\1", plain)))
    return plain[:_COMPARABLE_LENGTH] if text.endswith("...") else plain


def stable_file_name(diagnostic: CompilerDiagnostic, source: str) -> str:
    """Return a diagnostic's file, relative to the sources.

    For a generated file or a toolchain's file, return only the name, because the path varies.
    """
    file, top = (diagnostic.file or "").replace("\\", "/"), source.replace("\\", "/") + "/"
    is_in_a_build_tree = re.search(r"-cxx\w+-[^/]+/build/", file.removeprefix(top))
    if file.startswith(top) and not is_in_a_build_tree:
        return file.removeprefix(top)
    return normalize_message(file.rpartition("/")[2], source)


def quote_checksum(diagnostic: CompilerDiagnostic) -> int:
    """Return a checksum of the source line that a diagnostic quotes.

    It distinguishes diagnostics that have the same message in the same file.
    """
    rest = diagnostic.text.partition(diagnostic.message[:40])[2] if diagnostic.message else ""
    found = _QUOTED_LINE.search(rest)
    return zlib.crc32("".join((found[1] or found[2] or "").split()).encode()) if found else 0
