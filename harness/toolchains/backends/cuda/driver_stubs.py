"""Lets a cell link against NVIDIA's driver on a host that does not have one.

The toolkit's stubs serve the linker alone. A program that loaded one would get an error from every
call, and could then pass or fail for a reason that has nothing to do with the project.
"""

import filecmp
import os
import re
from collections.abc import Collection
from pathlib import Path

from harness.toolchains.backends.cuda.component_table import COMPONENTS
from harness.toolchains.host import PlanningHost
from harness.toolchains.install.conda import installed_prefixes
from harness.toolchains.search_paths import system_library_dirs
from harness.toolchains.settings import LATE_DISCOVERY, BuildSettings, MissingDependencyHint

_STUBS = "targets/*/lib/stubs"
_LINK_ONLY = "link-only"
_STUBBED = [each for each in COMPONENTS.values() if each.loads]
_FILE_NAMES = tuple(f"lib{each.libraries[0]}.so" for each in _STUBBED)
_NOT_LOADED = re.compile(
    rf"({'|'.join(re.escape(each.loads) for each in _STUBBED)})"
    r"(?: => not found|: cannot open shared object file)"
)


def name_stubs_for_linker(prefix: Path) -> None:
    """Give an install's stubs the names of the driver's libraries, in a directory of their own.

    The linker looks for those names when a program links a library that needs the driver.
    """
    for component in _STUBBED:
        for stub in prefix.glob(f"{_STUBS}/lib{component.libraries[0]}.so"):
            link = stub.parent / _LINK_ONLY / component.loads
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(f"../{stub.name}")


def is_stub(file: Path) -> bool:
    """Tell whether a file is a stub of the driver, a link to one, or a copy of an installed one."""
    if not file.name.startswith(_FILE_NAMES) or not file.is_file():
        return False
    name = f"{file.name.partition('.')[0]}.so"
    installed = (stub for each in installed_prefixes() for stub in each.glob(f"{_STUBS}/{name}"))
    is_copy = (filecmp.cmp(file, stub, shallow=False) for stub in installed)
    return file.resolve().parent.name == "stubs" or any(is_copy)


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
