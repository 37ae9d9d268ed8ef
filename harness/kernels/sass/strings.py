"""Writes the strings of device code without the paths that the compiler put into them."""

import json
import re
from collections.abc import Sequence

from harness.kernels.names import portable_symbol

SOURCE_SUFFIXES = (
    *(".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx"),
    *(".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".ipp"),
)
"""The names of files that device code may come from end in one of these."""

_END = rf"\.(?:{'|'.join(suffix[1:] for suffix in SOURCE_SUFFIXES)})\b(?:[:(]\d+\)?)?"
_PATH = re.compile(rf"(?<![\w.+@~/\\-])(?:[A-Za-z]:)?[\w.+@~/\\-]+{_END}")


def string_literal(content: bytes, roots: Sequence[str]) -> str:
    """Return a string in quotes, with `<file>` for each path of a source and its line number."""
    return json.dumps(without_paths(content.decode(errors="surrogateescape"), roots))


def without_paths(text: str, roots: Sequence[str]) -> str:
    """Replace the paths of sources in a text. Below one of the roots, a path may have spaces."""
    for root in (root for root in roots if root in text):
        text = re.sub(rf"{re.escape(root)}[^\n%\"]*?{_END}", "<file>", text).replace(root, "<dir>")
    return re.sub(r"\w*_(?:GLOBAL__N|INTERNAL)_\w+", _scope, _PATH.sub("<file>", text))


def _scope(found: re.Match[str]) -> str:
    return portable_symbol(found[0]) if found[0].startswith("_Z") else "<scope>"
