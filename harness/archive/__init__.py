"""Packs built cells into a `.tar.gz`, and tests them on another machine."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.archive.contents import PackOptions
    from harness.archive.extract import extract_archive
    from harness.archive.ignored.select import IgnoredFileSelection, ignored_files_of_run
    from harness.archive.manifest import path_in_archive
    from harness.archive.pack import pack_cell, pack_run, write_members
    from harness.archive.relocate import PathRewriter, TempPathRestorer
    from harness.archive.run import run_archive, run_single_cell
else:
    __getattr__ = lazy_exports(__file__)
