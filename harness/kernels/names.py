"""Turns the symbols of device code into names that do not depend on a file's path."""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping

from harness.system import process

# nvcc makes these parts unique with the name of the file and a hash of its path.
_FILE_SCOPE = re.compile(r"(\d+)(_GLOBAL__N_|_INTERNAL_)")
_STATIC_PREFIX = re.compile(r"__nv_static_(\d+)_")
_CLANG_SUFFIX = re.compile(r"(?:\.|__)(?:static|intern|anon)(?:\.|__)[0-9a-f]+$")
_STAND_INS = {"_GLOBAL__N_": "12_GLOBAL__N_1", "_INTERNAL_": "9_INTERNAL"}
_DEMANGLERS = (("c++filt", "--no-recurse-limit", "-n"), ("c++filt", "-n"), ("llvm-cxxfilt", "-n"))


def portable_symbol(symbol: str) -> str:
    """Return a mangled name without the parts that say which file defines it."""
    if prefix := _STATIC_PREFIX.match(symbol):
        symbol = symbol[prefix.end() + int(prefix[1]) + 1 :]
    symbol, start = _CLANG_SUFFIX.sub("", symbol), 0
    while "_Z" in symbol and (found := _FILE_SCOPE.search(symbol, start)):
        # Only the last digits are the length, if the name before them ends in a digit.
        digits = found[1][-3:]
        while len(digits) > 2 and not _ends_a_name(symbol, found.start(2) + int(digits)):
            digits = digits[1:]
        head = symbol[: found.start(2) - len(digits)] + _STAND_INS[found[2]]
        symbol, start = head + symbol[found.start(2) + int(digits) :], len(head)
    return symbol


def _ends_a_name(symbol: str, at: int) -> bool:
    return at < len(symbol) and (symbol[at].isdigit() or symbol[at] in "LU")


def readable_names(symbols: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    """Map each symbol to its name in C++. With no demangler on PATH, the name stays mangled."""
    portable = {symbol: portable_symbol(symbol) for symbol in symbols}
    names: dict[str, str] = {}
    for batch in _batches(sorted({name for name in portable.values() if name.startswith("_Z")})):
        names.update(zip(batch, _demangle(batch, env), strict=True))
    return {s: names.get(name, name).replace("_INTERNAL::", "") for s, name in portable.items()}


def _batches(names: list[str]) -> Iterator[list[str]]:
    start, length = 0, 0
    for index, name in enumerate(names):
        if length and length + len(name) > process.LONGEST_COMMAND // 2:
            yield names[start:index]
            start, length = index, 0
        length += len(name) + 1
    if length:
        yield names[start:]


def _demangle(names: list[str], env: Mapping[str, str]) -> list[str]:
    for name, *flags in (*_DEMANGLERS, ("cu++filt",)):
        if program := shutil.which(name, path=env.get("PATH")):
            result = process.run_process([program, *flags, *names], env=env, keep=2**31)
            if result.ok and len(lines := result.output.splitlines()) == len(names):
                return lines
    return names
