"""Queries the Python interpreter that a project builds for, and its packages with C++ libraries."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness.backends import HOST_COMPILED_LANGUAGES
from harness.toolchains.host import CellUnavailable, PlanningHost
from harness.toolchains.settings import BuildSettings

PYTHON_PACKAGES = {"Torch": "torch", "pybind11": "pybind11", "nanobind": "nanobind"}
"""This maps the name that CMake's `find_package` uses to the name of the Python package."""

_VARIABLES = ("Python_EXECUTABLE", "Python3_EXECUTABLE", "PYTHON_EXECUTABLE")
# The working directory, which -c puts first on the path, may shadow the package.
_START = "import json, sys; sys.path[:] = filter(None, sys.path); "
_LOCATE = _START + (
    "from importlib.util import find_spec; spec = find_spec(sys.argv[1]); "
    "print(); print(json.dumps(list(spec.submodule_search_locations)[0]))"
)
_ASK_TORCH = _START + (
    "import torch; "
    "print(); print(json.dumps([bool(torch.compiled_with_cxx11_abi()), torch.version.cuda]))"
)


@dataclass(frozen=True)
class TorchBuildInfo:
    """The C++ ABI and the CUDA version that an installed torch was built with."""

    cxx11_abi: bool
    cuda: str | None

    @property
    def settings(self) -> BuildSettings:
        """Return the flags that give the project the same C++ ABI as torch."""
        flags = (f"-D_GLIBCXX_USE_CXX11_ABI={self.cxx11_abi:d}",)
        return BuildSettings(flags=dict.fromkeys(("CXX", *HOST_COMPILED_LANGUAGES), flags))


def interpreter(program: Path | None) -> BuildSettings:
    """Return settings that build the project's modules for the interpreter that imports them."""
    return BuildSettings(defines=dict.fromkeys(_VARIABLES, program.as_posix()) if program else {})


def find_python_package(program: Path, name: str, host: PlanningHost) -> Path | None:
    """Return the directory of one of the interpreter's packages, or None if it is not installed."""
    answer = host.ask(program, "-c", _LOCATE, name)
    return Path(json.loads(_last_line(answer.output))) if answer.ok else None


def package_dir(program: Path, name: str, host: PlanningHost) -> Path:
    """Return the directory of a required package. Raise CellUnavailable if it is not installed."""
    if directory := find_python_package(program, name, host):
        return directory
    raise CellUnavailable(
        f"{program} has no package {name}. Install it there, or name another interpreter as "
        "python under [project]."
    )


def torch(program: Path, host: PlanningHost) -> TorchBuildInfo:
    """Describe the interpreter's torch. Importing it is slow, so cache that until it changes."""
    version = package_dir(program, "torch", host) / "version.py"
    answer = host.ask_once([program, "-c", _ASK_TORCH], about=[version])
    detail = _last_line(answer.output)
    if not answer.ok:
        raise CellUnavailable(f"{program} cannot import torch ({detail}). Install it again.")
    return TorchBuildInfo(*json.loads(detail))


def _last_line(output: str) -> str:
    """Return the line with the JSON answer, or else the last line.

    A package may print other lines as it is imported, and at exit.
    """
    lines = output.strip().splitlines() or [""]
    return next((line for line in reversed(lines) if line.startswith(('"', "[t", "[f"))), lines[-1])
