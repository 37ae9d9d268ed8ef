"""Built cells in a `.tar.gz`, to be tested on another machine."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.archive.contents import PackOptions
    from harness.archive.extract import extract_archive, read_manifest
    from harness.archive.ignored.select import ignored_files_of_run
    from harness.archive.ignored.withholding import IgnoredFileSelection
    from harness.archive.manifest import ArchiveManifest, PackedCell, path_in_archive, system_name
    from harness.archive.pack import pack_run, write_archive, write_members
    from harness.archive.relocate import PathRewriter
    from harness.archive.run import run_archive
    from harness.archive.unpack_stage import PathRewrites, rewrite_paths, run_archived_cell
else:
    __getattr__ = lazy_exports(__file__)
