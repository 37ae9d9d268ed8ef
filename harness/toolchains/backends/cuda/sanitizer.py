"""Finds compute-sanitizer for a CUDA toolkit, or says how to install it.

A tool of the toolkit's major version fits every driver that can run the cell's code. So the choice
does not depend on the driver, and a lock file that is written without a GPU holds for every host.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.model.versions import release
from harness.toolchains.backends.cuda import toolkits
from harness.toolchains.host import PlanningHost
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.search_paths import program_dirs
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES

_NAME = "compute-sanitizer"


def compute_sanitizer_env(cuda: str, host: PlanningHost) -> CondaEnv:
    """Describe conda-forge's newest tool for this major version, which knows the most GPUs."""
    return host.conda_env(f"{_NAME} for CUDA {release(cuda)[0]}", _spec(cuda), optional=True)


def _spec(cuda: str) -> str:
    return f"cuda-sanitizer-api={release(cuda)[0]}"


def find_compute_sanitizer(cuda: str | None, path: str, host: PlanningHost) -> Path | None:
    """Return the first tool that suits this CUDA: on `path`, in a host's toolkit, or installed."""
    directories = _host_directories(path)
    if cuda and (conda_env := compute_sanitizer_env(cuda, host)).installed:
        directories += program_dirs(conda_env.prefix)
    return next((tool for tool in _tools_in(directories) if _suits(tool, cuda, host)), None)


def compute_sanitizer_settings(cuda: str, host: PlanningHost) -> BuildSettings:
    """Return the settings that provide the tool. A cell that cannot get it is still built."""
    on_host = _tools_in(_host_directories(os.getenv("PATH", "")))
    own = next((tool for tool in on_host if _suits(tool, cuda, host)), None)
    if own and (_spec(cuda),) not in host.pins.known:
        return BuildSettings()
    conda_env = compute_sanitizer_env(cuda, host)
    if conda_env.installed:
        programs = tuple(program_dirs(conda_env.prefix))
        return BuildSettings(uses=(conda_env.prefix,), programs=programs)
    if host.may_install(conda_env) and (conda_env.pin or not host.is_not_offered(conda_env)):
        return BuildSettings(installs=(conda_env,))
    why = "--offline was given" if host.offline else "conda-forge does not have it"
    note = f"{conda_env.name} is not on this host, and {why}. The cell's GPU tests need it"
    return BuildSettings(notes=() if own else (note,))


def _host_directories(path: str) -> list[Path]:
    beside_nvcc = (nvcc.resolve().parent for nvcc in toolkits.host_programs())
    return [*map(Path, path.split(os.pathsep)), *beside_nvcc]


def _tools_in(directories: Iterable[Path]) -> Iterator[Path]:
    places = (each for each in dict.fromkeys(directories) if each.is_absolute())
    return map(Path, filter(None, (shutil.which(_NAME, path=each) for each in places)))


def _suits(tool: Path, cuda: str | None, host: PlanningHost) -> bool:
    """Tell whether the tool starts, and does not say that it is of another major version."""
    answer = host.ask(tool, "--version")
    if not (cuda and (found := re.search(r"^Version (\d+\.\d+)", answer.output, re.MULTILINE))):
        return answer.ok
    firsts = TABLES["first_compute_sanitizer"].items()
    majors = [int(major) for major, first in firsts if release(first) <= release(found[1])]
    # The table cannot know where a later major version begins.
    return max(majors, default=0) == min(release(cuda)[0], max(int(major) for major, _ in firsts))
