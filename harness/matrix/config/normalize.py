"""Brings axis values, as people write them, to the one spelling that cell ids use.

Each function raises ValueError for a bad value, and its caller adds where the value was written.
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
from harness.model.device_faults import DEVICE_SANITIZERS
from harness.model.errors import suggest_spelling
from harness.model.matrix import DEFAULTS, CompilerRequest, Value

CompilerAliases = Mapping[str, CompilerRequest]
"""These are the compilers that [compilers] names, each under its `alias_key`."""

VERSION = r"[0-9]{1,9}(?:\.[0-9]{1,9})*"
STANDARDS = (98, 11, 14, 17, 20, 23, 26)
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
GENERATORS = ("Ninja", "Makefiles", "Visual Studio")
SYSTEMS = ("linux", "windows", "macos")
VECTOR_ISAS = ("sse4.2", "avx", "avx2", "avx512", "amx", "neon", "sve")
# These are the versions of cl in each Visual Studio, by its year and by its platform toolset.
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
    **{name: name for name in DEVICE_SANITIZERS},
}
_MINGW = re.compile(r"^(x8664w64mingw32g(cc|\+\+)(posix)?|mingww64)")
_DRAFTS = {
    "03": "98",
    "0x": "11",
    "1y": "14",
    "1z": "17",
    "2a": "20",
    "2b": "23",
    "2c": "26",
}
# Ids become directory names, session names and globs.
_ID_WORD = re.compile(r"\w[\w.+-]*")
# Pasted text often brings typographic dashes and zero-width spaces with it.
_SEPARATORS = r"[\s_\-\u00ad\u200b-\u2015\u2212\ufeff]+"


def squeezed(text: str) -> str:
    """Return the text in lower case, without spaces, dashes and underscores."""
    return re.sub(_SEPARATORS, "", normalize("NFKC", text)).lower()


def value_key(text: str) -> str:
    """Return a key that all spellings of a user-defined value share. 1-16 and 11-6 still differ."""
    return "-".join(map(squeezed, re.split(rf"(?<=\d){_SEPARATORS}(?=\d)", text)))


def word(text: str) -> str:
    """Return a user-defined value in a form that can be part of a cell id."""
    joined = re.sub(r"\s", "", re.sub(r"(?<=\d)\s+(?=\d)", "-", normalize("NFKC", text)))
    if _ID_WORD.fullmatch(joined):
        return joined
    raise ValueError(f"'{text}' cannot be part of a cell id. Use letters, digits and . + - _ only.")


@contextmanager
def single_value(text: str) -> Iterator[None]:
    """Replace the error for a bad value that has a comma with advice to write a list.

    The nearest valid spelling would be only a part of such a text.
    """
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
    """Squeeze a text but keep its version's parts, so that `gcc-13-2` has 13.2 and not 132.

    The 64 of `mingw-w64` is not a version.
    """
    numbers = rf"(?<![\dwW])\d\d(?:{_SEPARATORS}\d{{1,3}}){{1,2}}$"
    return squeezed(re.sub(numbers, lambda found: re.sub(_SEPARATORS, ".", found[0]), text.strip()))


def parse_named_compiler(text: str) -> CompilerRequest | None:
    """Return the compiler that a name like `g++-13` asks for, or None if it is not such a name."""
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
    if version.startswith("14"):
        version = re.sub(r"^14(\.\d+)?.*", r"19\1", version)
    return replace(request, version=version)


def is_path(text: str) -> bool:
    return "/" in text or "\\" in text


def local_path(text: str) -> str:
    """Turn a path from a matrix file into this host's form, and expand `~`.

    The path stands for its bytes in UTF-8, however the locale decodes those.
    """
    native = os.fsdecode(text.encode("utf-8", "surrogateescape"))
    return os.path.expanduser(native)  # noqa: PTH111 - Path's raises for ~nobody


def utf8_name(path: str | os.PathLike[str]) -> str:
    """Return a path as a matrix file would have to write it."""
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def parse_compiler(text: str, aliases: CompilerAliases, base: Path) -> CompilerRequest:
    """Read a value of the compiler axis: a path, `host`, an alias or a name like `gcc13`."""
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
        "For any other compiler, give its path, or name it under [compilers]."
    )


def alias_key(name: str) -> str:
    """Return the key of a name under [compilers], by which `g++-13` also defines `gcc13`."""
    named = parse_named_compiler(name)
    return named.name if named else value_key(name)


def family(text: str) -> str:
    """Return the usual name of a compiler family, such as `gcc` for `g++`."""
    if known := FAMILIES.get(squeezed(text)):
        return known
    advice = suggest_spelling(text, FAMILIES.values())
    raise ValueError(f"unknown compiler family '{text}'. {advice}")


def alias(name: str, program: str, base: Path) -> CompilerRequest:
    """Return the request for a program that the user has named.

    A name like `gcc13` still requires that family and version.
    """
    request = parse_named_compiler(name) or CompilerRequest(name=word(name))
    if is_path(program) and not PureWindowsPath(program).drive:
        program = str(base.absolute() / local_path(program))
    return replace(request, program=program)


def _compiler_at(path: str, base: Path) -> CompilerRequest:
    # The name goes into the cell's id, so it must be the same on every host.
    file = re.sub(r"(?i)\.exe$", "", PureWindowsPath(path).name)
    if parse_named_compiler(file):
        return alias(file, path, base)
    # The name may follow a target triple, as in x86_64-linux-gnu-g++-13.
    known = re.search(rf"(?:^|-)((?:gcc|g\+\+|clang(?:\+\+)?)(?:-?{VERSION})?)$", file)
    name = known[1] if known else re.sub(r"[^\w.]+", "_", file.replace("++", "xx")).lstrip(".")
    return alias(name, path, base)


def std(text: str) -> Value:
    """Read a C++ standard, as a number, `max` or `default`."""
    bare = without_std_prefix(squeezed(text))
    bare = _DRAFTS.get(bare, bare)
    valid = [*map(str, STANDARDS), "max", "default"]
    if bare not in valid:
        raise ValueError(f"unknown C++ standard '{text}'. Choose from: {', '.join(valid)}.")
    return int(bare) if bare.isdecimal() else bare


def without_std_prefix(text: str) -> str:
    """Remove `c++`, `cxx` or `cpp` from the start of each word."""
    return re.sub(r"(?i)(?<![a-z\d])(c\+\+|cxx|cpp)", "", text)


def backend(text: str) -> str:
    """Read a value of the backend axis, by asking each backend in turn."""
    bare = squeezed(text)
    for each in BACKENDS.values():
        if found := each.read_value(text, bare):
            return found
    valid = [each.suggest_value(bare) for each in BACKENDS.values()]
    raise ValueError(f"unknown backend '{text}'. {suggest_spelling(text, valid)}")


def architectures(text: str) -> list[str]:
    """Return the architectures in a list, each in the spelling that its backend keeps."""
    return [name for names in read_architectures(text).values() for name in names]


def glob(axis: str, text: str) -> str:
    """Respell a glob over an axis in the way that the axis's values are spelt."""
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
    """Read a vector instruction set. `none` becomes an empty string, which undoes earlier rules."""
    name = one_of("vector ISA", ("none", *VECTOR_ISAS))(squeezed(text).replace("sse42", "sse4.2"))
    return "" if name == "none" else name


def _sanitizer(text: str) -> str:
    if re.search("(?i)msan|memory", text):
        raise ValueError(
            "MemorySanitizer is not on this axis, since it needs an instrumented C++ library. "
            "Give -fsanitize=memory and that library in the flags of an [[override]]."
        )
    read = one_of("sanitizer", _SANITIZERS)
    names = {_SANITIZERS[read(part)] for part in re.split("[+,]", text)}
    if (tools := sorted(names.intersection(DEVICE_SANITIZERS)))[1:]:
        raise ValueError(
            f"compute-sanitizer runs one tool at a time, so {tools[0]} and {tools[1]} cannot be "
            "joined. Give each as a value of its own."
        )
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
    return one_of("stdlib", ("default", "libstdc++", "libc++"))(re.sub(r"(?i)xx$", "++", text))


def generator(text: str) -> str:
    """Read a CMake generator. A Visual Studio may have its version and year, as CMake names it."""
    bare = squeezed(text)
    if found := re.fullmatch(r"visualstudio(\d\d)(20\d\d)", bare):
        return f"Visual Studio {found[1]} {found[2]}"
    if re.fullmatch("(unix|gnu)?make(files?)?", bare):
        return "Makefiles"
    return one_of("generator", GENERATORS)(text)


def _cmake(text: str) -> str:
    """Read a version of CMake, `minimum` or `default`, or else a word of the user's own."""
    bare = squeezed(re.sub(r"(?<=\d)[-_](?=\d)", ".", text)).removeprefix("cmake")
    bare = bare.removeprefix("v")
    return bare if re.fullmatch(rf"{VERSION}|minimum|default", bare) else word(text)


def is_user_value(axis: str, value: Value) -> bool:
    """Say whether a value means nothing to the harness, and has an effect only through rules."""
    if axis == "cmake":
        return not re.fullmatch(rf"{VERSION}|minimum|default", str(value))
    return axis not in DEFAULTS


def version(text: str) -> str:
    """Read a version number, and drop a leading `>=` or `v`."""
    bare = _with_version(text).removeprefix(">=").removeprefix("v")
    if not re.fullmatch(VERSION, bare):
        raise ValueError(f"'{text}' is not a version. Write one like '11.4'.")
    return bare


def one_of(what: str, valid: Collection[str]) -> Callable[[str], str]:
    """Return a reader that accepts any spelling of one of the valid words."""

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
    "cmake": _cmake,
    **{name: partial(_of_backend_axis, axis) for name, axis in BACKEND_AXES.items()},
}


def value(axis: str, text: str) -> Value:
    """Read a value of any axis except `compiler`."""
    return _READERS.get(axis, word)(text.strip())
