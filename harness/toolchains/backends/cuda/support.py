"""What a release of nvcc takes: by its own word if it is installed, and else by the table."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.model.versions import satisfies
from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import PlanningHost
from harness.toolchains.tables import TABLES

# Each is the last condition before its own #error. Other compilers have guards much like them.
_GUARDS = {
    "gcc": (r"__GNUC__ > (\d+)\s+#error -- unsupported GNU", "<={0}"),
    "clang": (r"__clang_major__ >= +(\d+)\).*\s+#error -- unsupported clang", "<{0}"),
    "msvc": (r"_MSC_VER < 19(\d\d) \|\| _MSC_VER >= 19(\d\d)\s+#error", ">=19.{0},<19.{1}"),
}


@dataclass(frozen=True, kw_only=True)
class NvccSupport:
    hosts: Mapping[str, str]
    """A specifier by family. One that is not here has no known limit."""
    std: int
    architectures: frozenset[str]

    def takes(self, compiler: Compiler) -> bool:
        return satisfies(compiler.version, self.hosts.get(compiler.family.name, "")) is not False


@cache
def releases() -> dict[str, NvccSupport]:
    found: dict[str, NvccSupport] = {}
    names: frozenset[str] = frozenset()
    for release, row in TABLES["cuda_releases"].items():
        names = names.union(row.get("added", "").split()) - set(row.get("removed", "").split())
        found[release] = NvccSupport(hosts=row["hosts"], std=row["std"], architectures=names)
    return found


def tabled(version: str) -> list[NvccSupport]:
    """Those of every release that the version may be, as 12 may be many."""
    rows = releases().items()
    return [row for release, row in rows if satisfies(version, f"=={release}") is not False]


def own_word(nvcc: Path, version: str, host: PlanningHost) -> list[NvccSupport]:
    """What nvcc's --help and its header say. The table fills in what they do not."""
    help_text, header = host.ask(nvcc, "--help").output, ""
    for directory in reversed([*toolkits.includes(nvcc, host), Path("/usr/include")]):
        with suppress(OSError):
            header = (directory / "crt/host_config.h").read_text("utf-8", "replace")
    hosts = {
        family: specifier.format(*guard.groups())
        for family, (pattern, specifier) in _GUARDS.items()
        if (guard := re.search(pattern, header))
    }
    standards = [int(std) for std in re.findall(r"'c\+\+(\d\d)'", help_text)]
    names = frozenset(re.findall(r"'sm_(\d+[af]?)'", help_text))
    if not (standards and names):
        return tabled(version)
    known = {family: s for row in tabled(version) for family, s in row.hosts.items()}
    return [NvccSupport(hosts=known | hosts, std=max(standards), architectures=names)]


def advice(suits: Callable[[NvccSupport], bool]) -> str:
    """Which releases would do, as a sentence to follow another."""
    suitable = [release for release, row in releases().items() if suits(row)]
    span = " to ".join(dict.fromkeys([*suitable[:1], *suitable[-1:]]))
    return f" CUDA {span} would do, on the cuda axis." if span else ""
