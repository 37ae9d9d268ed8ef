"""Chooses the backend for a command that names a project, but no matrix file and no backend."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness.backends import BACKENDS
from harness.cmake import compiles_for_by_default, scan_cmake_project
from harness.toolchains import CellUnavailable, PlanningHost, backend_toolchain


def default_backend(source: Path, defines: Mapping[str, str]) -> str | None:
    """Return the backend whose device code the project compiles, if any, for this host's GPUs."""
    scan = scan_cmake_project(source)
    for backend in BACKENDS.values():
        if backend.native and compiles_for_by_default(scan, backend, defines):
            with suppress(CellUnavailable):
                host = PlanningHost(offline=True)
                return backend_toolchain(backend.kind).for_this_host(backend.native, host)
            return backend.examples[0]
    return None
