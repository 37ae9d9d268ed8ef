"""Writes notes about what a cell uses that its matrix's lock file does not pin."""

from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from harness.system.files import cache_dir
from harness.toolchains.host import PlanningHost
from harness.toolchains.install import lockfile
from harness.toolchains.resolve.resolver import ResolvedCell


def unpinned_notes(resolved: ResolvedCell, host: PlanningHost) -> Iterator[str]:
    """Yield a note for each compiler or environment of the cell that is not pinned."""
    build_config, toolchain = resolved.build_config, resolved.planned.toolchain
    if not (matrix := host.pins.matrix) or not build_config or not toolchain:
        return
    file = lockfile.lock_file_of(matrix).name
    for program in dict.fromkeys(filter(None, [toolchain.cxx, toolchain.device_compiler])):
        if not Path(program).is_relative_to(cache_dir()):
            yield f"{program} is the host's own, which {file} cannot pin"
    used = {entry for layer in build_config.layers for entry in layer.uses}
    used |= {install.prefix for install in build_config.installs}
    advice = f"Run `{lockfile.lock_command(matrix)}`."
    for conda_env in list(host.pins.missed.values()):
        if conda_env.prefix in used:
            yield f"{conda_env.name} is not in {file}, so its build may change. {advice}"


def cached_unpinned_notes(host: PlanningHost) -> Callable[[ResolvedCell], tuple[str, ...]]:
    """Return a version of `unpinned_notes` that works once for all cells with the same installs."""
    known: dict[Hashable, tuple[str, ...]] = {}

    def notes_of(resolved: ResolvedCell) -> tuple[str, ...]:
        if not host.pins.matrix or not resolved.build_config:
            return ()
        kind = (resolved.planned.toolchain, *[layer.uses for layer in resolved.build_config.layers])
        if kind not in known:
            known[kind] = tuple(unpinned_notes(resolved, host))
        return known[kind]

    return notes_of
