"""Axis values as people write them, brought to the one spelling that ids use.

Each function raises ValueError, and its caller says where the value stood.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from harness.backends import BACKEND_AXES, BACKENDS, read_architectures
from harness.backends.base import BackendAxis
from harness.model.errors import suggest_spelling
from harness.model.matrix import CompilerRequest, Value

VERSION = r"[0-9]{1,9}(?:\.[0-9]{1,9})*"
STANDARDS = (11, 14, 17, 20, 23, 26)
CONFIGS = ("Release", "Debug", "RelWithDebInfo", "MinSizeRel")
FAMILIES: Mapping[str, str] = {
    "gcc": "gcc",
    "g++": "gcc",
    "clang": "clang",
    "clang++": "clang",
    "appleclang": "appleclang",
    "msvc": "msvc",
    "cl": "msvc",
    "vs": "msvc",
    "visualstudio": "msvc",
    "clangcl": "clang-cl",
    "mingw": "mingw",
    "icx": "icx",
    "icpx": "icx",
}
VECTOR_ISAS = ("sse4.2", "avx", "avx2", "avx512", "amx", "neon", "sve")
# The versions of cl in each Visual Studio, by its year and by its platform toolset.
_VISUAL_STUDIOS = {
    **dict.fromkeys(("2017", "141"), ">=19.10,<19.20"),
    **dict.fromkeys(("2019", "142"), ">=19.20,<19.30"),
    **dict.fromkeys(("2022", "143"), ">=19.30,<19.50"),
    **dict.fromkeys(("2026", "145"), ">=19.50,<19.60"),
}
_SANITIZERS = {
    "none": "none",
    "address": "address",
    "asan": "address",
    "undefined": "undefined",
    "ubsan": "undefined",
    "thread": "thread",
    "tsan": "thread",
    "leak": "leak",
    "lsan": "leak",
}
_MINGW = re.compile(r"^(x8664w64mingw32g(cc|\+\+)(posix)?|mingww64)")
_DRAFTS = {"0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}
# Ids become directory names, session names and globs.
_ID_WORD = re.compile(r"\w[\w.+-]*")
# With the dashes and the spaces of no width that come along when text is pasted.
_GAP = r"[\s_\-\u00ad\u200b-\u2015\u2212\ufeff]+"


def squeezed(text: str) -> str:
    return re.sub(_GAP, "", normalize("NFKC", text)).lower()


def own_key(text: str) -> str:
    """The same for all spellings of a word of the user's. 1-16 and 11-6 stay two."""
    return "-".join(map(squeezed, re.split(rf"(?<=\d){_GAP}(?=\d)", text)))


def word(text: str) -> str:
    joined = re.sub(r"\s", "", re.sub(r"(?<=\d)\s+(?=\d)", "-", normalize("NFKC", text)))
    if not _ID_WORD.fullmatch(joined):
        raise ValueError(
            f"'{text}' cannot be part of a cell id. Use letters, digits and . + - _ only."
        )
    return joined


@contextmanager
def as_one(text: str) -> Iterator[None]:
    """If the text is no value, and has a comma, the nearest spelling would be only a part of it."""
    try:
        yield
    except ValueError:
        if "," not in text:
            raise
        raise ValueError(
            f'\'{text}\' is not one value. For several, write a list such as ["a", "b"], '
            "or give the flag once for each."
        ) from None


def _with_version(text: str) -> str:
    """Squeezed, but `gcc-13-2` is 13.2, and not 132. The 64 of `mingw-w64` is no version."""
    parted = rf"(?<![\dwW])\d\d(?:{_GAP}\d{{1,3}}){{1,2}}$"
    return squeezed(re.sub(parted, lambda found: re.sub(_GAP, ".", found[0]), text.strip()))


def parse_named_compiler(text: str) -> CompilerRequest | None:
    """The request that a name like `g++-13` makes, if it is such a name."""
    bare = _MINGW.sub("mingw", _with_version(text).removesuffix(".exe"))
    found = re.fullmatch(rf"([a-z+]+)@?({VERSION})?", bare)
    if not found or found[1] not in FAMILIES:
        return None
    family, version = FAMILIES[found[1]], found[2]
    request = CompilerRequest(name=family + (version or ""), family=family, version=version)
    if family != "msvc" or not version:
        return request
    if version in _VISUAL_STUDIOS:
        return replace(request, version=None, versions=_VISUAL_STUDIOS[version])
    # Toolset 14.44 holds cl 19.44. Their third numbers need not agree.
    return replace(
        request,
        version=re.sub(r"^14(\.\d+)?.*", r"19\1", version) if version[:2] == "14" else version,
    )


def is_path(text: str) -> bool:
    return "/" in text or "\\" in text


def local_path(text: str) -> str:
    """A name in a file stands for its bytes in UTF-8, whatever the locale makes of those."""
    native = os.fsdecode(text.encode("utf-8", "surrogateescape"))
    return os.path.expanduser(native)  # noqa: PTH111 - Path's raises for ~nobody


def utf8_name(path: str | os.PathLike[str]) -> str:
    """The path as a file would have to write it."""
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def parse_compiler(
    text: str, aliases: Mapping[str, CompilerRequest], base: Path
) -> CompilerRequest:
    if is_path(text):
        return _compiler_at(text, base)
    if squeezed(text) == "host":
        return CompilerRequest(name="host")
    if request := aliases.get(alias_key(text)) or parse_named_compiler(text):
        return request
    number = "".join(re.findall(rf"{VERSION}$", text[-20:]))
    valid = [family + number for family in FAMILIES.values()]
    valid += ["host", *(alias.name for alias in aliases.values())]
    raise ValueError(
        f"unknown compiler '{text}'. {suggest_spelling(text, valid)} "
        "Any other compiler is given by its path, or named under [compilers]."
    )


def alias_key(name: str) -> str:
    """`g++-13` under [compilers] also says where `gcc13` is."""
    named = parse_named_compiler(name)
    return named.name if named else own_key(name)


def family(text: str) -> str:
    if squeezed(text) not in FAMILIES:
        raise ValueError(
            f"unknown compiler family '{text}'. {suggest_spelling(text, FAMILIES.values())}"
        )
    return FAMILIES[squeezed(text)]


def alias(name: str, program: str, base: Path) -> CompilerRequest:
    """A compiler under a name of the user's. A name like `gcc13` is still held to its word."""
    said = parse_named_compiler(name) or CompilerRequest(name=word(name))
    if is_path(program) and not PureWindowsPath(program).drive:
        program = str(base.absolute() / local_path(program))
    return replace(said, program=program)


def _compiler_at(path: str, base: Path) -> CompilerRequest:
    # The same on every host, since it goes into the id.
    file = re.sub(r"(?i)\.exe$", "", PureWindowsPath(path).name)
    if parse_named_compiler(file):
        return alias(file, path, base)
    # The name may follow a target triple, as in x86_64-linux-gnu-g++-13.
    known = re.search(rf"(?:^|-)((?:gcc|g\+\+|clang(?:\+\+)?)(?:-?{VERSION})?)$", file)
    name = known[1] if known else re.sub(r"[^\w.]+", "_", file.replace("++", "xx")).lstrip(".")
    return alias(name, path, base)


def std(text: str) -> Value:
    bare = without_std_prefix(squeezed(text))
    bare = _DRAFTS.get(bare, bare)
    valid = [*map(str, STANDARDS), "max", "default"]
    if bare not in valid:
        raise ValueError(f"unknown C++ standard '{text}'. Choose from: {', '.join(valid)}.")
    return int(bare) if bare.isdecimal() else bare


def without_std_prefix(text: str) -> str:
    return re.sub(r"(?i)(?<![a-z\d])(c\+\+|cxx|cpp)", "", text)


def backend(text: str) -> str:
    bare = squeezed(text)
    for each in BACKENDS.values():
        if found := each.read_value(text, bare):
            return found
    valid = [each.suggest_value(bare) for each in BACKENDS.values()]
    raise ValueError(f"unknown backend '{text}'. {suggest_spelling(text, valid)}")


def supported_architectures(text: str) -> list[str]:
    """Return the architectures in a list, each in the spelling that its backend keeps."""
    return [name for names in read_architectures(text).values() for name in names]


def glob(axis: str, text: str) -> str:
    """A glob over an axis, respelt as its values are."""
    # Between brackets, a dash is a range.
    parts = re.split(r"(\[[^][]*\])", text.lower())
    bare = "".join(part if part.startswith("[") else squeezed(part) for part in parts)
    if axis == "compiler":
        # `cl*` is short for clang, and not for MSVC's cl.
        return re.sub(r"^(?!cl\b)[a-z+]+", lambda name: FAMILIES.get(name[0], name[0]), bare)
    if axis == "backend":
        for each in BACKENDS.values():
            bare = each.respell_glob(bare)
    return without_std_prefix(bare) if axis == "std" else bare


def vector_isa(text: str) -> str:
    """Empty for `none`, which takes an earlier rule back."""
    name = one_of("vector ISA", ("none", *VECTOR_ISAS))(squeezed(text).replace("sse42", "sse4.2"))
    return "" if name == "none" else name


def _sanitizer(text: str) -> str:
    if re.search("(?i)msan|memory", text):
        raise ValueError(
            "MemorySanitizer is no value of this axis, since it needs an instrumented C++ library. "
            "Give -fsanitize=memory and that library in the flags of an [[override]]."
        )
    read = one_of("sanitizer", _SANITIZERS)
    names = {_SANITIZERS[read(part)] for part in re.split("[+,]", text)}
    return "+".join(sorted(names - {"none"})) or "none"


def _of_backend_axis(axis: BackendAxis, text: str) -> str:
    if not axis.is_sdk_version:
        # A choice may be a compiler, which people also write as clang++.
        return one_of(axis.noun, axis.examples)(text.removesuffix("++"))
    bare = _with_version(text).removeprefix(axis.name).removeprefix("v")
    if not re.fullmatch(rf"{VERSION}|{axis.default}", bare):
        examples = " or ".join(map(repr, axis.examples))
        raise ValueError(f"'{text}' is not a {axis.noun}. Write one like {examples}.")
    return bare


def _stdlib(text: str) -> str:
    read = one_of("stdlib", ("default", "libstdc++", "libc++"))
    return read(re.sub(r"(?i)xx$", "++", text))


def version(text: str) -> str:
    bare = _with_version(text).removeprefix(">=").removeprefix("v")
    if not re.fullmatch(VERSION, bare):
        raise ValueError(f"'{text}' is not a version. Write one like '11.4'.")
    return bare


def one_of(what: str, valid: Collection[str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        for choice in valid:
            if squeezed(choice) == squeezed(text):
                return choice
        raise ValueError(f"unknown {what} '{text}'. {suggest_spelling(text, valid)}")

    return read


_READERS: Mapping[str, Callable[[str], Value]] = {
    "std": std,
    "backend": backend,
    "config": one_of("config", CONFIGS),
    "sanitizer": _sanitizer,
    "stdlib": _stdlib,
    **{name: partial(_of_backend_axis, axis) for name, axis in BACKEND_AXES.items()},
}


def value(axis: str, text: str) -> Value:
    """A value of any axis but `compiler`."""
    return _READERS.get(axis, word)(text.strip())
