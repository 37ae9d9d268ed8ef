"""Finds the host's compilers, and identifies each by its predefined macros."""

import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from harness.cache import probes
from harness.model.versions import release
from harness.system import process
from harness.toolchains.compilers.base import Compiler, CompilerFamily
from harness.toolchains.compilers.flag_syntax import FlagSyntax, macros_in
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.host import CellUnavailable, PlanningHost
from harness.toolchains.search_paths import versions_in
from harness.toolchains.tables import TABLES

_PLAIN = ("c++", "cc")
_DRIVERS = [*dict.fromkeys(pair for f in FAMILIES.values() for pair in f.drivers), _PLAIN]
_LAUNCHERS = ("ccache", "sccache")
_MACHINES = {"x86_64": "_M_X64", "aarch64": "_M_ARM64", "s390x": ""}
_SYSTEMS = {"_WIN32": "Windows", "__APPLE__": "Darwin"}
_STANDARD_BY_YEAR = ((2024, 26), (2021, 23), (2018, 20), (2015, 17), (2013, 14), (2011, 11))


def host_machine() -> str:
    """Return the host's processor architecture as Linux names it, such as x86_64 or aarch64."""
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


class HostCompilerFinder:
    """A finder of the host's compilers.

    It runs each program at most once, and only for the families that are asked about.
    """

    def __init__(self) -> None:
        self._system = platform.system()
        self._ask = cache(_ask)
        self.of = cache(self._of)
        """This lists a family's compilers, the newest first."""

    def at(self, program: str | Path) -> Compiler:
        """Identify the compiler at a path, or of that name on PATH.

        Raise CellUnavailable if it is missing or unsupported.
        """
        found = shutil.which(program) or shutil.which(f"{program}.exe")
        if not found:
            raise CellUnavailable(f"there is no program at {program}. Install it, or fix the path.")
        # Links stay unresolved: clang++ and ccache's links act on the name that they are run by.
        path = Path(found).absolute()
        # A C driver would compile C++, but not link its library.
        answer = self._ask(next(_siblings(path, to_c=False), path), "c++")
        if isinstance(answer, str):
            raise CellUnavailable(answer)
        return answer

    def default(self) -> Compiler | None:
        """Return the compiler that CXX or CC names, else `c++`, else one of a usual family."""
        if named := _from_environment("CXX") or _from_environment("CC"):
            if " -" in named:
                raise CellUnavailable(f"CXX or CC has flags ({named}). Move them to CXXFLAGS.")
            try:
                return self.at(named)
            except CellUnavailable as error:
                raise CellUnavailable(f"CXX or CC names {named}, but {error}") from None
        if self._system != "Windows":
            with suppress(CellUnavailable):
                return self.at("c++")
        usual = TABLES["families_of"].get(self._system, ())
        return next((found for name in usual for found in self.of(FAMILIES[name])), None)

    def c_compiler(self, compiler: Compiler) -> Path | None:
        """Find a C compiler that reports the same family and version as this C++ compiler."""

        def candidates() -> Iterator[Path]:
            assert compiler.cxx
            yield from _siblings(compiler.cxx, to_c=True)
            yield from _siblings(compiler.cxx.resolve(), to_c=True)
            yield from _named_by("CC")
            for other in self.of(compiler.family):
                if other.cxx and str(other) == str(compiler):
                    yield from _siblings(other.cxx, to_c=True)

        return next((cc for cc in candidates() if str(self._ask(cc, "c")) == str(compiler)), None)

    def _of(self, family: CompilerFamily) -> list[Compiler]:
        """List a family's compilers, the newest first, and equal versions by preference."""
        paths = _named_by("CXX")
        paths += [cxx for cc in _named_by("CC") for cxx in _siblings(cc, to_c=False)]
        directories = [*map(Path, os.get_exec_path()), *family.directories(self._system)]
        for directory in {directory.resolve(): None for directory in directories}:
            paths += versions_in(directory, [*(cxx for cxx, _ in family.drivers), _PLAIN[0]])
        answers = (self._ask(path, "c++") for path in paths)
        found = [each for each in answers if isinstance(each, Compiler) and each.family is family]
        return sorted(found, key=lambda compiler: release(compiler.version), reverse=True)


def host_compilers(host: PlanningHost) -> HostCompilerFinder:
    """Return the finder of compilers that all copies of this host share."""
    return host.remember(HostCompilerFinder)


def _from_environment(variable: str) -> str:
    """Return the variable's value, without a launcher such as ccache in front."""
    value = os.getenv(variable, "").strip()
    first, _, rest = value.partition(" ")
    return rest.strip() if rest and Path(first).stem in _LAUNCHERS else value


def _named_by(variable: str) -> list[Path]:
    """Return the program that an environment variable names, in a list of at most one."""
    found = shutil.which(_from_environment(variable))
    return [Path(found).absolute()] if found else []


def _siblings(path: Path, *, to_c: bool) -> Iterator[Path]:
    """Yield the other language's driver beside this one, such as g++-13 for gcc-13."""
    for cxx, cc in _DRIVERS:
        old, new = (cxx, cc) if to_c else (cc, cxx)
        name, count = re.subn(rf"(?<![a-z]){re.escape(old)}(?![a-z+]|-cl)", new, path.name)
        if count and path.with_name(name).is_file():
            yield path.with_name(name)


def _is_real_compiler(path: Path) -> bool:
    """Tell whether the path is a compiler's own executable, so that its answers can be cached.

    A script, a link to ccache or one of Apple's shims may lead to another compiler tomorrow.
    """
    with suppress(OSError), path.open("rb") as file:
        is_a_compiler = re.search(r"g\+\+|gcc|clang|icp?x", path.resolve().name)
        return bool(is_a_compiler) and file.read(4) == b"\x7fELF"
    return False


def _ask(path: Path, language: str) -> Compiler | str:
    """Identify a compiler by its predefined macros, or return a message if that fails."""
    named = (f for f in FAMILIES.values() for cxx, _ in f.drivers if _is_named(path, cxx))
    syntaxes = {f.syntax.name: f.syntax for f in (*named, *FAMILIES.values())}
    complaints = []
    for syntax in syntaxes.values():
        if isinstance(answer := _ask_in(syntax, path, language), Compiler):
            return answer
        complaints.append(answer)
    return complaints[0]


def _is_named(path: Path, driver: str) -> bool:
    return bool(re.match(rf"{re.escape(driver)}(?![a-z+]|-cl)", path.name))


def _ask_in(syntax: FlagSyntax, path: Path, language: str) -> Compiler | str:
    """Identify a compiler with the flags of one syntax, or return a message if that fails."""
    command = syntax.macros_command(path, language)
    ask = partial(process.query_process, command)
    answer = probes.cached_output(command, [path], ask) if _is_real_compiler(path) else ask()
    if not answer.ok:
        detail = answer.output.strip().partition("\n")[0].strip() or answer.ending
        return f"{path} does not work as a compiler ({detail}). Repair it, or name another."
    macros = macros_in(answer.output)
    for family in FAMILIES.values():
        if family.syntax.name == syntax.name and (version := family.version(macros)):
            return _described(family, version, path, macros)
    return f"{path} is not one of the supported compilers: {', '.join(FAMILIES)}. Name another."


def _described(
    family: CompilerFamily, version: str, path: Path, macros: Mapping[str, str]
) -> Compiler:
    """Build the description of a compiler from its predefined macros."""
    # By default, MSVC's __cplusplus does not reflect the standard in use.
    year = int(macros.get("_MSVC_LANG", macros.get("__cplusplus", "0"))[:4])
    machines = (m for m, other in _MACHINES.items() if f"__{m}__" in macros or other in macros)
    return Compiler(
        family=family,
        version=version,
        system=next((name for macro, name in _SYSTEMS.items() if macro in macros), "Linux"),
        cxx=path,
        default_std=next((std for since, std in _STANDARD_BY_YEAR if year >= since), 98),
        machine=next(machines, "another"),
    )
