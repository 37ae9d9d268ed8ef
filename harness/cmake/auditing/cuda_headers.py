"""Checks that a CUDA cell was compiled with the headers of its own release."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.cmake.auditing.deviations import AuditDeviation
from harness.cmake.configure.incremental import CellConfigurator
from harness.cmake.introspect.fileapi import CMakeCodeModel
from harness.cmake.ninja.records import headers_by_object
from harness.model.matrix import DEFAULTS
from harness.model.versions import release

_AXIS = "cuda"
_HEADER = "cuda_runtime_api.h"
_VERSION = re.compile(r"^#\s*define\s+CUDA(?:RT)?_VERSION\s+(\d+)(\d\d)\d\b", re.MULTILINE)


def other_cuda_release(header: Path, version: str) -> str | None:
    """Return the release, such as 12.9, that a header states, unless it is that of `version`."""
    with suppress(OSError):
        found = _VERSION.search(header.read_text("latin-1"))
        if found and (own := (int(found[1]), int(found[2]))) != release(version)[:2]:
            return f"{own[0]}.{own[1]}"
    return None


def audit_cuda_headers(cell: CellConfigurator, project: CMakeCodeModel) -> list[AuditDeviation]:
    """Find the headers of another release among those that the finished build has read.

    That is fatal if the cell names its release. A copy in the project is part of the project.
    """
    config, tree = cell.build_config, cell.tree
    if not ((fact := config.facts.get(_AXIS)) and (version := fact.version)):
        return []
    outside = (
        d for d in project.includes if not any(map(d.is_relative_to, (tree.home, tree.source)))
    )
    others = {
        d: other for d in sorted(outside) if (other := other_cuda_release(d / _HEADER, version))
    }
    read = {*_headers_read(tree.build)} if others else set()
    return [
        AuditDeviation(
            f"the build reads the headers of CUDA {other} in {directory}, not those of {version}. "
            "Have the project use CUDAToolkit_INCLUDE_DIRS, or link to CUDA::cudart",
            fatal=config.cell.axes.get(_AXIS) not in (None, DEFAULTS[_AXIS]),
        )
        for directory, other in others.items()
        if os.path.realpath(directory / _HEADER) in read
    ]


def _headers_read(build: Path) -> Iterator[str]:
    """Yield each runtime header that ninja's records name, or else those of make."""
    files = {file for each in headers_by_object(build).values() for file in each}
    for record in () if files else build.rglob("*.o.d"):
        words = re.findall(r"(?:\\ |\S)+", os.fsdecode(record.read_bytes()))
        files.update(word.replace("\\ ", " ") for word in words)
    return (os.path.realpath(build / file) for file in files if file.endswith(_HEADER))
