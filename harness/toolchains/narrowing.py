"""Settles which GPU architectures a cell is built for."""

from collections.abc import Sequence
from dataclasses import replace

from harness.model import architectures
from harness.model.architectures import as_backend, best_for, cuda_architectures
from harness.toolchains.backends.cuda_devices import visible_devices
from harness.toolchains.host import Host
from harness.toolchains.parts import Excluded, Part, Unavailable


def narrowed(backend: str, supported: Sequence[str], host: Host) -> tuple[str, Part]:
    """The backend that is really built, and a note if that is not the one that was asked for.

    A project that names no architecture of a kind supports them all.
    """
    notes = []
    if backend == "cuda-native":
        backend = _native(host)
        notes.append(f"this host's GPUs make it {backend}")
    kind = backend.partition("-")[0]
    names = [name for name in supported if ("hip" if name.startswith("gfx") else "cuda") == kind]
    built = (_for_cuda if kind == "cuda" else _for_hip)(backend, names) if names else backend
    supports = f"the project supports {', '.join(names)}"
    if not built:
        raise Excluded(f"{supports}, and none of those serves {backend}")
    if built != backend:
        notes.append(f"it is built as {built}, since {supports}")
    return built, Part(notes=tuple(notes))


def _native(host: Host) -> str:
    if not (capabilities := [device.capability or 0 for device in host.remember(visible_devices)]):
        raise Unavailable(
            "cuda-native builds for this host's GPUs, and none is visible. "
            "Name an architecture, as in cuda-sm90."
        )
    return as_backend(architectures.read("native", capabilities))


def _for_cuda(backend: str, names: Sequence[str]) -> str | None:
    # A family's PTX runs on that family alone.
    listed = architectures.read(" ".join(names))
    supported = [replace(each, ptx=each.ptx and not each.suffix) for each in listed]
    matched = ((request, best_for(request, supported)) for request in cuda_architectures(backend))
    # The project's PTX is kept only where the cell asks for it, or could not run without.
    chosen = [
        replace(best, ptx=request.ptx or best.number // 10 != request.number // 10)
        for request, best in matched
        if best
    ]
    return as_backend(chosen) if chosen else None


def _for_hip(backend: str, names: Sequence[str]) -> str | None:
    chosen = [name for name in backend.removeprefix("hip-").split("+") if name in names]
    return f"hip-{'+'.join(chosen)}" if chosen else None
