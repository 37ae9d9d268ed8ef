"""Works out what a release of nvcc supports: from nvcc if it is installed, else from a table."""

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

# Each pattern matches the last condition before its #error, since other guards look much the same.
_GUARDS = {
    "gcc": (r"__GNUC__ > (\d+)\s+#error -- unsupported GNU", "<={0}"),
    "clang": (r"__clang_major__ >= +(\d+)\).*\s+#error -- unsupported clang", "<{0}"),
    "msvc": (r"_MSC_VER < 19(\d\d) \|\| _MSC_VER >= 19(\d\d)\s+#error", ">=19.{0},<19.{1}"),
}


@dataclass(frozen=True, kw_only=True)
class NvccSupport:
    """The host compilers, highest C++ standard and GPU architectures of one release of nvcc."""

    hosts: Mapping[str, str]
    """This has a version specifier for each family. A family without one has no known limit."""
    std: int
    architectures: frozenset[str]

    def takes(self, compiler: Compiler) -> bool:
        """Tell whether this release may accept the compiler's version as its host compiler."""
        return satisfies(compiler.version, self.hosts.get(compiler.family.name, "")) is not False


@cache
def releases() -> dict[str, NvccSupport]:
    """Return what each release in cuda.toml supports, by its version."""
    found: dict[str, NvccSupport] = {}
    names: frozenset[str] = frozenset()
    for release, row in TABLES["cuda_releases"].items():
        names = names.union(row.get("added", "").split()) - set(row.get("removed", "").split())
        found[release] = NvccSupport(hosts=row["hosts"], std=row["std"], architectures=names)
    return found


def read_from_table(version: str) -> list[NvccSupport]:
    """Return the table's row for each release that the version may mean. 12 means several."""
    rows = releases().items()
    return [row for release, row in rows if satisfies(version, f"=={release}") is not False]


def read_from_nvcc(nvcc: Path, version: str, host: PlanningHost) -> list[NvccSupport]:
    """Read what nvcc supports from its --help and its header, and fill any gaps from the table."""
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
        return read_from_table(version)
    known = {family: s for row in read_from_table(version) for family, s in row.hosts.items()}
    return [NvccSupport(hosts=known | hosts, std=max(standards), architectures=names)]


def advice(suits: Callable[[NvccSupport], bool]) -> str:
    """Return a sentence that names the suitable releases, to append to a message."""
    suitable = [release for release, row in releases().items() if suits(row)]
    span = " to ".join(dict.fromkeys([*suitable[:1], *suitable[-1:]]))
    return f" CUDA {span} would do, on the cuda axis." if span else ""
