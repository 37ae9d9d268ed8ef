"""What is known about each backend without a look at the host, and the list of all backends.

Matrix files are read with this package, so it uses the standard library alone.
"""

from collections.abc import Mapping

from harness.backends.base import Backend, BackendAxis, CpuBackend
from harness.backends.cuda import CudaBackend
from harness.backends.hip import HipBackend
from harness.backends.metal import MetalBackend
from harness.backends.sycl import SyclBackend

BACKENDS: Mapping[str, Backend] = {
    backend.kind: backend
    for backend in (CpuBackend(), CudaBackend(), HipBackend(), SyclBackend(), MetalBackend())
}
"""Every backend, by kind. A new backend is registered here, and nowhere else."""

BACKEND_AXES = {axis.name: axis for backend in BACKENDS.values() for axis in backend.axes}
"""The axes that only one backend's cells have, by name."""

SDK_VERSION_AXES = tuple(name for name, axis in BACKEND_AXES.items() if axis.is_sdk_version)

DEVICE_LANGUAGES = {backend.language: backend for backend in BACKENDS.values() if backend.language}
"""The backends that have a CMake language of their own, by that language."""

HOST_COMPILED_LANGUAGES = tuple(
    language for language, backend in DEVICE_LANGUAGES.items() if backend.uses_host_compiler
)


def read_architectures(text: str) -> dict[str, list[str]]:
    """Return the architectures that a list names, by backend. Raise ValueError for a bad word."""
    found: dict[str, list[str]] = {}
    # CUDA claims every word that is left, so the backends after it take theirs first.
    for kind, backend in reversed([*BACKENDS.items()]):
        found[kind], text = backend.take_architectures(text)
    return {kind: found[kind] for kind in BACKENDS}
