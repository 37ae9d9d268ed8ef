"""Finds the host's compilers, and identifies each by asking it."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from harness.model.versions import release
from harness.system import probes, process
from harness.toolchains.families import FAMILIES
from harness.toolchains.families.base import Family
from harness.toolchains.parts import Unavailable

_DRIVERS = [*((family.cxx, family.cc) for family in FAMILIES.values()), ("c++", "cc")]
_CXX_NAME = re.compile(rf"({'|'.join(re.escape(cxx) for cxx, _ in _DRIVERS)})(-?[\d.]+)?")
_LAUNCHERS = ("ccache", "sccache")
_MACHINES = ("x86_64", "aarch64", "s390x")
_STANDARD_BY_YEAR = ((2024, 26), (2021, 23), (2018, 20), (2015, 17), (2013, 14), (2011, 11))


@dataclass(frozen=True, kw_only=True)
class Compiler:
    family: Family
    version: str
    cxx: Path | None = None
    """None until it is installed."""
    default_std: int | None = None
    machine: str | None = None
    """The processor that it compiles for."""

    def __str__(self) -> str:
        return f"{self.family.name} {self.version}"


class HostCompilers:
    """Asks each program at most once."""

    def __init__(self) -> None:
        self._ask = cache(_ask)

    def at(self, program: str | Path) -> Compiler:
        """The compiler at a path, or of that name on PATH."""
        found = shutil.which(program)
        if not found:
            raise Unavailable(f"there is no program at {program}. Correct the path, or install it.")
        # Links stay unresolved: clang++ and ccache's links act on the name that they are run by.
        path = Path(found).absolute()
        # A C driver would compile C++, but not link its library.
        answer = self._ask(next(_siblings(path, to_c=False), path), "c++")
        if isinstance(answer, str):
            raise Unavailable(answer)
        return answer

    def default(self) -> Compiler | None:
        """The one that the environment names, else `c++`, else the newest."""
        if named := _from_environment("CXX") or _from_environment("CC"):
            if " -" in named:
                raise Unavailable(f"CXX or CC has flags in it ({named}). Move them to CXXFLAGS.")
            try:
                return self.at(named)
            except Unavailable as error:
                raise Unavailable(f"CXX or CC names {named}, but {error}") from None
        plain = (c for c in self._found if c.cxx and c.cxx.name == "c++")
        return next(plain, None) or next(iter(self.newest_first), None)

    @cached_property
    def newest_first(self) -> list[Compiler]:
        return sorted(self._found, key=lambda compiler: release(compiler.version), reverse=True)

    def c_compiler(self, compiler: Compiler) -> Path | None:
        """A C compiler that says it is of the same family and version."""

        def candidates() -> Iterator[Path]:
            assert compiler.cxx
            yield from _siblings(compiler.cxx, to_c=True)
            yield from _siblings(compiler.cxx.resolve(), to_c=True)
            yield from _named_by("CC")
            for other in self._found:
                if other.cxx and str(other) == str(compiler):
                    yield from _siblings(other.cxx, to_c=True)

        return next((cc for cc in candidates() if str(self._ask(cc, "c")) == str(compiler)), None)

    @cached_property
    def _found(self) -> list[Compiler]:
        """In order of preference among equal versions."""
        paths = _named_by("CXX")
        paths += [cxx for cc in _named_by("CC") for cxx in _siblings(cc, to_c=False)]
        folders = [Path(folder).absolute() for folder in os.get_exec_path()]
        folders += [f for family in FAMILIES.values() for h in family.homes for f in _homes(h)]
        for folder in {folder.resolve(): None for folder in folders}:
            named = (path for path in folder.glob("*++*") if _CXX_NAME.fullmatch(path.name))
            paths += sorted(named, key=lambda path: (path.name.startswith("c++"), path.name))
        answers = (self._ask(path, "c++") for path in paths)
        return [answer for answer in answers if isinstance(answer, Compiler)]


def _homes(pattern: str) -> list[Path]:
    return sorted(Path("/").glob(pattern))


def _from_environment(variable: str) -> str:
    """The variable's value, without a launcher in front."""
    value = os.getenv(variable, "").strip()
    first, _, rest = value.partition(" ")
    return rest.strip() if rest and Path(first).name in _LAUNCHERS else value


def _named_by(variable: str) -> list[Path]:
    found = shutil.which(_from_environment(variable))
    return [Path(found).absolute()] if found else []


def _siblings(path: Path, *, to_c: bool) -> Iterator[Path]:
    """The other language's driver beside this one: g++-13 for gcc-13, or the reverse."""
    for cxx, cc in _DRIVERS:
        old, new = (cxx, cc) if to_c else (cc, cxx)
        name = re.sub(rf"(?<![a-z]){re.escape(old)}(?![a-z+])", new, path.name)
        if name != path.name and path.with_name(name).is_file():
            yield path.with_name(name)


def _speaks_for_itself(path: Path) -> bool:
    """A script, or a link to ccache, may lead to another compiler tomorrow."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"\x7fELF" and bool(
            re.search(r"g\+\+|gcc|clang", path.resolve().name)
        )
    return False


def _ask(path: Path, language: str) -> Compiler | str:
    """The compiler that its predefined macros show it to be, or why it is none."""
    command: list[str | Path] = [path, "-x", language, "-dM", "-E", os.devnull]
    ask = partial(process.ask, command)
    answer = probes.kept(command, [path], ask) if _speaks_for_itself(path) else ask()
    macros = dict(re.findall(r"^#define (\w+) (.*)$", answer.output, re.MULTILINE))
    if not answer.ok:
        said = answer.output.strip().partition("\n")[0] or answer.ending
        return f"{path} does not work as a compiler ({said}). Repair it, or name another."
    for family in FAMILIES.values():
        if version := family.version(macros):
            year = int(macros.get("__cplusplus", "0")[:4])
            std = next((std for since, std in _STANDARD_BY_YEAR if year >= since), 98)
            machine = next((name for name in _MACHINES if f"__{name}__" in macros), "another")
            return Compiler(
                family=family, version=version, cxx=path, default_std=std, machine=machine
            )
    return f"{path} is not one of the supported compilers: {', '.join(FAMILIES)}. Name another."
