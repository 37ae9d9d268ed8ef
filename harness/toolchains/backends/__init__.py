"""The backends that can be built, by kind."""

from collections.abc import Mapping

from harness.toolchains.backends.base import Backend
from harness.toolchains.backends.cuda import Cuda

BACKENDS: Mapping[str, Backend] = {backend.kind: backend for backend in (Backend(), Cuda())}
