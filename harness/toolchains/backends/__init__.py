"""The backends that can be built, by kind."""

from collections.abc import Mapping

from harness.toolchains.backends.base import Backend
from harness.toolchains.backends.cuda import Cuda
from harness.toolchains.backends.hip import Hip
from harness.toolchains.backends.metal import Metal
from harness.toolchains.backends.sycl import Sycl

BACKENDS: Mapping[str, Backend] = {
    backend.kind: backend for backend in (Backend(), Cuda(), Hip(), Sycl(), Metal())
}
