"""Chooses a cell's compiler, the host's or else conda-forge's, and says how to build with it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.model.matrix import CompilerRequest
from harness.model.versions import release, satisfies
from harness.toolchains.compilers import host_libc
from harness.toolchains.compilers.base import Compiler, CompilerFamily
from harness.toolchains.compilers.detect import host_compilers
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.host import PlanningHost
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.resolve import target_system
from harness.toolchains.search_paths import program_in
from harness.toolchains.settings import BuildSettings, CellUnavailable, MissingDependencyHint
from harness.toolchains.tables import TABLES

_SYSTEM_LIBRARIES = MissingDependencyHint(
    pattern=r"Could NOT find|Could not find a package|file not found|: No such file|cannot find -l",
    reason=(
        "this compiler has its own sysroot, and cannot use the libraries under /usr. If one is "
        "missing for that reason, install it in a prefix of its own and add that to "
        "CMAKE_PREFIX_PATH, or install this compiler from your distribution."
    ),
    certain=False,
)


@dataclass(frozen=True)
class CompilerCandidate:
    compiler: Compiler
    bundle: CondaEnv | None = None
    """Where it comes from, if it is not the host's own."""

    def has_own_sysroot(self, host: PlanningHost) -> bool:
        """Then /usr/include would break its headers, and the libraries there are of no use."""
        if self.bundle and self.bundle.installed:
            return bool(host_libc.own_sysroots(self.bundle.prefix))
        return bool(self.bundle) and not host.libc

    def part(self, cc: Path | None, host: PlanningHost) -> BuildSettings:
        compiler, cxx = self.compiler, self.compiler.cxx
        if not cxx:
            assert self.bundle
            return BuildSettings(installs=(self.bundle,)) + target_system.part(compiler, host)
        # The variables are for nested builds, which do not see the defines.
        part = BuildSettings(defines={"CMAKE_CXX_COMPILER": cxx.as_posix()}, env={"CXX": str(cxx)})
        if cc:
            part += BuildSettings(defines={"CMAKE_C_COMPILER": cc.as_posix()}, env={"CC": str(cc)})
        else:
            note = f"no C compiler matches {cxx}; set CC to one if the project has C"
            part += BuildSettings(notes=(note,))
        part += compiler.family.quirks(compiler, host) + target_system.part(compiler, host)
        return part + _of_prefix(self.bundle.prefix, compiler) if self.bundle else part


def _of_prefix(prefix: Path, compiler: Compiler) -> BuildSettings:
    part = BuildSettings(uses=(prefix,))
    if compiler.system == "Windows":
        return part
    # Older clangs do not lead their programs to their own runtime libraries, and CMake does not
    # look for librt and its like in a sysroot that it was not told of.
    part += BuildSettings(link_flags=(f"-Wl,-rpath,{prefix / 'lib'}",))
    for sysroot in host_libc.own_sysroots(prefix):
        libraries = ("CMAKE_LIBRARY_PATH", sysroot / "usr/lib")
        part += BuildSettings(search=(libraries,), lacks=(_SYSTEM_LIBRARIES,))
    return part


def choose_compiler(
    request: CompilerRequest, minimum: Mapping[str, str], host: PlanningHost, *, libcxx: bool
) -> CompilerCandidate:
    if request.program:
        return CompilerCandidate(host_compilers(host).at(request.program))
    if request.family is None and (default := host_compilers(host).default()):
        return CompilerCandidate(default)
    family = FAMILIES[request.family] if request.family else _installable(host)
    floor = minimum.get(family.name, "0")
    fitting = [c for c in host_compilers(host).of(family) if is_as_requested(c, request)]
    if libcxx and family.libcxx_packages(floor):
        fitting = [compiler for compiler in fitting if has_libcxx(compiler, host)]
    if fitting and satisfies(fitting[0].version, f">={floor}"):
        return CompilerCandidate(fitting[0])
    try:
        return _from_conda(family, request, floor, host, libcxx=libcxx)
    except CellUnavailable:
        if not fitting:
            raise
        return CompilerCandidate(fitting[0])  # The floor will exclude it, and say so.


def foreseen(family: CompilerFamily, version: str, host: PlanningHost) -> Compiler:
    """One that is not on this host."""
    return Compiler(family=family, version=version, system=family.target or host.system)


def is_as_requested(compiler: Compiler, request: CompilerRequest) -> bool:
    if request.family and request.family != compiler.family.name:
        return False
    return not request.specifier or bool(satisfies(compiler.version, request.specifier))


def has_libcxx(compiler: Compiler, host: PlanningHost) -> bool:
    assert compiler.cxx
    header = ("-include", "version", "-M", "-x", "c++", os.devnull)
    return host.ask(compiler.cxx, "-stdlib=libc++", *header).ok


def _installable(host: PlanningHost) -> CompilerFamily:
    usual = (FAMILIES[name] for name in TABLES["families_of"].get(host.system, ()))
    return next((f for f in usual if f.packages("0", host.system)), FAMILIES["gcc"])


def _from_conda(
    family: CompilerFamily,
    request: CompilerRequest,
    floor: str,
    host: PlanningHost,
    *,
    libcxx: bool,
) -> CompilerCandidate:
    if host.system not in family.systems:
        raise CellUnavailable(
            f"{family.name} cannot build here: it runs on "
            f"{' and '.join(map(target_system.system_title, family.systems))}. Run this cell there."
        )
    version = request.version or max(TABLES["default"].get(family.name, "0"), floor, key=release)
    if not family.packages(version, host.system):
        others = ", ".join(dict.fromkeys(each.version for each in host_compilers(host).of(family)))
        has = f", which has {others}" if others else ""
        raise CellUnavailable(
            f"{request.name} is not on this host{has}. To get it, {family.remedy}."
        )
    major = version.partition(".")[0]
    # An earlier install of the major may be this very version. A lock file knows better.
    if request.version and major != version and not host.pins.matrix:
        general = _bundle(family, major, host, libcxx=libcxx)
        found = _in(general, family, host) if general.installed else None
        if found and is_as_requested(found.compiler, request):
            return found
    bundle = _bundle(family, version, host, libcxx=libcxx)
    if not bundle.installed:
        return CompilerCandidate(foreseen(family, host.offer(bundle, family.remedy), host), bundle)
    return _in(bundle, family, host)


def _bundle(family: CompilerFamily, version: str, host: PlanningHost, *, libcxx: bool) -> CondaEnv:
    further = family.libcxx_packages(version) if libcxx else ()
    libc = None if family.target else host.libc
    return host.bundle(
        name=f"{family.name} {version}{' with libc++' if further else ''}",
        specs=(*family.packages(version, host.system), *further),
        finish=partial(host_libc.adopt, family, libc) if libc else None,
    )


def _in(bundle: CondaEnv, family: CompilerFamily, host: PlanningHost) -> CompilerCandidate:
    programs = filter(None, (program_in(bundle.prefix, cxx) for cxx, _ in family.drivers))
    return CompilerCandidate(
        host_compilers(host).at(next(programs, bundle.prefix / family.drivers[0][0])), bundle
    )
