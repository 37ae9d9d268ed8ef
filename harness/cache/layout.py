"""Names every directory and file in the cache. No other module builds a path from its root.

HASH is twelve hexadecimal digits, and NAME is a readable label followed by `-HASH`.

    ccache/                          ccache's store of objects, which ccache keeps within its limit
    dependencies/NAME/             * downloaded sources, a built dependency, or FetchContent's files
    downloads/index/                 the indexes of conda channels
    downloads/packages/            * unpacked conda packages
    history/NAME.sqlite              a project's history, which nothing removes
    locks/NAME/                      the locks that a project's tests take
    locks/UUID.lock, UUID-N.lock     a GPU, and one process's slot on it
    locks/history-HASH.lock          held while a history file is open
    locks/run-HASH.lock              held while a run directory is being written
    offers/HASH                      the version that a conda channel offers
    probes/HASH                      a program's answer, file digests, or another small result
    programs/HASH/                   the launcher's script, or a link to ninja
    programs/harness-*/              what keeps a running cell offline
    scans/NAME/                    * the preprocessor scans that a project's cells share
    templates/KEY-VERSION            a compiled template of the HTML report
    timings/NAME/CELL.msgpack        how long a cell's cases took
    timings/NAME/compiles.json       how long a project's compiles took
    timings/NAME/conflicts.json      the tests that must not run side by side
    timings/NAME/unshared-files      the source files of which each cell needs its own copy
    toolchains/NAME/               * a conda environment
    work/NAME/                       a project's default work directory
    work/NAME/_/PADDED/            * a cell's source copy and build tree
    work/NAME/CELL                   a link to that directory, or on Windows the directory itself
    work/NAME/.shared-USER-N/      * the source files that the cells' copies are hard links to
    work/NAME/.shared-USER.lock      held while such links are made or removed
    work/NAME/.triage/*/*/         * triage's clones and build trees
    work/NAME/outputs.lock           held by a cell whose build writes outside its own directory
    work/instead-of-work-HASH/       used instead of a `--work` directory that cannot be built in

An entry marked * can be evicted, and has a file `ENTRY.use` beside it. An entry that is filled or
replaced under a lock also has `ENTRY.lock`. What is inside an entry is up to the module that
fills it.
"""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path

from harness.system.files import cache_dir, digest, dir_name, real, user_id

TRIAGE_WORK = ".triage"
"""The name of triage's directory inside a work directory."""
PADDED_CELLS = "_"
"""This directory of a work directory holds the cells' directories, under their padded names."""
PADDING = "-[b-z]*"
PADDED_NAME = f"[b-z]{{10}}(?:{PADDING})?"
"""This pattern matches those names."""
SHARED_PREFIX = f".shared-{user_id()}"
"""This begins the names of a work directory's stores of shared files, and that of their lock."""
STORE_NAME_FILE = ".harness-store"
"""This file in a cell's directory names the store that the cell's sources are linked to."""

_HASH = "[0-9a-f]{12}"
_NAME = f".+-{_HASH}"
_SUBSTITUTE_WORK = "instead-of-work-"


class CacheArea(Enum):
    """A top-level directory of the cache, with the pattern of the entries that may be removed."""

    CCACHE = "ccache", "[0-9a-f]"
    DEPENDENCIES = "dependencies", _NAME
    DOWNLOADS = "downloads", "packages|index"
    HISTORY = "history", ""
    LOCKS = "locks", ""
    OFFERS = "offers", _HASH
    PROBES = "probes", _HASH
    PROGRAMS = "programs", _HASH
    SCANS = "scans", _NAME
    TEMPLATES = "templates", r"[\w.]+-[0-9a-f]{40}"
    TIMINGS = "timings", _NAME
    TOOLCHAINS = "toolchains", _NAME
    WORK = "work", _NAME

    @property
    def path(self) -> Path:
        """Return the directory, which may not exist yet."""
        return cache_dir() / self.value[0]

    def entries(self) -> list[Path]:
        """List the removable entries that the harness made here, going by their names."""
        return [path for path in children(self.path) if re.fullmatch(self.value[1], path.name)]


def children(directory: Path) -> list[Path]:
    """List a directory, if it exists. Leave out links, since the harness did not make them."""
    entries = directory.iterdir() if directory.is_dir() else ()
    return sorted(entry for entry in entries if not entry.is_symlink())


def use_file(entry: Path) -> Path:
    """Return the file that records when an evictable entry was last used, and its size."""
    return entry.with_name(f"{entry.name}.use")


def use_files() -> Iterator[str]:
    """Yield the path of each `.use` file, even if its entry is gone."""
    top = glob.escape(str(cache_dir()))
    patterns = "toolchains/*", "dependencies/*", "scans/*", "downloads/packages"
    works = "work/*", f"work/*/{TRIAGE_WORK}/*"
    for pattern in (*patterns, *(f"{w}/{at}*" for w in works for at in ("", f"{PADDED_CELLS}/"))):
        # Every run lists these, and making a Path would cost more than reading the file.
        yield from glob.iglob(f"{top}/{pattern}.use", include_hidden=True)  # noqa: PTH207


def toolchain(label: str, identity: object) -> Path:
    """Return the prefix of a conda environment."""
    return CacheArea.TOOLCHAINS.path / dir_name(label, identity)


def dependency(label: str, identity: object) -> Path:
    """Return the directory of a downloaded or built dependency."""
    return CacheArea.DEPENDENCIES.path / dir_name(label, identity)


def conda_packages() -> Path:
    """Return the directory of unpacked conda packages."""
    return CacheArea.DOWNLOADS.path / "packages"


def conda_index() -> Path:
    """Return the directory of the conda channels' indexes."""
    return CacheArea.DOWNLOADS.path / "index"


def compiler_cache() -> Path:
    """Return ccache's store of objects, for a user who has not chosen one."""
    return CacheArea.CCACHE.path


def offer(key: object) -> Path:
    """Return the file that caches what a conda channel offers."""
    return CacheArea.OFFERS.path / digest(key)


def probe(key: object) -> Path:
    """Return the file that caches a small result. Its name is the digest of the key."""
    return CacheArea.PROBES.path / digest(key)


def program(key: object) -> Path:
    """Return the directory for a helper program that needs a stable path."""
    return CacheArea.PROGRAMS.path / digest(key)


def template(key: str, jinja_version: str) -> Path:
    """Return the file of a compiled template."""
    return CacheArea.TEMPLATES.path / f"{key}-{jinja_version}"


def scans(source: Path) -> Path:
    """Return the directory of the preprocessor scans that a project's cells share."""
    return _of_project(CacheArea.SCANS, source)


def timings(source: Path) -> Path:
    """Return the directory of what earlier runs measured of a project's compiles and tests."""
    return _of_project(CacheArea.TIMINGS, source)


def compile_times(source: Path) -> Path:
    """Return the file that says how long a project's compiles took."""
    return timings(source) / "compiles.json"


def conflicts(source: Path) -> Path:
    """Return the file that lists a project's tests that must not run side by side."""
    return timings(source) / "conflicts.json"


def unshared_files(source: Path) -> Path:
    """Return the file that lists the sources of which each of a project's cells needs a copy."""
    return timings(source) / "unshared-files"


def history(source: Path, format_version: int) -> Path:
    """Return a project's default history file."""
    return CacheArea.HISTORY.path / f"{dir_name(source.name, [source, format_version])}.sqlite"


def work(source: Path) -> Path:
    """Return a project's default work directory."""
    return _of_project(CacheArea.WORK, source)


def substitute_work(chosen: Path) -> Path:
    """Return the work directory that is used if cells cannot build in the chosen one."""
    return CacheArea.WORK.path / (_SUBSTITUTE_WORK + digest(real(chosen)))


def is_substitute_work(directory: Path) -> bool:
    """Tell whether a work directory is used instead of the one that the user chose."""
    return directory.name.startswith(_SUBSTITUTE_WORK)


def work_of(entry: Path) -> Path:
    """Return the work directory that holds a cell's directory or a store."""
    is_padded = entry.parent.name == PADDED_CELLS and re.fullmatch(PADDED_NAME, entry.name)
    return entry.parents[1 if is_padded else 0]


def entries_of_work(work: Path) -> list[Path]:
    """List what a work directory holds, with the cells' directories under their real names."""
    padded = work / PADDED_CELLS
    return [each for each in (*children(work), *children(padded)) if each != padded]


def shared_store(work: Path, number: int) -> Path:
    """Return one of a work directory's stores of shared source files."""
    return work / f"{SHARED_PREFIX}-{number}"


def is_shared_store(directory: Path) -> bool:
    """Tell whether a directory of a work directory is a store of shared source files."""
    return bool(re.fullmatch(rf"{re.escape(SHARED_PREFIX)}-\d+", directory.name))


def store_of(home: Path) -> Path | None:
    """Return the store that a cell's sources are linked to, if any. It may have been removed."""
    with suppress(OSError, ValueError):
        store = work_of(home) / (home / STORE_NAME_FILE).read_text()
        return store if is_shared_store(store) else None
    return None


def store_lock(store: Path) -> Path:
    """Return the lock that the running cells of a store share, and that linking needs alone."""
    return store / ".lock"


def linking_lock(work: Path) -> Path:
    """Return the lock that is held while links to a work directory's stores are changed."""
    return work / f"{SHARED_PREFIX}.lock"


def outputs_lock(source: Path) -> Path:
    """Return the lock for a project's cells whose builds write outside their own directories."""
    return work(source) / "outputs.lock"


def project_locks(source: Path) -> Path:
    """Return the directory of the locks that a project's tests take."""
    return _of_project(CacheArea.LOCKS, source)


def gpu_lock(uuid: str, slot: int | None = None) -> Path:
    """Return the lock of a GPU, or of one process's slot on it."""
    return CacheArea.LOCKS.path / (f"{uuid}.lock" if slot is None else f"{uuid}-{slot}.lock")


def history_lock(file: Path) -> Path:
    """Return the lock of the history file at this real path."""
    return CacheArea.LOCKS.path / f"history-{digest(file)}.lock"


def run_lock(directory: Path) -> Path:
    """Return the lock of a run directory."""
    return CacheArea.LOCKS.path / f"run-{digest(directory.resolve())}.lock"


def _of_project(area: CacheArea, source: Path) -> Path:
    return area.path / dir_name(source.name, source)
