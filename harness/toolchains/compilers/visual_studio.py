"""Finds Visual Studio's toolsets, and the environment that each needs."""

import json
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from harness.system import process
from harness.toolchains.host import CellUnavailable
from harness.toolchains.settings import BuildSettings, compiling

_MACHINE = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "x64"
# JSON is ASCII, whereas `set` would answer in the console's code page.
_PRINT = "import os,json;print();print(json.dumps(dict(os.environ)))"
# Without these, CMake's own defaults would be lost to ours, and __cplusplus would say 1997.
_CONFORMING = ("/EHsc", "/permissive-", "/Zc:__cplusplus")
_CXX_FLAGS = BuildSettings(flags={"CXX": _CONFORMING}, host_code=_CONFORMING)
# With CMake's default, /Zi, objects share a program database, and none of them can be cached.
_EMBEDDED_DEBUG_INFORMATION = BuildSettings(
    defines={
        "CMAKE_POLICY_DEFAULT_CMP0141": "NEW",
        "CMAKE_MSVC_DEBUG_INFORMATION_FORMAT": "$<$<CONFIG:Debug,RelWithDebInfo>:Embedded>",
    }
)
DEFAULT_FLAGS = compiling("/DWIN32", "/D_WINDOWS") + _CXX_FLAGS + _EMBEDDED_DEBUG_INFORMATION


def installations() -> list[Path]:
    """List the installations of every edition and version, including the Build Tools."""
    installer = Path(os.getenv("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer")
    return _installations(str(shutil.which("vswhere") or installer / "vswhere.exe"))


@cache
def _installations(vswhere: str) -> list[Path]:
    query = ["-products", "*", "-prerelease", "-sort", "-property", "installationPath", "-utf8"]
    answer = process.query_process([vswhere, *query])
    return [Path(line) for line in answer.output.splitlines() if answer.ok and line.strip()]


def toolset_dirs() -> Iterator[Path]:
    """Yield the directories that hold a cl for this machine, each installation's newest first."""
    for root in installations():
        toolsets = sorted(root.glob("VC/Tools/MSVC/*"), reverse=True)
        yield from (toolset / f"bin/Host{_MACHINE}/{_MACHINE}" for toolset in toolsets)


@cache
def developer_environment(directory: Path) -> BuildSettings:
    """Return the variables that vcvarsall sets for the toolset in `directory`.

    A toolset outside Visual Studio gets none, so the user has to set up its environment.
    """
    toolset = next((path for path in directory.parents if path.parent.name == "MSVC"), None)
    script = toolset and toolset.parents[2] / "Auxiliary/Build/vcvarsall.bat"
    if not toolset or not script or not script.is_file():
        return BuildSettings()
    target = directory.name if directory.name == _MACHINE else f"{_MACHINE}_{directory.name}"
    call: list[str | Path] = ["call", script, target, f"-vcvars_ver={toolset.name}"]
    shell = [os.getenv("COMSPEC", "cmd.exe"), "/d", "/c"]
    answer = process.query_process([*shell, *call, "&&", sys.executable, "-I", "-c", _PRINT])
    *lines, last = answer.output.strip().splitlines() or [""]
    after: dict[str, str] = json.loads(last) if answer.ok and last.startswith("{") else {}
    if after.get("INCLUDE") is None or any("[ERROR:" in line for line in lines):
        error = next((line for line in [*lines, last] if "[ERROR:" in line), answer.ending)
        raise CellUnavailable(
            f"{script} did not set up toolset {toolset.name} ({error}). Repair it, and add a "
            "Windows SDK, with the Visual Studio Installer."
        )
    added = {name: value for name, value in after.items() if os.getenv(name) != value}
    added.pop("LC_ALL", None)  # The query itself set this one.
    # VSLANG keeps diagnostics in the English that we parse, where that language is installed.
    return BuildSettings(env={**added, "VSLANG": "1033"})
