"""The libraries of a CUDA toolkit that a minimal install leaves out."""

import re
from collections.abc import Collection
from pathlib import Path

from harness.toolchains.backends import cuda_toolkits
from harness.toolchains.host import Host
from harness.toolchains.parts import Part
from harness.toolchains.tables import TABLES

_COMPONENTS = TABLES["cuda_components"]


def linked(cmake_text: str) -> tuple[str, ...]:
    """Return the components that a project links, other than NVRTC, which every cell gets."""
    return tuple(
        name
        for name, component in _COMPONENTS.items()
        if name != "nvrtc" and re.search(rf"\bCUDA::({component['targets']})", cmake_text)
    )


def part(components: Collection[str], nvcc: Path, version: str, host: Host) -> Part:
    """A toolkit gets those that it lacks, of its own release, beside it."""
    includes = cuda_toolkits.includes(nvcc, host)
    folders = [*includes, Path("/usr/include")]
    folders += [root / "extras/CUPTI/include" for f in includes for root in f.resolve().parents[:3]]
    lacking = [
        name
        for name in sorted(components)
        if not any((folder / _COMPONENTS[name]["header"]).exists() for folder in folders)
    ]
    if not lacking:
        return Part()
    short = version.rpartition(".")[0]
    specs = (*cuda_toolkits.packages(lacking), f"cuda-version={short}")
    names = ", ".join(_COMPONENTS[name]["title"] for name in lacking)
    bundle = host.bundle(name=f"{names} {short}", specs=specs, optional=True)
    if not bundle.installed:
        pattern = f"(?i){'|'.join(lacking)}"
        return host.pending(bundle, pattern=pattern, remedy="set CUDA_HOME to a full toolkit")
    root = next(bundle.prefix.glob("targets/*"), bundle.prefix)
    headers = ("-isystem", str(root / "include"))
    return Part(
        flags={"CXX": headers, "CUDA": headers},
        search=(("CMAKE_LIBRARY_PATH", root / "lib"), ("CMAKE_INCLUDE_PATH", root / "include")),
        uses=(bundle.prefix,),
    )
