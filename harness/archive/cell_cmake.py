"""Provides the CMake of an archived cell that was not built with the harness's own."""

from pathlib import Path

from harness.model.errors import HostError
from harness.pipeline import CellRun, provide_tools
from harness.toolchains import cmake_conda_env, program_in


def provide_cmake(run: CellRun, packed: Path, version: str) -> Path | None:
    """Return a CMake of the packed cell's version, or None if this host cannot get one."""
    if packed.is_file():
        return packed
    conda_env = cmake_conda_env(version, run.context.host)
    try:
        provide_tools(run, conda_env)
    except HostError as error:
        run.note(str(error))
    return program_in(conda_env.prefix, "cmake") if conda_env.installed else None
