"""Shares between cells the copy of CPM.cmake that a project downloads into its build tree.

`file(DOWNLOAD)` asks no server for a file that is there already with the expected hash, and the
older ways to get CPM.cmake ask none if the file exists.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

import msgspec

from harness.cache.small_files import read_cached, write_cached
from harness.cmake.analysis.scan import CMakeProjectScan
from harness.cmake.cell_dir import CellDirectory
from harness.system import locks
from harness.system.files import digest

_SCRIPT = re.compile(r"(get_)?cpm([-_]v?\d[\w.-]*)?\.cmake", re.IGNORECASE)
_NOT_THE_PROJECTS = re.compile(r"CMakeFiles|\..*|.*-(src|subbuild)")
_HASHES = ("sha256", "sha512", "sha1", "md5")


class _SavedCpmScripts(msgspec.Struct):
    """The scripts that a configure left in its build tree, by their paths in it."""

    run: str
    """This is the id of the run that last confirmed them."""
    files: dict[str, bytes]


@contextmanager
def sharing_cpm_script(
    tree: CellDirectory, scan: CMakeProjectScan, variables: Mapping[str, str], stop: Event
) -> Iterator[None]:
    """Put the saved script in the empty build tree, and save the one that CMake leaves there.

    `variables` are those that CMake gets for shared downloads.
    """
    downloads = [each for each in scan.downloads if "cpm" in each.lower()]
    if not (downloads and (directory := tree.variables.get("HARNESS_FETCHED"))):
        yield
        return
    # If the scan cannot expand an address, any command may have a part in it.
    is_plain = not any("$" in each.partition(" ")[0] for each in downloads)
    file = Path(directory, f"cpm-{digest(downloads if is_plain else scan.text)}")
    run, is_offline = variables.get("HARNESS_RUN_ID", ""), bool(variables.get("HARNESS_OFFLINE"))
    with ExitStack() as held:
        # The very first cell downloads, and the others wait for it.
        held.enter_context(locks.hold(locks.beside(file), stop))
        if (saved := _load(file)) or is_offline:
            held.close()
        for name, content in saved.files.items() if saved else ():
            if is_offline or (saved and saved.run == run) or _is_pinned(content, scan):
                (tree.build / name).parent.mkdir(parents=True, exist_ok=True)
                (tree.build / name).write_bytes(content)
        yield
        if not is_offline:
            # What a failed configure leaves may be half a file, or an error page.
            is_complete = any(tree.build.glob(".cmake/api/v1/reply/index-*"))
            files = dict(_scripts_in(tree.build)) if is_complete else {}
            if files or not saved:
                write_cached(file, msgspec.msgpack.encode(_SavedCpmScripts(run, files)))


def _load(file: Path) -> _SavedCpmScripts | None:
    content = read_cached(file)
    return msgspec.msgpack.decode(content, type=_SavedCpmScripts) if content else None


def _is_pinned(content: bytes, scan: CMakeProjectScan) -> bool:
    """Say whether the project's CMake files give the hash of this content."""
    text = scan.text.lower()
    return any(hashlib.new(name, content).hexdigest() in text for name in _HASHES)


def _scripts_in(build: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the path and the content of each copy of CPM.cmake, or of its downloader."""
    for directory, children, names in os.walk(build):
        children[:] = [name for name in children if not _NOT_THE_PROJECTS.fullmatch(name)]
        for path in (Path(directory, name) for name in filter(_SCRIPT.fullmatch, names)):
            if path.is_file() and (content := path.read_bytes()):
                yield path.relative_to(build).as_posix(), content
