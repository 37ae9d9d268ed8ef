"""Lists and hashes the files that a cell's build made for its tests.

Their contents show a resumed run whether its earlier results came from the same programs.
"""

import re
from collections.abc import Collection
from pathlib import Path

from harness.cache.file_digests import digest_of_file
from harness.cache.integrity import checksum_of
from harness.cmake.cell_dir import CellDirectory
from harness.cmake.reuse.checkpoint import BuildTreeCheckpoint
from harness.system.files import digest

# No test is run from these, and some of them hold the time at which they were made.
_SCAFFOLDING = re.compile(r"(^|/)(CMakeFiles|\.(cmake|git|ninja_\w+)|__pycache__|[^/]*-stamp)(/|$)")


def is_scaffolding(name: str) -> bool:
    """Say whether a path in a build tree is one that only CMake, ninja or git has a use for."""
    return bool(_SCAFFOLDING.search(name))


def files_made(tree: CellDirectory, copy: Path | None, built: BuildTreeCheckpoint) -> list[Path]:
    """Return the files that configuring and building left in the build tree and the source copy."""
    return sorted(
        directory / name
        for directory, entries in ((tree.build, built.build), (copy, built.source_copy))
        for name, entry in entries.items()
        if directory and entry and entry.is_file and not is_scaffolding(name)
    )


def digest_of_products(made: Collection[Path], libraries: Collection[str]) -> str:
    """Return a digest of the contents of the files that were made, and of outside libraries."""
    ours = [(file, checksum_of(bytes(file))) for file in made]
    return digest([ours, [digest_of_file(Path(name).resolve()) for name in sorted(libraries)]])
