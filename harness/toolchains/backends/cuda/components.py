"""The libraries of a CUDA toolkit that a minimal install leaves out."""

import re
from collections.abc import Collection
from pathlib import Path

from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES

_COMPONENTS = TABLES["cuda_components"]


def linked_components(cmake_text: str) -> tuple[str, ...]:
    """Return the components that a project links, other than NVRTC, which every cell gets."""
    return tuple(
        name
        for name, component in _COMPONENTS.items()
        if name != "nvrtc" and re.search(rf"\bCUDA::({component['targets']})", cmake_text)
    )


def component_settings(
    components: Collection[str], nvcc: Path, version: str, host: PlanningHost
) -> BuildSettings:
    """A toolkit gets those that it lacks, of its own release, beside it."""
    includes = toolkits.includes(nvcc, host)
    directories = [*includes, Path("/usr/include")]
    directories += [
        root / "extras/CUPTI/include" for f in includes for root in f.resolve().parents[:3]
    ]
    lacking = [
        name
        for name in sorted(components)
        if not any((directory / _COMPONENTS[name]["header"]).exists() for directory in directories)
    ]
    if not lacking:
        return BuildSettings()
    short = version.rpartition(".")[0]
    specs = (*toolkits.packages(lacking), f"cuda-version={short}")
    names = ", ".join(_COMPONENTS[name]["title"] for name in lacking)
    bundle = host.bundle(name=f"{names} {short}", specs=specs, optional=True)
    if not bundle.installed:
        pattern = f"(?i){'|'.join(lacking)}"
        return host.pending(bundle, pattern=pattern, remedy="set CUDA_HOME to a full toolkit")
    root = next(bundle.prefix.glob("targets/*"), bundle.prefix)
    headers = ("-isystem", str(root / "include"))
    return BuildSettings(
        flags={"CXX": headers, "CUDA": headers},
        search=(("CMAKE_LIBRARY_PATH", root / "lib"), ("CMAKE_INCLUDE_PATH", root / "include")),
        uses=(bundle.prefix,),
    )
