"""Examines the host: what it has, what can be installed on it, and what is missing."""

import os
import platform
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from harness.backends import BACKENDS
from harness.backends.base import Backend
from harness.cmake.tree import program
from harness.model.matrix import Cell, CompilerRequest
from harness.model.results import FORMAT, Device
from harness.model.versions import release
from harness.record.masking import Mask
from harness.system import usage
from harness.system.files import cache_folder
from harness.system.limits import Limits
from harness.toolchains import ccache, conda, variants, wine
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.backends.base import Demands
from harness.toolchains.choice import choose
from harness.toolchains.compilers import host_compilers, host_machine
from harness.toolchains.families import FAMILIES
from harness.toolchains.families.base import Compiler, Family
from harness.toolchains.host import Host
from harness.toolchains.parts import Excluded, Unavailable
from harness.toolchains.places import program_in
from harness.toolchains.tables import TABLES


class Machine(Struct, frozen=True, kw_only=True):
    system: str
    processor: str
    cores: int
    memory: int
    cache: str
    cache_free: int
    cache_limit: int


class Program(Struct, frozen=True, kw_only=True):
    name: str
    version: str | None
    path: str | None


class FoundCompiler(Program, frozen=True, kw_only=True):
    standards: Sequence[int]


class Toolkit(Program, frozen=True, kw_only=True):
    host_compilers: dict[str, str] = {}
    """A version specifier by family. This and the rest are known of CUDA only."""
    accepts: Sequence[str] = ()
    """Of the compilers that were found."""
    highest_standard: int | None = None
    architectures: Sequence[str] = ()


class Remark(Struct, frozen=True, kw_only=True):
    name: str
    text: str


class Findings(Struct, kw_only=True):
    format: int = FORMAT
    host: Machine
    compilers: list[FoundCompiler] = []
    toolkits: list[Toolkit] = []
    devices: dict[str, Sequence[Device]] = {}
    """By backend."""
    tools: list[Program] = []
    installable: list[Remark] = []
    missing: list[Remark] = []
    errors: Sequence[str] = ()


def examine(*, offline: bool) -> Findings:
    """It installs nothing. Unless `offline`, it asks conda-forge what it has."""
    return _Doctor(Host(offline=offline)).examine()


class _Doctor:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._findings = Findings(host=_machine())
        self._prefixes = conda.installed_prefixes()
        self._compilers: list[Compiler] = []
        """Those that are here, and those that could be."""

    def examine(self) -> Findings:
        for family in FAMILIES.values():
            self._family(family)
        for backend in BACKENDS.values():
            if backend.has_device_code:
                self._backend(backend)
        self._tools()
        self._findings.errors = [*map(Mask(os.environ.items()).text, self._host.errors)]
        return self._findings

    def _family(self, family: Family) -> None:
        # One compiler often has several names.
        found: dict[object, Compiler] = {}
        for each in [*host_compilers(self._host).of(family), *self._in_cache(family)]:
            found.setdefault((each.version, each.cxx and each.cxx.resolve()), each)
        here = list(found.values())
        self._compilers += here
        self._findings.compilers += [
            FoundCompiler(
                name=family.name,
                version=c.version,
                path=str(c.cxx),
                standards=variants.standards(c),
            )
            for c in here
        ]
        usual = TABLES["default"].get(family.name)
        text = "any version that conda-forge has, when a cell names it"
        if not here:
            request = CompilerRequest(name=family.name, family=family.name, version=usual)
            try:
                self._compilers.append(choose(request, {}, self._host, libcxx=False).compiler)
            except Unavailable as refusal:
                self._findings.missing.append(Remark(name=family.name, text=str(refusal)))
                return
            text = f"{self._compilers[-1]}, or {text}"
        if usual and family.packages(usual, self._host.system):
            self._findings.installable.append(Remark(name=family.name, text=text))

    def _in_cache(self, family: Family) -> Iterator[Compiler]:
        """A prefix also holds the compilers that its own depends on, which no cell would use."""
        named = re.compile(rf"{re.escape(family.name)}-\d")
        found = []
        for prefix in (prefix for prefix in self._prefixes if named.match(prefix.name)):
            if cxx := next(filter(None, (program_in(prefix, n) for n, _ in family.drivers)), None):
                with suppress(Unavailable):
                    found.append(host_compilers(self._host).at(cxx))
        yield from sorted(found, key=lambda compiler: release(compiler.version), reverse=True)

    def _backend(self, backend: Backend) -> None:
        toolchain, findings, host = backend_toolchain(backend.kind), self._findings, self._host
        toolkits = toolchain.toolkits(host)
        for each in toolkits:
            more = toolchain.describe(each, self._compilers, host)
            version, path = each.version, _text(each.program)
            findings.toolkits += [Toolkit(name=backend.title, version=version, path=path, **more)]
        if toolkits and toolchain.other_releases:
            findings.installable.append(Remark(name=backend.title, text=toolchain.other_releases))
        findings.devices[backend.kind] = toolchain.devices(os.environ, host)
        if not any(each.program for each in toolkits):
            self._try(backend)

    def _try(self, backend: Backend) -> None:
        """Plans a cell of it with one compiler after another, to hear what that would take."""
        toolchain = backend_toolchain(backend.kind)
        axes = {"backend": toolchain.doctor_value or backend.examples[0]}
        cell = Cell(id="", axes=axes, compiler=CompilerRequest(name="host"))
        refusals: list[Exception] = []
        for compiler in self._compilers:
            try:
                equipment = toolchain.equip(cell, compiler, None, Demands(), self._host)
            except (Excluded, Unavailable) as refusal:
                refusals.append(refusal)
                continue
            names = [] if compiler.cxx else [str(compiler)]
            names += [install.name for part in equipment.parts for install in part.installs]
            if names:
                self._findings.installable.append(Remark(name=backend.title, text=", ".join(names)))
            else:
                version, path = equipment.version, _text(equipment.program)
                self._findings.toolkits += [Toolkit(name=backend.title, version=version, path=path)]
            return
        refusals.sort(key=lambda refusal: isinstance(refusal, Excluded))
        text = str(refusals[0]) if refusals else "it needs a compiler. Install one of the above."
        self._findings.missing.append(Remark(name=backend.title, text=text))

    def _tools(self) -> None:
        findings = self._findings
        ccaches = [shutil.which("ccache"), *(program_in(each, "ccache") for each in self._prefixes)]
        paths = {
            "cmake": program("cmake"),
            "ninja": program("ninja"),
            "ccache": next(
                (p for p in ccaches if p and ccache.is_trusted(Path(p), self._host)), None
            ),
            "git": shutil.which("git"),
        }
        findings.tools += [
            Program(name=name, version=self._version(path), path=str(path))
            for name, path in paths.items()
            if path
        ]
        if not paths["ccache"]:
            findings.installable.append(Remark(name="ccache", text="at the first run online"))
        if not paths["git"]:
            text = "install it, for dependencies from git and for the commit in reports."
            findings.missing.append(Remark(name="git", text=text))
        if self._host.system == "Windows":
            return
        if found := wine.find(self._host):
            findings.tools.append(Program(name="wine", version=found[1], path=str(found[0])))
        else:
            text = "cells for Windows are built, but not run. Install Wine, or set WINELOADER."
            findings.missing.append(Remark(name="wine", text=text))

    def _version(self, path: str | Path) -> str | None:
        found = re.search(r"(\d+(?:\.\d+)+)", self._host.ask(path, "--version").output)
        return found[1] if found else None


def _machine() -> Machine:
    limits, cache = Limits(), cache_folder()
    existing = next(folder for folder in (cache, *cache.parents) if folder.exists())
    return Machine(
        system=platform.system(),
        processor=host_machine(),
        cores=limits.cores(),
        memory=limits.memory().total,
        cache=str(cache),
        cache_free=shutil.disk_usage(existing).free,
        cache_limit=usage.limit(),
    )


def _text(path: Path | None) -> str | None:
    return str(path) if path else None
