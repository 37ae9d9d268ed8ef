"""Axis values as people write them, brought to the one spelling that ids use.

Each function raises ValueError, and its caller says where the value stood.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from harness.model import architectures
from harness.model.errors import suggest
from harness.model.matrix import CompilerRequest, Value

VERSION = r"\d+(?:\.\d+)*"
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
BACKEND_KINDS = ("cpu", "cuda", "hip", "sycl", "metal")
CUDA_COMPONENTS = (
    "cublas",
    "cufft",
    "cupti",
    "curand",
    "cusolver",
    "cusparse",
    "nvml",
    "nvrtc",
    "nvtx",
)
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
# Ids become folder names, session names and globs.
_ID_WORD = re.compile(r"\w[\w.+-]*")


def squeezed(text: str) -> str:
    return re.sub(r"[\s_-]", "", text).lower()


def word(text: str) -> str:
    if not _ID_WORD.fullmatch(text):
        raise ValueError(
            f"'{text}' cannot be part of a cell id. Use letters, digits and . + - _ only."
        )
    return text


def named_compiler(text: str) -> CompilerRequest | None:
    """The request that a name like `g++-13` makes, if it is such a name."""
    found = re.fullmatch(
        rf"([a-z+]+)({VERSION})?", _MINGW.sub("mingw", squeezed(text).removesuffix(".exe"))
    )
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


def compiler(text: str, aliases: Mapping[str, CompilerRequest], base: Path) -> CompilerRequest:
    if is_path(text):
        return _compiler_at(text, base)
    if squeezed(text) == "host":
        return CompilerRequest(name="host")
    if request := aliases.get(squeezed(text)) or named_compiler(text):
        return request
    version = "".join(re.findall(rf"{VERSION}$", text))
    valid = [family + version for family in FAMILIES.values()]
    valid += ["host", *(alias.name for alias in aliases.values())]
    raise ValueError(
        f"unknown compiler '{text}'. {suggest(text, valid)} "
        "Any other compiler is given by its path, or named under [compilers]."
    )


def alias(name: str, program: str, base: Path) -> CompilerRequest:
    """A compiler under a name of the user's. A name like `gcc13` is still held to its word."""
    said = named_compiler(name) or CompilerRequest(name=word(name))
    if is_path(program) and not PureWindowsPath(program).drive:
        program = str(base.absolute() / Path(program).expanduser())
    return replace(said, program=program)


def _compiler_at(path: str, base: Path) -> CompilerRequest:
    # The same on every host, since it goes into the id.
    file = re.sub(r"(?i)\.exe$", "", PureWindowsPath(path).name)
    if named_compiler(file):
        return alias(file, path, base)
    # The name may follow a target triple, as in x86_64-linux-gnu-g++-13.
    known = re.search(rf"(?:^|-)((?:gcc|g\+\+|clang(?:\+\+)?)(?:-?{VERSION})?)$", file)
    name = known[1] if known else re.sub(r"[^\w.]+", "_", file.replace("++", "xx")).lstrip(".")
    return alias(name, path, base)


def std(text: str) -> Value:
    bare = re.sub(r"^(c\+\+|cxx|cpp)", "", squeezed(text))
    valid = [*map(str, STANDARDS), "max", "default"]
    if bare not in valid:
        raise ValueError(f"unknown C++ standard '{text}'. Choose from: {', '.join(valid)}.")
    return int(bare) if bare.isdecimal() else bare


def backend(text: str) -> str:
    bare = squeezed(text)
    if bare in ("cpu", "sycl", "metal"):
        return bare
    if hip := re.fullmatch(r"(?:hip)?(gfx[0-9a-f]+(?:\+gfx[0-9a-f]+)*)", bare):
        return f"hip-{hip[1]}"
    one = r"(?:[3-9]\d|[1-9]\d\d)[af]?"
    if re.fullmatch(rf"(cuda(sm)?|sm){one}(\+(sm)?{one})*(\+ptx)?", bare):
        names = sorted(set(re.findall(one, bare)), key=lambda n: (int(n.rstrip("af")), n))
        return "cuda-" + "+".join(f"sm{name}" for name in names) + "+ptx" * bare.endswith("ptx")
    if bare in ("native", "cudanative", "arch=native"):
        return "cuda-native"
    with suppress(ValueError):
        if found := architectures.read(re.sub(r"(?i)^\s*cuda[-_ ]*", "", text)):
            return architectures.as_backend(found)
    number = "".join(re.findall(one, bare)[:1]) or "90"
    valid = ["cpu", f"cuda-sm{number}", "hip-gfx942", "sycl", "metal"]
    raise ValueError(f"unknown backend '{text}'. {suggest(text, valid)}")


def supported_architectures(text: str) -> list[str]:
    """AMD's as they are, and CUDA's as torch spells them."""
    amd = architectures.AMD
    cuda = architectures.read(amd.sub(" ", text))
    return [*(each.for_torch for each in cuda), *map(str.lower, amd.findall(text))]


def vector_isa(text: str) -> str:
    """Empty for `none`, which takes an earlier rule back."""
    name = _one_of("vector ISA", "none", *VECTOR_ISAS)(re.sub(r"(?i)sse4_?2", "sse4.2", text))
    return "" if name == "none" else name


def _sanitizer(text: str) -> str:
    names = {_SANITIZERS[_one_of("sanitizer", *_SANITIZERS)(p)] for p in re.split("[+,]", text)}
    return "+".join(sorted(names - {"none"})) or "none"


def _cuda(text: str) -> str:
    if not re.fullmatch(rf"{VERSION}|default", text):
        raise ValueError(f"'{text}' is not a CUDA version. Write one like '12.9' or '13'.")
    return text


def _one_of(what: str, *valid: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        for choice in valid:
            if squeezed(choice) == squeezed(text):
                return choice
        raise ValueError(f"unknown {what} '{text}'. {suggest(text, valid)}")

    return read


_READERS: Mapping[str, Callable[[str], Value]] = {
    "std": std,
    "backend": backend,
    "config": _one_of("config", *CONFIGS),
    "sanitizer": _sanitizer,
    "stdlib": _one_of("stdlib", "default", "libstdc++", "libc++"),
    "cuda": _cuda,
    "cuda_compiler": _one_of("CUDA compiler", "nvcc", "clang"),
}


def value(axis: str, text: str) -> Value:
    """A value of any axis but `compiler`."""
    return _READERS.get(axis, word)(text.strip())
