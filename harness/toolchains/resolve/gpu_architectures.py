"""Settles which GPU architectures a cell is built for."""

from collections.abc import Sequence

from harness.backends import BACKENDS, read_architectures
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings, CellExcluded


def narrow_architectures(
    asked: str, supported: Sequence[str], host: PlanningHost
) -> tuple[str, BuildSettings]:
    """Return the value of the backend axis that is really built, with notes if it is not `asked`.

    A project that names no architecture of a backend supports them all.
    """
    kind = asked.partition("-")[0]
    value = backend_toolchain(kind).for_this_host(asked, host)
    notes = [f"this host's GPUs make it {value}"] if value != asked else []
    names = [name for name in supported if read_architectures(name)[kind]]
    built = BACKENDS[kind].narrow(value, names) if names else value
    supports = f"the project supports {', '.join(names)}"
    if not built:
        raise CellExcluded(f"{supports}, and none of those serves {value}")
    if built != value:
        notes.append(f"it is built as {built}, since {supports}")
    return built, BuildSettings(notes=tuple(notes))
