"""Says what a header's path suggests: that it is internal, a fragment, or for another platform."""

import re
from pathlib import PurePath

HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".hxx", ".h++", ".H", ".cuh")
FRAGMENT_SUFFIXES = (".inl", ".ipp", ".tpp", ".tcc", ".txx", ".ixx", ".inc", ".icc", ".def")
_INTERNAL_DIRECTORY = re.compile(
    r"_*(details?|internals?|impl|implementation|priv|private|bits|aux|inl)_*|bundled",
    re.IGNORECASE,
)
_FRAGMENT = re.compile(r".+[-_.](inl|impl|inc|ipp|tpp)|.+\.(in|cmake)", re.IGNORECASE)
_INTERNAL_FILE = re.compile(r"(.+[-_.])?(internal|private|priv|details?)|.+_p", re.IGNORECASE)
_NOT_THE_LIBRARY = re.compile(
    r"(unit[-_]?)?(tests?|testing)|examples?|samples?|demos?|bench(marks?)?|fuzz\w*|docs?|\..*",
    re.IGNORECASE,
)
# Each pattern matches a word of a path, and is keyed by the system, processor or backend.
_PLATFORMS = {
    "Windows": r"win|win32|win64|windows|winrt|msvc|mingw|cygwin|iocp|d3d\d*|wincolor",
    "Darwin": r"mac|macos|macosx|osx|darwin|apple|ios|cocoa|objc",
    "Linux": r"linux|epoll",
    "x86": r"x86|x64|amd64|sse\d*|avx\d*",
    "arm": r"arm|arm64|armv\d|aarch64|neon|sve",
    "cuda": r"cuda|nvrtc",
    "hip": r"hip|rocm",
    "sycl": r"sycl",
    "metal": r"metal",
    "other": r"android|\w*bsd|kqueue|solaris|sunos|aix|qnx|haiku|fuchsia|vxworks|emscripten|wasm"
    r"|arduino|zephyr|freertos|ppc\w*|powerpc|altivec|vsx|riscv\w*|rvv|mips\w*|s390x?|sparc",
}
_EVERYDAY_WORDS = ("mac", "arm", "apple", "ios", "metal", "hip", "win")
"""These name a platform only as a directory."""


def why_not_alone(path: PurePath) -> str:
    """Say why a header is not meant to stand alone, going by its path below an include directory.

    Return "" if nothing in the path says so.
    """
    if path.suffix in FRAGMENT_SUFFIXES or _FRAGMENT.fullmatch(path.stem):
        return "its name marks it as a fragment of another header"
    if inner := next(filter(_INTERNAL_DIRECTORY.fullmatch, path.parts[:-1]), None):
        return f"it lies in {inner}/, so it is not for users to include"
    return "its name marks it as internal" if _INTERNAL_FILE.fullmatch(path.stem) else ""


def is_beside_the_library(path: PurePath) -> bool:
    """Say whether a relative directory holds tests, examples or the like."""
    return any(map(_NOT_THE_LIBRARY.fullmatch, path.parts))


def other_platform_in(path: PurePath, own: set[str]) -> str:
    """Return the word of a path that names a platform other than the cell's `own`, or ""."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.with_suffix("").as_posix())
    patterns = [pattern for name, pattern in _PLATFORMS.items() if name not in own]
    patterns += ["posix|unix"] * ("Windows" in own)
    directories, _, stem = spaced.lower().rpartition("/")
    words = re.findall(r"[a-z0-9]+", directories)
    words += (word for word in re.findall(r"[a-z0-9]+", stem) if word not in _EVERYDAY_WORDS)
    return next((word for word in words if re.fullmatch("|".join(patterns), word)), "")
