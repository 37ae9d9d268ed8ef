"""Chooses a cell's compiler, from the host or else from conda-forge, and its settings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.model.matrix import CompilerRequest
from harness.model.versions import release, satisfies
from harness.toolchains.compilers import host_libc
from harness.toolchains.compilers.base import Compiler, CompilerFamily
from harness.toolchains.compilers.detect import host_compilers
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.host import CellUnavailable, PlanningHost
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.resolve.target_system import system_title, target_settings
from harness.toolchains.search_paths import program_in
from harness.toolchains.settings import BuildSettings, MissingDependencyHint
from harness.toolchains.tables import TABLES

_SYSTEM_LIBRARIES = MissingDependencyHint(
    pattern=r"Could NOT find|Could not find a package|file not found|: No such file|cannot find -l",
    reason=(
        "this compiler has its own sysroot, and cannot use the libraries under /usr. If a library "
        "is missing for that reason, install it in its own prefix and add the prefix to "
        "CMAKE_PREFIX_PATH, or install this compiler from your distribution."
    ),
    certain=False,
)


@dataclass(frozen=True)
class CompilerCandidate:
    """The compiler that was chosen for a cell, with the conda environment that provides it."""

    compiler: Compiler
    conda_env: CondaEnv | None = None
    """This is None for a compiler of the host's own."""

    def has_own_sysroot(self, host: PlanningHost) -> bool:
        """Tell whether the compiler has its own sysroot.

        If so, /usr/include would break its headers, and it cannot use the host's libraries.
        """
        if self.conda_env and self.conda_env.installed:
            return bool(host_libc.own_sysroots(self.conda_env.prefix))
        return bool(self.conda_env) and not host.libc

    def settings(self, cc: Path | None, host: PlanningHost) -> BuildSettings:
        """Return the settings that install this compiler or, once it is there, build with it."""
        compiler, cxx = self.compiler, self.compiler.cxx
        if not cxx:
            assert self.conda_env
            return BuildSettings(installs=(self.conda_env,)) + target_settings(compiler, host)
        # Nested builds do not see CMake variables, so they need the environment variables.
        layer = BuildSettings(defines={"CMAKE_CXX_COMPILER": cxx.as_posix()}, env={"CXX": str(cxx)})
        if cc:
            layer += BuildSettings(defines={"CMAKE_C_COMPILER": cc.as_posix()}, env={"CC": str(cc)})
        else:
            note = f"no C compiler matches {cxx}; set CC to one if the project has C"
            layer += BuildSettings(notes=(note,))
        layer += compiler.family.quirks(compiler, host) + target_settings(compiler, host)
        return layer + _of_prefix(self.conda_env.prefix, compiler) if self.conda_env else layer


def _of_prefix(prefix: Path, compiler: Compiler) -> BuildSettings:
    """Return the settings that a compiler needs because it is installed in a conda prefix."""
    layer = BuildSettings(uses=(prefix,))
    if compiler.system == "Windows":
        return layer
    # Older clangs set no rpath to their own runtime libraries. CMake does not look for libraries
    # such as librt in a sysroot that it was not told about.
    layer += BuildSettings(link_flags=(f"-Wl,-rpath,{prefix / 'lib'}",))
    if (fortran := program_in(prefix, "gfortran")) and not os.getenv("FC"):
        layer += BuildSettings(env={"FC": str(fortran)})
    for sysroot in host_libc.own_sysroots(prefix):
        libraries = ("CMAKE_LIBRARY_PATH", sysroot / "usr/lib")
        layer += BuildSettings(search=(libraries,), hints=(_SYSTEM_LIBRARIES,))
    return layer


class CompilerExtras(NamedTuple):
    """The parts that a cell needs besides the C and C++ compilers."""

    libcxx: bool = False
    fortran: bool = False


_NO_EXTRAS = CompilerExtras()


def choose_compiler(
    request: CompilerRequest,
    minimum: Mapping[str, str],
    host: PlanningHost,
    extras: CompilerExtras = _NO_EXTRAS,
) -> CompilerCandidate:
    """Choose the compiler for a request, and prefer the host's own to conda-forge's.

    `minimum` has the lowest version allowed for each family. Raise CellUnavailable if no compiler
    fits.
    """
    if request.program:
        return CompilerCandidate(host_compilers(host).at(request.program))
    if request.family is None and (default := host_compilers(host).default()):
        return CompilerCandidate(default)
    family = FAMILIES[request.family] if request.family else _installable(host)
    lowest = minimum.get(family.name, "0")
    fitting = [c for c in host_compilers(host).of(family) if c.satisfies(request)]
    if extras.libcxx and family.libcxx_packages(lowest):
        fitting = [compiler for compiler in fitting if has_libcxx(compiler, host)]
    if fitting and satisfies(fitting[0].version, f">={lowest}"):
        return CompilerCandidate(fitting[0])
    try:
        return _from_conda(family, request, lowest, host, extras)
    except CellUnavailable:
        if not fitting:
            raise
        return CompilerCandidate(fitting[0])  # The matrix's minimum will exclude it, and say so.


def older_host_compilers(
    request: CompilerRequest, family: CompilerFamily, version: str, host: PlanningHost
) -> list[Compiler]:
    """List the host's compilers before this version that the request allows, the newest first.

    A cell without a compiler has a choice only on Windows, where no program is the default.
    """
    has_default = host.system != "Windows" or os.getenv("CXX") or os.getenv("CC")
    if request.program or (has_default and not request.family):
        return []
    fitting = [each for each in host_compilers(host).of(family) if each.satisfies(request)]
    first_of_version = {each.version: each for each in reversed(fitting)}
    return [c for c in reversed(first_of_version.values()) if release(c.version) < release(version)]


def has_libcxx(compiler: Compiler, host: PlanningHost) -> bool:
    """Tell whether an installed compiler finds the headers of libc++."""
    assert compiler.cxx
    header = ("-include", "version", "-M", "-x", "c++", os.devnull)
    return host.ask(compiler.cxx, "-stdlib=libc++", *header).ok


def _installable(host: PlanningHost) -> CompilerFamily:
    """Return the first of the system's usual families that conda-forge has packages for."""
    usual = (FAMILIES[name] for name in TABLES["families_of"].get(host.system, ()))
    return next((f for f in usual if f.packages("0", host.system)), FAMILIES["gcc"])


def _from_conda(
    family: CompilerFamily,
    request: CompilerRequest,
    lowest: str,
    host: PlanningHost,
    extras: CompilerExtras,
) -> CompilerCandidate:
    """Choose a compiler from conda-forge, whether or not it is installed yet."""
    if host.system not in family.systems:
        systems = " and ".join(map(system_title, family.systems))
        problem = f"{family.name} cannot build here: it runs on {systems}"
        raise CellUnavailable(f"{problem}. Run this cell there.")
    version = request.version or max(TABLES["default"].get(family.name, "0"), lowest, key=release)
    if not family.packages(version, host.system):
        others = ", ".join(dict.fromkeys(each.version for each in host_compilers(host).of(family)))
        host_text = f"this host, which has {others}" if others else "this host"
        raise CellUnavailable(f"{request.name} is not on {host_text}. To get it, {family.remedy}.")
    major = version.partition(".")[0]
    # An earlier install of the major version may be this exact one. A lock file overrules that.
    if request.version and major != version and not host.pins.matrix:
        general = _env_for(family, major, host, extras)
        found = _installed_in(general, family, host) if general.installed else None
        if found and found.satisfies(request):
            return CompilerCandidate(found, general)
    conda_env = _env_for(family, version, host, extras)
    if conda_env.installed:
        return CompilerCandidate(_installed_in(conda_env, family, host), conda_env)
    offered = host.offer(conda_env, family.remedy)
    return CompilerCandidate(family.uninstalled(offered, host), conda_env)


def _env_for(
    family: CompilerFamily, version: str, host: PlanningHost, extras: CompilerExtras
) -> CondaEnv:
    """Describe the conda environment that holds this version of the compiler."""
    libcxx = family.libcxx_packages(version) if extras.libcxx else ()
    fortran = family.fortran_packages(version) if extras.fortran else ()
    libc = None if family.target else host.libc
    name = (
        f"{family.name} {version}{' with libc++' * bool(libcxx)}{' with Fortran' * bool(fortran)}"
    )
    finish = partial(host_libc.adopt, family, libc) if libc else None
    specs = (*family.packages(version, host.system), *libcxx, *fortran)
    found = host.conda_env(name, *specs, finish=finish)
    if fortran and not (found.installed or host.may_install(found)):
        return _env_for(family, version, host, extras._replace(fortran=False))
    return found


def _installed_in(conda_env: CondaEnv, family: CompilerFamily, host: PlanningHost) -> Compiler:
    """Identify the compiler in an installed environment."""
    programs = filter(None, (program_in(conda_env.prefix, cxx) for cxx, _ in family.drivers))
    return host_compilers(host).at(next(programs, conda_env.prefix / family.drivers[0][0]))
