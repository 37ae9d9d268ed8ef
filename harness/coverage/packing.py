"""Says what an archive needs for coverage, and adapts that to the place where it is unpacked."""

import os
import shutil
from pathlib import Path

from harness.cmake import CellDirectory
from harness.coverage.data_files import notes_files
from harness.coverage.setup import CoverageSetup
from harness.system.files import real, remove_tree

_COUNTS_OF_BUILD = ".harness-counts"


def keep_counts_of_build(tree: CellDirectory) -> None:
    """Copy the counts of the programs that the build itself ran, before tests add to them."""
    remove_tree(kept := tree.home / _COUNTS_OF_BUILD)
    for counts in (notes.with_suffix(".gcda") for notes in notes_files(tree.build)):
        if counts.exists():
            copy = kept / counts.relative_to(tree.build)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(counts, copy)


def packed_gcov(tree: CellDirectory) -> Path:
    """Return where an archive has the cell's gcov, in the cell's directory."""
    return tree.home / "gcov"


def coverage_files_to_pack(setup: CoverageSetup, tree: CellDirectory) -> dict[Path, Path]:
    """Map each place in the cell's directory to the file that an archive should have there.

    gcov is small, and has to match the compiler exactly. llvm-cov needs all of LLVM's library.
    """
    files, kept = {notes: notes for notes in notes_files(tree.build)}, tree.home / _COUNTS_OF_BUILD
    files |= {tree.build / copy.relative_to(kept): copy for copy in kept.rglob("*.gcda")}
    if setup.tool == "gcov" and setup.program.is_file():
        files[packed_gcov(tree)] = real(setup.program)
    return files


def move_notes(build: Path, moves: dict[Path, Path]) -> bool:
    """Put the new directories in place of the old ones, in the notes of an unpacked build tree.

    Return False if the new paths have other lengths. The programs then still have the old ones too.
    """
    pairs = [(os.fsencode(old), os.fsencode(new)) for old, new in moves.items()]
    if any(len(old) != len(new) for old, new in pairs):
        return False
    for notes in notes_files(build):
        content = notes.read_bytes()
        for old, new in pairs:
            content = content.replace(old + b"/", new + b"/")
        notes.unlink()  # An archive stores equal files as hard links.
        notes.write_bytes(content)
    return True
