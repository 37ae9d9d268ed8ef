"""Chooses a cell's compiler: the host's if it has one that fits, else conda-forge's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from harness.model.matrix import CompilerRequest
from harness.model.versions import release, satisfies
from harness.toolchains import hosting
from harness.toolchains.compilers import Compiler
from harness.toolchains.conda import Bundle
from harness.toolchains.families import FAMILIES
from harness.toolchains.families.base import Family
from harness.toolchains.host import Host
from harness.toolchains.parts import Unavailable
from harness.toolchains.tables import TABLES


@dataclass(frozen=True)
class Choice:
    compiler: Compiler
    bundle: Bundle | None = None
    """Where it comes from, if it is not the host's own."""

    def has_own_sysroot(self, host: Host) -> bool:
        """Then /usr/include would break its headers, and the libraries there are of no use."""
        if self.bundle and self.bundle.installed:
            return bool(hosting.own_sysroots(self.bundle.prefix))
        return bool(self.bundle) and not host.libc


def choose(
    request: CompilerRequest, minimum: Mapping[str, str], host: Host, *, libcxx: bool
) -> Choice:
    if request.program:
        return Choice(host.compilers.at(request.program))
    if request.family is None and (default := host.compilers.default()):
        return Choice(default)
    family = FAMILIES.get(request.family or "gcc")
    if family is None:
        raise Unavailable(
            f"{request.family} cannot build here: on this host the harness drives "
            f"{' and '.join(FAMILIES)}. Use one of those."
        )
    floor = minimum.get(family.name, "0")
    fitting = [c for c in host.compilers.newest_first if is_as_requested(c, request)]
    if libcxx and family.libcxx_packages(floor):
        fitting = [compiler for compiler in fitting if has_libcxx(compiler, host)]
    if fitting and satisfies(fitting[0].version, f">={floor}"):
        return Choice(fitting[0])
    version = request.version or max(TABLES["default"][family.name], floor, key=release)
    try:
        return _from_conda(family, version, host, libcxx=libcxx)
    except Unavailable:
        if not fitting:
            raise
        return Choice(fitting[0])  # The floor will exclude it, and say so.


def is_as_requested(compiler: Compiler, request: CompilerRequest) -> bool:
    if request.family and request.family != compiler.family.name:
        return False
    return not request.version or bool(satisfies(compiler.version, f"=={request.version}"))


def has_libcxx(compiler: Compiler, host: Host) -> bool:
    header = ("-include", "version", "-M", "-x", "c++", os.devnull)
    return bool(host.ask(compiler.cxx, "-stdlib=libc++", *header).ok)


def _from_conda(family: Family, version: str, host: Host, *, libcxx: bool) -> Choice:
    further = family.libcxx_packages(version) if libcxx else ()
    bundle = host.bundle(
        name=f"{family.name} {version}{' with libc++' if further else ''}",
        specs=(*family.packages(version), *further),
        finish=partial(hosting.adopt, family, host.libc) if host.libc else None,
    )
    if bundle.installed:
        return Choice(host.compilers.at(bundle.prefix / "bin" / family.cxx), bundle)
    offered = host.offer(bundle, "put it on PATH or give its path")
    return Choice(Compiler(family=family, version=offered), bundle)
