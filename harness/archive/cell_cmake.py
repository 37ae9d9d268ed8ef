"""Provides the CMake of an archived cell that was not built with the harness's own."""

from pathlib import Path

from harness.cache import eviction
from harness.model.errors import HostError
from harness.pipeline import CellRun
from harness.toolchains import cmake_conda_env, install_conda_env, program_in


def provide_cmake(run: CellRun, packed: Path, version: str) -> Path | None:
    """Return a CMake of the packed cell's version, or None if this host cannot get one."""
    if packed.is_file():
        return packed
    conda_env, stop = cmake_conda_env(version, run.context.host), run.context.stop
    eviction.use(conda_env.prefix, run.held, stop)
    try:
        if run.may_install and not conda_env.installed:
            install_conda_env(conda_env, lambda _: None, stop)
    except HostError as error:
        run.note(str(error))
    return program_in(conda_env.prefix, "cmake") if conda_env.installed else None
