"""Writes the strings of device code without the paths that the compiler put into them."""

import json
import re
from collections.abc import Callable, Sequence

from harness.kernels.names import portable_symbol

SOURCE_SUFFIXES = (
    *(".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx"),
    *(".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".ipp", ".tpp", ".tcc", ".txx"),
)
"""The names of files that device code may come from end in one of these."""

_SUFFIX = rf"\.(?:{'|'.join(suffix[1:] for suffix in SOURCE_SUFFIXES)})\b"
_LINE = r"(?:[:(]\d+\)?)?"
_PATH = re.compile(rf"(?<![\w.+@~/\\-])((?:[A-Za-z]:)?[\w.+@~/\\-]+{_SUFFIX}){_LINE}")
_FULL_PATH = re.compile(r"(?:[A-Za-z]:|\.\.?)?[/\\]")


def is_full_path(word: str) -> bool:
    """Say whether a word is a path by its form alone, as `in.h` is not."""
    return bool(_FULL_PATH.match(word))


def string_literal(content: bytes, roots: Sequence[str], is_path: Callable[[str], bool]) -> str:
    """Return a string in quotes, with `<file>` for each path of a source and its line number."""
    return json.dumps(without_paths(content.decode(errors="surrogateescape"), roots, is_path))


def without_paths(
    text: str, roots: Sequence[str], is_path: Callable[[str], bool] = is_full_path
) -> str:
    """Replace the paths of sources in a text. Below one of the roots, a path may have spaces.

    `is_path` decides about any other word that ends like the name of a source.
    """
    for root in (root for root in roots if root in text):
        below = rf"{re.escape(root)}[^\n%\"]*?{_SUFFIX}{_LINE}"
        text = re.sub(below, "<file>", text).replace(root, "<dir>")
    text = _PATH.sub(lambda found: "<file>" if is_path(found[1]) else found[0], text)
    return re.sub(r"\w*_(?:GLOBAL__N|INTERNAL)_\w+", _scope, text)


def _scope(found: re.Match[str]) -> str:
    return portable_symbol(found[0]) if found[0].startswith("_Z") else "<scope>"
