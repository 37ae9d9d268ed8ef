"""Chooses a cell's CUDA toolkit: the host's if it has one that fits, else conda-forge's."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.model.versions import release, satisfies
from harness.toolchains.backends.base import Sdk
from harness.toolchains.backends.cuda import driver_stubs
from harness.toolchains.backends.cuda.component_table import packages_of
from harness.toolchains.host import CellExcluded, CellUnavailable, PlanningHost
from harness.toolchains.install.conda import CondaEnv, installed_prefixes
from harness.toolchains.search_paths import matching, program_in
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES

ALWAYS = "nvrtc"
"""Every cell gets this component, since projects that compile at run time take it for granted."""
# `cuda-nvcc` itself would bring a gcc that no cell asked for.
_PACKAGES = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static")
_HOMES = ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT")
_DIRECTORIES = ("usr/local/cuda-*", "Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*")


def choose(
    wanted: str | None, torch: str | None, components: Collection[str], host: PlanningHost
) -> Sdk:
    """Choose a toolkit of the `wanted` version that also suits the CUDA version of `torch`."""
    major = torch and torch.partition(".")[0]
    if wanted and major and not satisfies(wanted, f"=={major}"):
        raise CellExcluded(f"torch is built for CUDA {torch}, and does not work with CUDA {wanted}")
    if not wanted and (named := os.getenv("CUDACXX")) and not shutil.which(named):
        raise CellUnavailable(f"CUDACXX names {named}, which is no program. Fix or unset it.")
    others = []
    for toolkit in on_host(host):
        assert toolkit.version
        if not (wanted or major) or satisfies(toolkit.version, f"=={wanted or major}"):
            return toolkit
        others.append(toolkit.version)
    if others and not wanted:
        raise CellUnavailable(
            f"torch is built for CUDA {torch}, and the host's toolkit is {others[0]}. "
            f'Add cuda = "{torch}" under [axes], and the harness will install that toolkit.'
        )
    return _from_conda(wanted or torch or TABLES["default"]["cuda"], components, host)


def on_host(host: PlanningHost) -> Iterator[Sdk]:
    """Yield the host's own toolkits, its default first."""
    seen = set()
    for nvcc in host_programs():
        if nvcc.resolve() not in seen and (version := _version(nvcc, host)):
            seen.add(nvcc.resolve())
            yield Sdk(version=version, program=nvcc)


def in_cache(host: PlanningHost) -> list[Sdk]:
    """Return the toolkits that earlier runs have installed."""
    programs = filter(None, (program_in(prefix, "nvcc") for prefix in installed_prefixes()))
    return [Sdk(version=_version(nvcc, host), program=nvcc) for nvcc in programs]


def includes(nvcc: Path, host: PlanningHost) -> list[Path]:
    """Return nvcc's include directories."""
    return _directories(nvcc, "INCLUDES", "-I", host)


def libraries(nvcc: Path, host: PlanningHost) -> list[Path]:
    """Return nvcc's library directories on Linux, with the one for stubs."""
    return _directories(nvcc, "LIBRARIES", "-L", host)


def _directories(nvcc: Path, variable: str, flag: str, host: PlanningHost) -> list[Path]:
    """Read a variable of nvcc's profile, which it prints before it looks for a host compiler."""
    output = host.ask(nvcc, "-dryrun", "-E", "-x", "cu", os.devnull).output
    line = " ".join(re.findall(rf"^#\$ {variable}=(.*)", output, re.MULTILINE))
    found = re.findall(rf'"{flag}([^"]+)"|(?<!\S){flag}([^\s"]+)', line)
    return [Path(quoted or bare) for quoted, bare in found]


def root(nvcc: Path, host: PlanningHost) -> Path:
    """Return the toolkit's directory with both bin/ and include/.

    In conda's layout, that is not the prefix.
    """
    roots = [nvcc.resolve().parents[1], *(f.resolve().parent for f in includes(nvcc, host))]
    return next((each for each in roots if (each / "include/cuda_runtime.h").exists()), roots[0])


def locked_specs(series: str, host: PlanningHost, *, with_nvcc: bool) -> list[tuple[str, ...]]:
    """List the specs of the toolkits, or of the components, that are pinned for a release."""
    of_release = (specs for specs in host.pins.known if specs[-1] == f"cuda-version={series}")
    return sorted(specs for specs in of_release if (_PACKAGES[0] in specs) == with_nvcc)


def _finish(prefix: Path) -> None:
    """Add the links that a toolkit from conda-forge is missing."""
    # CMake looks for these in the toolkit's root when clang does separable compilation.
    for directory in prefix.glob("targets/*/bin"):
        for link in (directory / "nvlink", directory / "fatbinary", directory / "crt"):
            if not link.is_symlink() and not link.exists():
                link.symlink_to(f"../../../bin/{link.name}")
    driver_stubs.name_stubs_for_linker(prefix)


def _environment(series: str, components: Collection[str], host: PlanningHost) -> CondaEnv:
    """Choose the environment of a toolkit, with the components inside it if they can all be had.

    Otherwise they are installed beside it, each by itself, so that only the one which is missing
    gets the blame. A component that the lock file does not know does not unpin nvcc either.
    """
    extras = (packages_of(names, series) for names in (components, [ALWAYS], []))
    choices = [(*_PACKAGES, *extra, f"cuda-version={series}") for extra in extras]
    if locked := locked_specs(series, host, with_nvcc=True):
        choices = [next((specs for specs in choices if specs in locked), locked[0])]
    *preferred, last = (CondaEnv(name=f"CUDA {series}", specs=s, finish=_finish) for s in choices)
    for each in preferred:
        if (
            each.installed
            or each.cached_packages
            or not (host.offline or host.is_not_offered(each))
        ):
            return host.pinned(each)
    return host.pinned(last)


def _from_conda(wanted: str, components: Collection[str], host: PlanningHost) -> Sdk:
    """Return conda-forge's toolkit of this version, whether or not it is installed yet."""
    if host.system not in TABLES["nvcc_families"]:
        raise CellUnavailable("CUDA is for Linux and Windows only. Run this cell there.")
    # One install serves 12.9.86, 12.9 and, as the last of its major, 12.
    series = ".".join(wanted.split(".")[:2])
    series = TABLES["last_cuda_of"].get(series, series)
    conda_env = _environment(series, components, host)
    if not conda_env.installed:
        offered = host.offer(conda_env, "set CUDA_HOME to a toolkit")
        return Sdk(version=offered, settings=BuildSettings(installs=(conda_env,)))
    nvcc = program_in(conda_env.prefix, "nvcc")
    if not nvcc or not (version := _version(nvcc, host)):
        raise CellUnavailable(
            f"the cached nvcc does not work. Remove {conda_env.prefix} to install it again."
        )
    if not satisfies(version, f"=={wanted}"):
        raise CellUnavailable(
            f"CUDA {wanted} is not available. Use the nearest, {version}, on the cuda axis."
        )
    return Sdk(version=version, program=nvcc, settings=BuildSettings(uses=(conda_env.prefix,)))


def host_programs() -> Iterator[Path]:
    """Yield each nvcc that the host may have, in order of preference."""
    if named := shutil.which(os.getenv("CUDACXX", "")):
        yield Path(named).absolute()
    homes = [Path(os.environ[home]).absolute() for home in _HOMES if os.getenv(home)]
    yield from filter(None, (program_in(home, "nvcc") for home in homes))
    on_path = (shutil.which("nvcc", path=directory) for directory in os.get_exec_path())
    yield from (Path(found).absolute() for found in on_path if found)
    others = matching(_DIRECTORIES)
    others.sort(key=lambda f: release(".".join(re.findall(r"\d+", f.name)) or "0"), reverse=True)
    usual = [Path("/usr/local/cuda"), Path("/opt/cuda"), *others]
    yield from filter(None, (program_in(home, "nvcc") for home in usual))


def _version(nvcc: Path, host: PlanningHost) -> str | None:
    found = re.search(r"\bV(\d+\.\d+\.\d+)", host.ask(nvcc, "--version").output)
    return found[1] if found else None
