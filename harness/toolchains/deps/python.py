"""The interpreter that a project builds for, and the packages of it that hold C++ libraries."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness.backends import HOST_COMPILED_LANGUAGES
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings, CellUnavailable

PYTHON_PACKAGES = {"Torch": "torch", "pybind11": "pybind11", "nanobind": "nanobind"}
"""By the name that `find_python_package` knows each by."""

_VARIABLES = ("Python_EXECUTABLE", "Python3_EXECUTABLE", "PYTHON_EXECUTABLE")
# The working directory, which -c puts first on the path, may hold one of the package's name.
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
    cxx11_abi: bool
    cuda: str | None

    @property
    def part(self) -> BuildSettings:
        flags = (f"-D_GLIBCXX_USE_CXX11_ABI={self.cxx11_abi:d}",)
        return BuildSettings(flags=dict.fromkeys(("CXX", *HOST_COMPILED_LANGUAGES), flags))


def interpreter(program: Path | None) -> BuildSettings:
    """Has the project build its modules for the interpreter that will import them."""
    return (
        BuildSettings(defines=dict.fromkeys(_VARIABLES, program.as_posix()))
        if program
        else BuildSettings()
    )


def find_python_package(program: Path, name: str, host: PlanningHost) -> Path | None:
    answer = host.ask(program, "-c", _LOCATE, name)
    return Path(json.loads(_last_line(answer.output))) if answer.ok else None


def package_dir(program: Path, name: str, host: PlanningHost) -> Path:
    if directory := find_python_package(program, name, host):
        return directory
    raise CellUnavailable(
        f"{program} has no package {name}. Install it there, or name another interpreter as "
        "python under [project]."
    )


def torch(program: Path, host: PlanningHost) -> TorchBuildInfo:
    """Importing it takes seconds, so its answer is kept until it is installed again."""
    version = package_dir(program, "torch", host) / "version.py"
    answer = host.ask_once([program, "-c", _ASK_TORCH], about=[version])
    said = _last_line(answer.output)
    if not answer.ok:
        raise CellUnavailable(f"{program} cannot import torch ({said}). Install it again.")
    return TorchBuildInfo(*json.loads(said))


def _last_line(output: str) -> str:
    """Of the answer, if there is one: a package may print as it is imported, and at exit."""
    lines = output.strip().splitlines() or [""]
    return next((line for line in reversed(lines) if line.startswith(('"', "[t", "[f"))), lines[-1])
