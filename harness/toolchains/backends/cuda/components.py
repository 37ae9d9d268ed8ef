"""Provides the CUDA libraries, such as cuBLAS, that a minimal toolkit leaves out."""

import re
from collections.abc import Collection
from pathlib import Path

from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES

_COMPONENTS = TABLES["cuda_components"]
_CUPTI_HEADERS = "extras/CUPTI/include"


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
    """Return settings that add the components which a toolkit is missing, in its own release."""
    includes = toolkits.includes(nvcc, host)
    roots = (root for include in includes for root in include.resolve().parents[:3])
    directories = [*includes, Path("/usr/include"), *(root / _CUPTI_HEADERS for root in roots)]
    missing = [
        name
        for name in sorted(components)
        if not any((directory / _COMPONENTS[name]["header"]).exists() for directory in directories)
    ]
    if not missing:
        return BuildSettings()
    short = version.rpartition(".")[0]
    specs = (*toolkits.packages(missing), f"cuda-version={short}")
    names = ", ".join(_COMPONENTS[name]["title"] for name in missing)
    conda_env = host.conda_env(f"{names} {short}", *specs, optional=True)
    if not conda_env.installed:
        pattern = f"(?i){'|'.join(missing)}"
        return host.install_optional(conda_env, pattern, "set CUDA_HOME to a full toolkit")
    root = next(conda_env.prefix.glob("targets/*"), conda_env.prefix)
    headers = ("-isystem", str(root / "include"))
    return BuildSettings(
        flags={"CXX": headers, "CUDA": headers},
        search=(("CMAKE_LIBRARY_PATH", root / "lib"), ("CMAKE_INCLUDE_PATH", root / "include")),
        uses=(conda_env.prefix,),
    )
