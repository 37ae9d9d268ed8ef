"""GoogleTest, ccache and Python, which every cell is offered and none is held up for."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from harness.system.files import cache_folder
from harness.toolchains.conda import Bundle
from harness.toolchains.host import Host
from harness.toolchains.parts import Part
from harness.toolchains.tables import TABLES

_GTEST_HINTS = ("GTest_DIR", "GTest_ROOT", "GTEST_ROOT", "CMAKE_PREFIX_PATH")
_GTEST_FILES = ("GTestConfig.cmake", "lib*/libgtest.*", "lib/*-linux-gnu/libgtest.*")
_CCACHE = Bundle(name="ccache", specs=("ccache",), optional=True)


def googletest(
    std: int | None, settings: Mapping[str, str], host: Host, *, own_sysroot: bool
) -> Part:
    """The user's GoogleTest if `settings` or the environment lead to one, else conda-forge's.

    A compiler with its own sysroot cannot use the system's: /usr/include breaks its headers.
    """
    hints = [source.get(name, "") for name in _GTEST_HINTS for source in (settings, os.environ)]
    prefixes = [prefix for hint in hints for prefix in re.split("[:;]", hint) if prefix]
    prefixes += [] if own_sysroot else ["/usr/local", "/usr"]
    if any(any(Path(prefix).glob(file)) for prefix in prefixes for file in _GTEST_FILES):
        return Part()
    specs = TABLES["gtest_for_standard"]
    spec = specs.get(str(std), specs["default"])
    name = f"GoogleTest for C++{std}" if str(std) in specs else "GoogleTest"
    bundle = Bundle(name=name, specs=(spec, "gmock"), optional=True)
    if not bundle.installed:
        return host.pending(
            bundle,
            pattern=r'NOT find GTest|(by|package) "?GTest\b|gtest\.h\W+(No such|file not)',
            remedy="add its prefix to CMAKE_PREFIX_PATH",
        )
    return Part(search={"CMAKE_PREFIX_PATH": bundle.prefix})


def ccache(host: Host) -> Part:
    program = shutil.which("ccache") or (_CCACHE.installed and _CCACHE.prefix / "bin" / "ccache")
    if not program:
        return Part() if host.offline else Part(installs=(_CCACHE,))
    launchers = {f"CMAKE_{lang}_COMPILER_LAUNCHER": str(program) for lang in ("C", "CXX", "CUDA")}
    folder = os.getenv("CCACHE_DIR") or str(cache_folder() / "ccache")
    return Part(defines=launchers, env={"CCACHE_DIR": folder})


def python(program: Path | None) -> Part:
    """Has the project build its modules for the interpreter that will import them."""
    names = ("Python_EXECUTABLE", "Python3_EXECUTABLE", "PYTHON_EXECUTABLE")
    return Part(defines=dict.fromkeys(names, str(program))) if program else Part()
