"""The notes on what a cell uses that its matrix's lock file does not pin."""

from collections.abc import Iterator
from pathlib import Path

from harness.model.results import Toolchain
from harness.system.files import cache_folder
from harness.toolchains import lock
from harness.toolchains.host import Host
from harness.toolchains.recipe import Recipe


def of_host(toolchain: Toolchain, matrix: Path) -> Iterator[str]:
    for program in dict.fromkeys(filter(None, [toolchain.cxx, toolchain.device_compiler])):
        if not program.startswith(str(cache_folder())):
            yield f"{program} is the host's own, which {lock.beside(matrix).name} cannot pin"


def of_installs(recipe: Recipe, host: Host, matrix: Path) -> Iterator[str]:
    used = {entry for part in recipe.parts for entry in part.uses}
    used |= {install.prefix for install in recipe.installs}
    for bundle in list(host.pins.missed.values()):
        if bundle.prefix in used:
            yield (
                f"{bundle.name} is not in {lock.beside(matrix).name}, so its build may change. "
                f"Run `{lock.command(matrix)}`."
            )
