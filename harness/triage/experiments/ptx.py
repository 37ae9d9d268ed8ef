"""Finds the kernels in a module of PTX, and edits the module for experiments."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_ENTRY = re.compile(r"^[ \t]*(?:\.(?:visible|weak)\s+)?\.entry\s+([\w$%]+)", re.MULTILINE)
_PUNCTUATION = re.compile(r'//.*|/\*[\s\S]*?\*/|"[^"\n]*"|[{};]')
_VERSION = re.compile(r"^\.version\s+\S+", re.MULTILINE)
_VARIABLE = re.compile(r"^(?:\.visible\s+)?(?=\.(?:global|const)\b)", re.MULTILINE)
_FUNCTION = re.compile(r"^\.(?:visible|weak)\s+(?=\.func\b)", re.MULTILINE)


class PtxKernel(NamedTuple):
    """A kernel's mangled name, and the offsets at which its text starts and ends."""

    name: str
    start: int
    end: int


def kernels_in(ptx: str) -> Iterator[PtxKernel]:
    """Yield the kernels that the module defines. One that it only declares is left out."""
    for entry in _ENTRY.finditer(ptx):
        depth, has_body = 0, False
        for mark in _PUNCTUATION.finditer(ptx, entry.end()):
            depth += {"{": 1, "}": -1}.get(mark[0], 0)
            has_body |= mark[0] == "{"
            is_declared = mark[0] == ";" and ".pragma" not in ptx[entry.end() : mark.start()]
            if has_body and not depth:
                yield PtxKernel(entry[1], entry.start(), mark.end())
            if not depth and (has_body or is_declared):
                break


def kernel_at(ptx: str, line: int) -> str | None:
    """Return the name of the kernel that has this line, counted from 1."""
    end = len("\n".join(ptx.split("\n")[:line]))
    return next((each.name for each in kernels_in(ptx) if each.start < end <= each.end), None)


def with_only(ptx: str, names: Collection[str]) -> str:
    """Return the module without the kernels that are not named."""
    for kernel in reversed([*kernels_in(ptx)]):
        if kernel.name not in names:
            ptx = ptx[: kernel.start] + ptx[kernel.end :]
    return ptx


def with_version(ptx: str, version: str) -> str:
    """Return the module with another version of the instruction set in its first directive."""
    return _VERSION.sub(f".version {version}", ptx, count=1)


def for_linking(ptx: str, names: Collection[str], *, is_relocatable: bool) -> str:
    """Return a copy of the module that provides the named kernels when it is linked to another.

    The copies share their variables. Each keeps its own device functions, unless other modules of
    a relocatable build may call them.
    """
    ptx = _FUNCTION.sub(".weak " if is_relocatable else "", _VARIABLE.sub(".weak ", ptx))
    return _ENTRY.sub(lambda m: f".{'visible' if m[1] in names else 'weak'} .entry {m[1]}", ptx)
