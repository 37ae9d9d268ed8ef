"""The backends that can be built, by kind."""

from collections.abc import Mapping

from harness.toolchains.backends import cuda
from harness.toolchains.backends.base import Backend, Equipment

BACKENDS: Mapping[str, Backend] = {
    "cpu": lambda cell, compiler, std, demands, host: Equipment(),
    "cuda": cuda.equip,
}
