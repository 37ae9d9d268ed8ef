"""Examines the host: what it has, what can be installed on it, and what is missing."""

import os
import platform
import re
import shutil
from collections.abc import Sequence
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
    """The host's system, processor and memory, and the space for its cache. Sizes are in bytes."""

    system: str
    processor: str
    cores: int
    memory: int
    cache: str
    cache_free: int
    cache_limit: int


class FoundProgram(Struct, frozen=True):
    """A program that `harness doctor` found on the host."""

    name: str
    version: str | None
    path: str | None


class FoundCompiler(FoundProgram, frozen=True):
    """A compiler that was found on the host, with the C++ standards that it supports."""

    standards: Sequence[int]


class FoundSdk(FoundProgram, frozen=True, kw_only=True):
    """A GPU toolkit that was found on the host. Its own fields are known only for CUDA."""

    host_compilers: dict[str, str] = {}
    """This maps each compiler family to a specifier of the versions that the toolkit accepts."""
    accepts: Sequence[str] = ()
    """The toolkit accepts these of the compilers that were found."""
    highest_standard: int | None = None
    architectures: Sequence[str] = ()


class DoctorRemark(Struct, frozen=True):
    """A line of the report about something that is missing, or that can be installed."""

    name: str
    text: str


class DoctorReport(Struct, kw_only=True):
    """Everything that `harness doctor` found. Encoded, it is the command's JSON output."""

    format: int = FORMAT
    host: HostSummary
    compilers: list[FoundCompiler] = []
    toolkits: list[FoundSdk] = []
    devices: dict[str, Sequence[GpuDevice]] = {}
    """These are the host's GPUs, by backend."""
    tools: list[FoundProgram] = []
    installable: list[DoctorRemark] = []
    missing: list[DoctorRemark] = []
    errors: Sequence[str] = ()


def examine_host(*, offline: bool) -> DoctorReport:
    """Examine the host, and install nothing. Unless `offline`, ask conda-forge what it has."""
    return _HostExaminer(PlanningHost(offline=offline)).examine()


class _HostExaminer:
    """A search of the host for compilers, toolkits and tools, which fills in a DoctorReport."""

    def __init__(self, host: PlanningHost) -> None:
        self._host = host
        self._report = DoctorReport(host=_host_summary())
        self._prefixes = installed_prefixes()
        self._compilers: list[Compiler] = []
        """These compilers are on the host, or could be installed."""

    def examine(self) -> DoctorReport:
        for family in FAMILIES.values():
            self._examine_family(family)
        for backend in BACKENDS.values():
            if backend.has_device_code:
                self._examine_backend(backend)
        self._examine_tools()
        self._report.errors = [*map(SecretRedactor(os.environ.items()).text, self._host.errors)]
        return self._report

    def _examine_family(self, family: CompilerFamily) -> None:
        # One compiler often has several names.
        found: dict[object, Compiler] = {}
        for each in [*host_compilers(self._host).of(family), *self._in_cache(family)]:
            found.setdefault((each.version, each.cxx and each.cxx.resolve()), each)
        here = list(found.values())
        self._compilers += here
        for each in here:
            path, standards = str(each.cxx), supported_standards(each)
            self._report.compilers.append(FoundCompiler(family.name, each.version, path, standards))
        usual = TABLES["default"].get(family.name)
        text = "any version that conda-forge has, when a cell names it"
        if not here:
            request = CompilerRequest(name=family.name, family=family.name, version=usual)
            try:
                chosen = choose_compiler(request, {}, self._host)
            except CellUnavailable as refusal:
                self._report.missing.append(DoctorRemark(family.name, str(refusal)))
                return
            self._compilers.append(chosen.compiler)
            text = f"{chosen.compiler}, or {text}"
        if usual and family.packages(usual, self._host.system):
            self._report.installable.append(DoctorRemark(family.name, text))

    def _in_cache(self, family: CompilerFamily) -> list[Compiler]:
        """Return the compilers of a family that the harness has installed, the newest first.

        Only prefixes named after the family count. Others may hold its compilers as dependencies,
        which no cell would use.
        """
        named = re.compile(rf"{re.escape(family.name)}-\d")
        found = []
        for prefix in (prefix for prefix in self._prefixes if named.match(prefix.name)):
            if cxx := next(filter(None, (program_in(prefix, n) for n, _ in family.drivers)), None):
                with suppress(CellUnavailable):
                    found.append(host_compilers(self._host).at(cxx))
        return sorted(found, key=lambda compiler: release(compiler.version), reverse=True)

    def _examine_backend(self, backend: Backend) -> None:
        toolchain, report, host = backend_toolchain(backend.kind), self._report, self._host
        toolkits = toolchain.toolkits(host)
        for each in toolkits:
            more = toolchain.describe(each, self._compilers, host)
            report.toolkits += [FoundSdk(backend.title, each.version, _text(each.program), **more)]
        if toolkits and toolchain.other_releases:
            report.installable.append(DoctorRemark(backend.title, toolchain.other_releases))
        report.devices[backend.kind] = toolchain.devices(os.environ, host)
        if not any(each.program for each in toolkits):
            self._plan_trial_cell(backend)

    def _plan_trial_cell(self, backend: Backend) -> None:
        """Plan a cell of a backend with each compiler in turn, to learn what it would need."""
        toolchain = backend_toolchain(backend.kind)
        axes = {"backend": toolchain.doctor_value or backend.examples[0]}
        cell = Cell(id="", axes=axes, compiler=CompilerRequest(name="host"))
        refusals: list[Exception] = []
        for compiler in self._compilers:
            try:
                sdk = toolchain.resolve_sdk(SdkRequest(cell, compiler, self._host))
            except (CellExcluded, CellUnavailable) as refusal:
                refusals.append(refusal)
                continue
            names = [] if compiler.cxx else [str(compiler)]
            names += [install.name for install in sdk.settings.installs]
            if names:
                self._report.installable.append(DoctorRemark(backend.title, ", ".join(names)))
            else:
                self._report.toolkits += [FoundSdk(backend.title, sdk.version, _text(sdk.program))]
            return
        refusals.sort(key=lambda refusal: isinstance(refusal, CellExcluded))
        text = str(refusals[0]) if refusals else "no C++ compiler was found. Install one."
        self._report.missing.append(DoctorRemark(backend.title, text))

    def _examine_tools(self) -> None:
        report = self._report
        ccaches = [shutil.which("ccache"), *(program_in(each, "ccache") for each in self._prefixes)]
        trusted = (path for path in ccaches if path and is_ccache_trusted(Path(path), self._host))
        paths = {
            "cmake": build_tool_path("cmake"),
            "ninja": build_tool_path("ninja"),
            "ccache": next(trusted, None),
            "git": shutil.which("git"),
        }
        for name, path in paths.items():
            if path:
                report.tools.append(FoundProgram(name, self._version(path), str(path)))
        if not paths["ccache"]:
            report.installable.append(DoctorRemark("ccache", "at the first run that is online"))
        if not paths["git"]:
            text = "install git, to fetch dependencies from git and to name the commit in reports."
            report.missing.append(DoctorRemark("git", text))
        if self._host.system == "Windows":
            return
        if found := find_wine(self._host):
            report.tools.append(FoundProgram("wine", found[1], str(found[0])))
        else:
            text = "cells for Windows are built, but not run. Install Wine, or set WINELOADER."
            report.missing.append(DoctorRemark("wine", text))

    def _version(self, path: str | Path) -> str | None:
        found = re.search(r"(\d+(?:\.\d+)+)", self._host.ask(path, "--version").output)
        return found[1] if found else None


def _host_summary() -> HostSummary:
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
