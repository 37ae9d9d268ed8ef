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
from harness.cache import eviction
from harness.cmake import build_tool_path
from harness.model.matrix import Cell, CompilerRequest
from harness.model.results import FORMAT, GpuDevice
from harness.model.versions import release
from harness.results import SecretRedactor
from harness.system.files import cache_dir
from harness.system.limits import HostLimits
from harness.toolchains import (
    FAMILIES,
    TABLES,
    CellExcluded,
    CellUnavailable,
    Compiler,
    CompilerFamily,
    PlanningHost,
    SdkRequest,
    backend_toolchain,
    choose_compiler,
    find_wine,
    host_compilers,
    host_machine,
    installed_prefixes,
    is_ccache_trusted,
    program_in,
    supported_standards,
)


class HostSummary(Struct, frozen=True, kw_only=True):
    system: str
    processor: str
    cores: int
    memory: int
    cache: str
    cache_free: int
    cache_limit: int


class FoundProgram(Struct, frozen=True, kw_only=True):
    name: str
    version: str | None
    path: str | None


class FoundCompiler(FoundProgram, frozen=True, kw_only=True):
    standards: Sequence[int]


class FoundSdk(FoundProgram, frozen=True, kw_only=True):
    host_compilers: dict[str, str] = {}
    """A version specifier by family. This and the rest are known of CUDA only."""
    accepts: Sequence[str] = ()
    """Of the compilers that were found."""
    highest_standard: int | None = None
    architectures: Sequence[str] = ()


class DoctorRemark(Struct, frozen=True, kw_only=True):
    name: str
    text: str


class DoctorReport(Struct, kw_only=True):
    format: int = FORMAT
    host: HostSummary
    compilers: list[FoundCompiler] = []
    toolkits: list[FoundSdk] = []
    devices: dict[str, Sequence[GpuDevice]] = {}
    """By backend."""
    tools: list[FoundProgram] = []
    installable: list[DoctorRemark] = []
    missing: list[DoctorRemark] = []
    errors: Sequence[str] = ()


def examine_host(*, offline: bool) -> DoctorReport:
    """It installs nothing. Unless `offline`, it asks conda-forge what it has."""
    return _Doctor(PlanningHost(offline=offline)).examine()


class _Doctor:
    def __init__(self, host: PlanningHost) -> None:
        self._host = host
        self._findings = DoctorReport(host=_machine())
        self._prefixes = installed_prefixes()
        self._compilers: list[Compiler] = []
        """Those that are here, and those that could be."""

    def examine(self) -> DoctorReport:
        for family in FAMILIES.values():
            self._family(family)
        for backend in BACKENDS.values():
            if backend.has_device_code:
                self._backend(backend)
        self._tools()
        self._findings.errors = [*map(SecretRedactor(os.environ.items()).text, self._host.errors)]
        return self._findings

    def _family(self, family: CompilerFamily) -> None:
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
                standards=supported_standards(c),
            )
            for c in here
        ]
        usual = TABLES["default"].get(family.name)
        text = "any version that conda-forge has, when a cell names it"
        if not here:
            request = CompilerRequest(name=family.name, family=family.name, version=usual)
            try:
                self._compilers.append(
                    choose_compiler(request, {}, self._host, libcxx=False).compiler
                )
            except CellUnavailable as refusal:
                self._findings.missing.append(DoctorRemark(name=family.name, text=str(refusal)))
                return
            text = f"{self._compilers[-1]}, or {text}"
        if usual and family.packages(usual, self._host.system):
            self._findings.installable.append(DoctorRemark(name=family.name, text=text))

    def _in_cache(self, family: CompilerFamily) -> Iterator[Compiler]:
        """A prefix also holds the compilers that its own depends on, which no cell would use."""
        named = re.compile(rf"{re.escape(family.name)}-\d")
        found = []
        for prefix in (prefix for prefix in self._prefixes if named.match(prefix.name)):
            if cxx := next(filter(None, (program_in(prefix, n) for n, _ in family.drivers)), None):
                with suppress(CellUnavailable):
                    found.append(host_compilers(self._host).at(cxx))
        yield from sorted(found, key=lambda compiler: release(compiler.version), reverse=True)

    def _backend(self, backend: Backend) -> None:
        toolchain, findings, host = backend_toolchain(backend.kind), self._findings, self._host
        toolkits = toolchain.toolkits(host)
        for each in toolkits:
            more = toolchain.describe(each, self._compilers, host)
            version, path = each.version, _text(each.program)
            findings.toolkits += [FoundSdk(name=backend.title, version=version, path=path, **more)]
        if toolkits and toolchain.other_releases:
            findings.installable.append(
                DoctorRemark(name=backend.title, text=toolchain.other_releases)
            )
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
                equipment = toolchain.resolve_sdk(SdkRequest(cell, compiler, self._host))
            except (CellExcluded, CellUnavailable) as refusal:
                refusals.append(refusal)
                continue
            names = [] if compiler.cxx else [str(compiler)]
            names += [install.name for install in equipment.settings.installs]
            if names:
                self._findings.installable.append(
                    DoctorRemark(name=backend.title, text=", ".join(names))
                )
            else:
                version, path = equipment.version, _text(equipment.program)
                self._findings.toolkits += [
                    FoundSdk(name=backend.title, version=version, path=path)
                ]
            return
        refusals.sort(key=lambda refusal: isinstance(refusal, CellExcluded))
        text = str(refusals[0]) if refusals else "it needs a compiler. Install one of the above."
        self._findings.missing.append(DoctorRemark(name=backend.title, text=text))

    def _tools(self) -> None:
        findings = self._findings
        ccaches = [shutil.which("ccache"), *(program_in(each, "ccache") for each in self._prefixes)]
        paths = {
            "cmake": build_tool_path("cmake"),
            "ninja": build_tool_path("ninja"),
            "ccache": next(
                (p for p in ccaches if p and is_ccache_trusted(Path(p), self._host)), None
            ),
            "git": shutil.which("git"),
        }
        findings.tools += [
            FoundProgram(name=name, version=self._version(path), path=str(path))
            for name, path in paths.items()
            if path
        ]
        if not paths["ccache"]:
            findings.installable.append(DoctorRemark(name="ccache", text="at the first run online"))
        if not paths["git"]:
            text = "install it, for dependencies from git and for the commit in reports."
            findings.missing.append(DoctorRemark(name="git", text=text))
        if self._host.system == "Windows":
            return
        if found := find_wine(self._host):
            findings.tools.append(FoundProgram(name="wine", version=found[1], path=str(found[0])))
        else:
            text = "cells for Windows are built, but not run. Install Wine, or set WINELOADER."
            findings.missing.append(DoctorRemark(name="wine", text=text))

    def _version(self, path: str | Path) -> str | None:
        found = re.search(r"(\d+(?:\.\d+)+)", self._host.ask(path, "--version").output)
        return found[1] if found else None


def _machine() -> HostSummary:
    limits, cache = HostLimits(), cache_dir()
    existing = next(directory for directory in (cache, *cache.parents) if directory.exists())
    return HostSummary(
        system=platform.system(),
        processor=host_machine(),
        cores=limits.cores(),
        memory=limits.memory().total,
        cache=str(cache),
        cache_free=shutil.disk_usage(existing).free,
        cache_limit=eviction.limit(),
    )


def _text(path: Path | None) -> str | None:
    return str(path) if path else None
