"""The notes on what a cell uses that its matrix's lock file does not pin."""

from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from harness.system.files import cache_dir
from harness.toolchains.host import PlanningHost
from harness.toolchains.install import lockfile
from harness.toolchains.resolve.resolver import ResolvedCell


def unpinned_notes(resolved: ResolvedCell, host: PlanningHost) -> Iterator[str]:
    matrix, build_config, toolchain = (
        host.pins.matrix,
        resolved.build_config,
        resolved.planned.toolchain,
    )
    if not matrix or not build_config or not toolchain:
        return
    file = lockfile.lock_file_of(matrix).name
    for program in dict.fromkeys(filter(None, [toolchain.cxx, toolchain.device_compiler])):
        if not Path(program).is_relative_to(cache_dir()):
            yield f"{program} is the host's own, which {file} cannot pin"
    used = {entry for part in build_config.parts for entry in part.uses}
    used |= {install.prefix for install in build_config.installs}
    for bundle in list(host.pins.missed.values()):
        if bundle.prefix in used:
            yield (
                f"{bundle.name} is not in {file}, so its build may change. "
                f"Run `{lockfile.lock_command(matrix)}`."
            )


def cached_unpinned_notes(host: PlanningHost) -> Callable[[ResolvedCell], tuple[str, ...]]:
    """`notes`, for a plan of many cells that install alike."""
    known: dict[Hashable, tuple[str, ...]] = {}

    def of(resolved: ResolvedCell) -> tuple[str, ...]:
        if not host.pins.matrix or not resolved.build_config:
            return ()
        kind = (resolved.planned.toolchain, *[part.uses for part in resolved.build_config.parts])
        if kind not in known:
            known[kind] = tuple(unpinned_notes(resolved, host))
        return known[kind]

    return of
