"""The host side of each backend: its SDK, its devices and its compile commands."""

from functools import cache
from pkgutil import resolve_name

from harness.backends import BACKENDS
from harness.toolchains.backends.base import BackendToolchain


def backend_toolchain(kind: str) -> BackendToolchain:
    """Return the toolchain that the backend of this kind names in its declaration."""
    return _load(BACKENDS[kind].toolchain)


@cache
def _load(name: str) -> BackendToolchain:
    return resolve_name(name)() if name else BackendToolchain()
