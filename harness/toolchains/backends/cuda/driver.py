"""Lets a cell link against NVIDIA's driver on a host that does not have one.

The toolkit's stubs serve the linker alone. A program that loaded one would get an error from every
call, and could then pass or fail for a reason that has nothing to do with the project.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path

from harness.toolchains.backends.cuda.component_table import COMPONENTS
from harness.toolchains.host import PlanningHost
from harness.toolchains.search_paths import system_library_dirs
from harness.toolchains.settings import LATE_DISCOVERY, BuildSettings, MissingDependencyHint

_LINK_ONLY = "link-only"
_STUBBED = [each for each in COMPONENTS.values() if each.loads]
_NOT_LOADED = re.compile(
    rf"({'|'.join(re.escape(each.loads) for each in _STUBBED)})"
    r"(?: => not found|: cannot open shared object file)"
)


def name_stubs_for_linker(prefix: Path) -> None:
    """Give an install's stubs the names of the driver's libraries, in a directory of their own.

    The linker looks for those names when a program links a library that needs the driver.
    """
    for component in _STUBBED:
        for stub in prefix.glob(f"targets/*/lib/stubs/lib{component.libraries[0]}.so"):
            link = stub.parent / _LINK_ONLY / component.loads
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(f"../{stub.name}")


def stub_flags(stubs: Path) -> tuple[str, ...]:
    """Return the flags that show a directory of stubs to the linker, and not to the loader.

    With -L, CMake takes the directory for one of the linker's own. It then leaves it out of every
    run path, even if the project links a stub by its full path.
    """
    return f"-L{stubs}", f"-Wl,-rpath-link,{stubs / _LINK_ONLY}"


def driver_settings(components: Collection[str], host: PlanningHost) -> BuildSettings:
    """Return settings that keep the build from running programs which need an absent driver."""
    if host.system != "Linux":
        return BuildSettings()
    named = filter(None, os.getenv("LD_LIBRARY_PATH", "").split(os.pathsep))
    directories = [*map(Path, named), *system_library_dirs()]
    needed = (each.loads for each in _STUBBED if each.name in components)
    if all(any((directory / name).exists() for directory in directories) for name in needed):
        return BuildSettings()
    reason = (
        "the build runs a program that needs NVIDIA's driver, which is not on this host. "
        "Build the cell on a host with the driver."
    )
    hint = MissingDependencyHint(pattern=_NOT_LOADED.pattern, reason=reason)
    return BuildSettings(defines=LATE_DISCOVERY, hints=(hint,))


def missing_driver(loader_output: str) -> str:
    """Say which of the driver's libraries the loader did not find, or return "" if none."""
    found = _NOT_LOADED.search(loader_output)
    return f"needs {found[1]} from NVIDIA's driver, which is not on this host" if found else ""
