"""Provides the CUDA components, such as cuBLAS, that a toolkit leaves out."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from harness.system.files import cache_dir
from harness.toolchains.backends.cuda import driver_stubs, toolkits
from harness.toolchains.backends.cuda.component_table import (
    COMPONENTS,
    CudaComponent,
    components_for,
)
from harness.toolchains.host import PlanningHost
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.search_paths import system_library_dirs
from harness.toolchains.settings import BuildSettings, MissingDependencyHint

_LANGUAGES = ("C", "CXX", "CUDA")
_REMEDY = "set CUDA_HOME to a full toolkit"
_ABSENT = (
    r"not found|not find|not be found|NOTFOUND|no such file|cannot open|unable to find"
    r"|does not exist|no known rule"
)


@dataclass(frozen=True)
class _SearchDirectories:
    """The existing directories in which a toolkit, or a component beside it, keeps its files."""

    includes: tuple[Path, ...]
    libraries: tuple[Path, ...]
    stubs: tuple[Path, ...]

    @classmethod
    def of(cls, includes: Iterable[Path], libraries: Iterable[Path]) -> "_SearchDirectories":
        """Keep the directories that exist, and set those of stubs apart."""
        linkable = _existing(libraries)
        stubs = tuple(each for each in linkable if each.name == "stubs")
        return cls(_existing(includes), tuple(d for d in linkable if d not in stubs), stubs)

    def has(self, component: CudaComponent, host: PlanningHost) -> bool:
        """Tell whether the component is in these directories, beside them, or in the system's."""
        includes, libraries = [*self.includes, Path("/usr/include")], [*self.libraries, *self.stubs]
        libraries += system_library_dirs()
        roots = [root for include in self.includes for root in include.parents[:3]]
        for root in roots if component.directory else ():
            includes.append((own := root / component.directory) / "include")
            libraries += [own, own / "lib64", own / "lib"]
        # The HPC SDK keeps its mathematical libraries outside the toolkit.
        for root in (root for root in roots if root.parent.name == "cuda"):
            includes.append((own := root.parents[1] / "math_libs" / root.name) / "include")
            libraries.append(own / "lib64")
        if component.headers and not _is_in(includes, component.headers[:1]):
            return False
        # On Windows, a library comes with its header, and the runtime's package has the driver's.
        names = [f"lib{name}{end}" for name in component.libraries[:1] for end in (".so", ".a")]
        return host.system != "Linux" or not names or _is_in(libraries, names)


def component_settings(
    names: Collection[str], nvcc: Path, version: str, links_by_name: bool, host: PlanningHost
) -> BuildSettings:
    """Return settings that add the components which a toolkit is missing, in its own release."""
    toolkit = _SearchDirectories.of(toolkits.includes(nvcc, host), toolkits.libraries(nvcc, host))
    series, wanted = version.rpartition(".")[0], components_for(names, version)
    settings, beside = BuildSettings(), {}
    for component in components_for(COMPONENTS, version):
        if toolkit.has(component, host):
            continue
        if component not in wanted:
            settings += _advise_asking_for(component)
        elif (conda_env := _environment(component, series, host)) and conda_env.installed:
            beside[component] = _directories_in(conda_env.prefix, component)
            settings += BuildSettings(uses=(conda_env.prefix,))
        elif conda_env:
            settings += host.install_optional(conda_env, absence_pattern(component), _REMEDY)
        else:
            settings += _not_offered(component, series)
    settings += _search_settings(toolkit, list(beside.values()), host)
    if (cupti := beside.get(COMPONENTS["cupti"])) and cupti.includes:
        # CMake looks for this header in the toolkit alone.
        defines = {"CUDAToolkit_CUPTI_INCLUDE_DIR": cupti.includes[0].as_posix()}
        settings += BuildSettings(defines=defines)
    if host.system != "Linux":
        return settings
    flags = _library_flags([toolkit, *beside.values()]) if links_by_name else []
    for component in (each for each in wanted if each.loads):
        stubs = filter(_is_installed_by_us, beside.get(component, toolkit).stubs)
        flags += (flag for directory in stubs for flag in driver_stubs.stub_flags(directory))
    return settings + _link_settings(tuple(dict.fromkeys(flags)))


def absence_pattern(component: CudaComponent) -> str:
    """Return the pattern of the errors with which CMake, a compiler or a linker misses a component.

    An error that only mentions the component, as one in a call to it does, is the project's own.
    """
    headers = [re.escape(name).replace(r"\*", r"[\w.]*") for name in component.headers]
    names = [*headers, *component.targets, *(rf"CUDA_{name}_LIBRARY" for name in component.targets)]
    names += (rf"-l{name}|lib{name}\.(?:so|a)|CUDA_{name}_LIBRARY" for name in component.libraries)
    # Find modules use these names in their messages, but `cuda` alone may mean anything.
    words = [name for name in component.libraries if name != "cuda"]
    named = rf"(?<![\w/-])(?:{'|'.join([*names, *words])})(?![\w/]|\.\w)"
    near = ".{0,200}"
    return rf"(?i){named}{near}(?:{_ABSENT})|(?:{_ABSENT}|missing:){near}{named}"


def _environment(component: CudaComponent, series: str, host: PlanningHost) -> CondaEnv | None:
    """Return the environment that provides one component, or None if conda-forge has none."""
    name = f"{component.title} {series}"
    specs: tuple[str, ...] = (component.package, f"cuda-version={series}")
    locked = toolkits.locked_specs(series, host, with_nvcc=False)
    if specs not in locked:
        # A lock file may pin several components as one environment.
        specs = next((each for each in locked if component.package in each), specs)
    finish = driver_stubs.name_stubs_for_linker if component.loads else None
    conda_env = CondaEnv(name=name, specs=specs, optional=True, finish=finish)
    if specs in locked or conda_env.installed or not host.is_not_offered(conda_env):
        return host.pinned(conda_env)
    return None


def _not_offered(component: CudaComponent, series: str) -> BuildSettings:
    """Return settings that let the cell go on without a component, and explain if it cannot."""
    problem = f"the toolkit has no {component.title}, and conda-forge has none for CUDA {series}"
    reason = f"{problem} ({component.package}). Use another release on the cuda axis, or {_REMEDY}."
    hint = MissingDependencyHint(pattern=absence_pattern(component), reason=reason)
    is_asked_for = component.name != toolkits.ALWAYS
    notes = (f"{problem}, so the cell is built without it",) if is_asked_for else ()
    return BuildSettings(hints=(hint,), notes=notes)


def _advise_asking_for(component: CudaComponent) -> BuildSettings:
    """Return settings that explain an error about a component which nothing has asked for."""
    reason = (
        f"the toolkit has no {component.title}. "
        f'To install it, add "{component.name}" to cuda_components under [project].'
    )
    hint = MissingDependencyHint(pattern=absence_pattern(component), reason=reason, certain=False)
    return BuildSettings(hints=(hint,))


def _directories_in(prefix: Path, component: CudaComponent) -> _SearchDirectories:
    """Return the directories of a component that is installed in a conda prefix."""
    roots = [*prefix.glob("targets/*"), prefix / "Library"]
    own = [prefix / component.directory] if component.directory else []
    libraries = (root / name for root in roots for name in ("lib", "lib/stubs"))
    return _SearchDirectories.of((root / "include" for root in roots + own), [*libraries, *own])


def _search_settings(
    toolkit: _SearchDirectories, beside: Sequence[_SearchDirectories], host: PlanningHost
) -> BuildSettings:
    """Return the settings with which compilers and CMake find what lies beside the toolkit."""
    includes = [directory for each in beside for directory in each.includes]
    libraries = [directory for each in beside for directory in each.libraries]
    # A component may bring a copy of the runtime, which must not replace the toolkit's.
    first = toolkit.libraries if _is_in(libraries, ["libcudart.so"]) else ()
    stubs = (directory for each in beside for directory in each.stubs)
    search = [("CMAKE_LIBRARY_PATH", directory) for directory in (*first, *libraries, *stubs)]
    first = toolkit.includes if _is_in(includes, ["cuda_runtime.h"]) else ()
    search += [("CMAKE_INCLUDE_PATH", directory) for directory in (*first, *includes)]
    option = "-isystem" if host.system == "Linux" else "-I"
    flags = tuple(word for directory in includes for word in (option, str(directory)))
    languages = _LANGUAGES if flags else ()
    # A project may overwrite the flags, but leaves CMake's standard directories alone.
    standard = ";".join(directory.as_posix() for directory in includes)
    defines = {f"CMAKE_{name}_STANDARD_INCLUDE_DIRECTORIES": standard for name in languages}
    return BuildSettings(
        flags=dict.fromkeys(languages, flags), defines=defines, search=tuple(search)
    )


def _link_settings(flags: tuple[str, ...]) -> BuildSettings:
    """Return settings that give every link these flags, even if the project overwrites its own."""
    languages = _LANGUAGES if flags else ()
    defines = {f"CMAKE_{name}_STANDARD_LIBRARIES": shlex.join(flags) for name in languages}
    return BuildSettings(link_flags=flags, defines=defines)


def _library_flags(places: Sequence[_SearchDirectories]) -> list[str]:
    """Return the flags with which the linker and the loader find installed libraries by name."""
    directories = [directory for each in places for directory in each.libraries]
    if not any(map(_is_installed_by_us, directories)):
        return []
    return [flag for each in directories for flag in (f"-L{each}", f"-Wl,-rpath,{each}")]


def _is_installed_by_us(directory: Path) -> bool:
    return directory.is_relative_to(cache_dir().resolve())


def _existing(directories: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(each.resolve() for each in directories if each.is_dir()))


def _is_in(directories: Iterable[Path], names: Iterable[str]) -> bool:
    return any((directory / name).exists() for directory, name in product(directories, names))
