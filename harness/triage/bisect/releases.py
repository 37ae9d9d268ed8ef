"""Lists the releases of CUDA and of a compiler that this host has or can install."""

import re
from collections.abc import Iterable
from contextlib import suppress

from harness.matrix import parse_named_compiler, vary_cell
from harness.model.errors import HostError
from harness.model.matrix import Cell
from harness.model.results import Toolchain
from harness.model.versions import release
from harness.toolchains import (
    FAMILIES,
    PlanningHost,
    backend_toolchain,
    host_compilers,
    installed_prefixes,
    offered_versions,
    package_name,
)
from harness.triage.failure import differences

CUDA = "cuda"
"""This is the axis, and the word before the version in the name of a release."""
_NVCC_PACKAGE = "cuda-nvcc-impl"
_RELEASE = re.compile(r"\d+(\.\d+)*")


def releases_between(
    old: Cell, new: Cell, old_toolchain: Toolchain, new_toolchain: Toolchain, host: PlanningHost
) -> dict[str, Cell]:
    """Return a cell for each release from `old` to `new`, in that order, by the release's name.

    The first and last are `old` and `new` themselves. The result is empty unless the two differ
    only in the release of CUDA, or only in the version of one compiler family.
    """
    differing, family = differences(old, new), old_toolchain.compiler
    if differing == {CUDA} and old_toolchain.cuda and new_toolchain.cuda:
        versions = old_toolchain.cuda, new_toolchain.cuda
        first, last = map(series_of, versions)
        ends = [CUDA + each for each in (versions if first == last else (first, last))]
        inner = _within(first, last, cuda_releases(host))
        between = {CUDA + each: vary_cell(new, {CUDA: each}) for each in inner}
    elif differing == {"compiler"} and family == new_toolchain.compiler:
        ends = [old.compiler.name, new.compiler.name]
        known = compiler_releases(family, host)
        inner = _within(old_toolchain.version, new_toolchain.version, known)
        requests = filter(None, (parse_named_compiler(known[each]) for each in inner))
        between = {each.name: vary_cell(new, {"compiler": each}) for each in requests}
    else:
        return {}
    between = {name: cell for name, cell in between.items() if name not in ends}
    return {ends[0]: old, **between, ends[1]: new} if ends[0] != ends[1] else {}


def series_of(version: str) -> str:
    """Return the release that a version of CUDA belongs to, such as 12.9 for 12.9.86."""
    return ".".join(version.split(".")[:2])


def cuda_releases(host: PlanningHost) -> list[str]:
    """List the releases of CUDA, such as 12.9, that are here or can be installed, oldest first."""
    own = (each.version or "" for each in backend_toolchain(CUDA).toolkits(host))
    return [*dict.fromkeys(map(series_of, _in_order([*own, *_offered(_NVCC_PACKAGE, host)])))]


def compiler_releases(family: str, host: PlanningHost) -> dict[str, str]:
    """Return the name of each version of a compiler that is here or can be installed.

    The keys are the versions, oldest first.
    """
    found = [each.version for each in host_compilers(host).of(FAMILIES[family])]
    for spec in FAMILIES[family].packages("1", host.system)[:1]:
        found += package_versions(package_name(spec), host)
    versions = _in_order(found)

    def name(version: str) -> str:
        """Call 13.2.0 by the name 13.2, unless that could also mean a 13.2.1."""
        is_alone = sum(series_of(each) == series_of(version) for each in versions) == 1
        return family + (series_of(version) if is_alone and version.endswith(".0") else version)

    return {version: name(version) for version in versions}


def package_versions(package: str, host: PlanningHost) -> list[str]:
    """List the versions of a conda package that are installed or on offer, oldest first."""
    files = (f for prefix in installed_prefixes() for f in prefix.glob(f"conda-meta/{package}-*"))
    installed = (file.name.removeprefix(f"{package}-").partition("-")[0] for file in files)
    return _in_order([*installed, *_offered(package, host)])


def _offered(package: str, host: PlanningHost) -> list[str]:
    with suppress(HostError):
        return [] if host.offline else offered_versions(package, host.interrupted)
    return []


def _in_order(versions: Iterable[str]) -> list[str]:
    """Sort the versions, and leave out repeats and release candidates."""
    return sorted({each for each in versions if _RELEASE.fullmatch(each)}, key=release)


def _within(first: str, last: str, versions: Iterable[str]) -> list[str]:
    """Return the sorted versions that lie strictly between two, starting from `first`."""
    low, high = sorted(map(release, (first, last)))
    found = [each for each in versions if low < release(each) < high]
    return found if low == release(first) else found[::-1]
