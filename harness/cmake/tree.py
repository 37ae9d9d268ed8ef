"""A cell's folder, with its view and its build tree, and the environment of tools there."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from threading import Event
from typing import TypeVar

import msgspec

from harness.model.errors import HostError
from harness.system import cache_layout, locks, strays, usage
from harness.system.files import (
    PROGRAM_SUFFIX,
    digest,
    remove_tree,
    replacing,
    version_of,
)
from harness.system.git import placeless

STAMP = ".harness-stamp"
CHECKPOINTS = ".harness-checkpoints"
CELL_LOCK = ".lock"
_T = TypeVar("_T")
# A build, or CTest, lists the cases for gtest_discover_tests and its like.
_HIDES_CASES = re.compile(r"GTEST_(FILTER|FLAGFILE|SHARD_|TOTAL_)|TESTBRIDGE_|TEST_(SHARD_|TOTAL_)")


@cache
def program(name: str) -> Path:
    """cmake, ctest or ninja from its wheel. The host's may be too old for the jobserver."""
    wheel = distribution("ninja" if name == "ninja" else "cmake")
    name += PROGRAM_SUFFIX

    # The cmake wheel also records a slow Python script of each name, so its real programs come
    # first. `pip install --target` moves scripts to bin/, and the path that it records may then
    # lead to the host's program.
    def places() -> Iterator[str]:
        yield from (f"cmake/data/bin/{name}", f"bin/{name}")
        yield from (str(file) for file in wheel.files or () if file.name == name)

    for place in places():
        if (path := Path(str(wheel.locate_file(place)))).is_file():
            return path.resolve()
    raise HostError(f"the {wheel.name} package has no {name}. Install matrix-harness again.")


@cache
def modules_folder() -> Path:
    """CMAKE_ROOT, whose scripts CTest may include."""
    prefix = program("cmake").parents[1]
    return max(prefix.glob("share/cmake-*"), default=prefix / "share")


@cache
def _folder_of_ninja() -> Path:
    """Return the folder that puts ninja on the PATH of nested builds.

    The wheel's own folder may hold a Python that is not the project's.
    """
    ninja = program("ninja")
    # On Windows a link needs a privilege, and a copy has to follow the wheel's upgrades.
    copied = sys.platform == "win32"
    folder = cache_layout.program([ninja, version_of(ninja)] if copied else ninja)
    if not (folder / ninja.name).exists():
        with suppress(OSError):
            if copied:
                with replacing(folder / ninja.name) as draft:
                    shutil.copyfile(ninja, draft)
            else:
                # In one step, so that no other cell sees the folder change while it configures.
                folder.mkdir(parents=True, exist_ok=True)
                os.symlink(ninja, folder / ninja.name)  # noqa: PTH211
    return folder


class Stamp(msgspec.Struct, frozen=True, kw_only=True):
    """What the last configure showed of the project."""

    scripts: str = ""
    """A digest of the CMake files for which the rest holds."""
    unused: tuple[str, ...] = ()
    """The matrix's defines that the project did not read."""
    learnt: dict[str, str] = {}
    """Variables for inference that only CMake's cache showed, with their defaults."""
    old_policies: bool = False
    """CMake refused the version that some file asks for."""


@dataclass(frozen=True, kw_only=True)
class Tree:
    home: Path
    source: Path
    """As the cell sees it."""
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def build(self) -> Path:
        return self.home / "build"

    @property
    def env(self) -> dict[str, str]:
        return self.env_over({k: v for k, v in os.environ.items() if not _HIDES_CASES.match(k)})

    def env_over(self, inherited: Mapping[str, str]) -> dict[str, str]:
        # Without the ceiling, a view with no repository would be taken for part of one above it.
        env = {**placeless(inherited), "GIT_CEILING_DIRECTORIES": str(self.home), **self.variables}
        if sys.platform == "win32":
            # MSVC's builds share one server for their PDB files, and it ends with the first's job.
            env.setdefault("_MSPDBSRV_ENDPOINT_", digest(self.home))
        folders = [program("cmake").parent, _folder_of_ninja(), env.get("PATH", os.defpath)]
        return env | {"PATH": os.pathsep.join(map(str, folders))}

    @property
    def stamp(self) -> Stamp:
        return load_record(self.home / STAMP, Stamp) or Stamp()

    def seal(self, stamp: Stamp) -> None:
        save_record(self.home / STAMP, stamp)

    def empty(self) -> None:
        remove_tree(self.home / CHECKPOINTS)
        remove_tree(self.build)


def load_record(file: Path, kind: type[_T]) -> _T | None:
    """Return a record from a cell's folder, or None if it is absent or damaged."""
    with suppress(OSError, ValueError):
        # File names need not be valid UTF-8, which msgspec's own JSON insists on.
        return msgspec.convert(json.loads(file.read_bytes()), kind)
    return None


def save_record(file: Path, record: object) -> None:
    with replacing(file) as draft:
        draft.write_text(json.dumps(msgspec.to_builtins(record)))


def occupy(
    home: Path, held: ExitStack, stop: Event, on_wait: Callable[[], None] | None = None
) -> None:
    """Keeps a cell's folder from eviction and from other runs, for as long as `held` lasts."""
    usage.use(home, held, stop)
    _claim(home)
    held.enter_context(locks.hold(home / CELL_LOCK, stop, on_wait=on_wait))
    held.enter_context(strays.succeeding(home / ".harness-holder"))


def _claim(home: Path) -> None:
    """Marks a folder as the harness's, which may then empty it."""
    home.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in home.iterdir()]
    if not names:
        (home / STAMP).touch()
    elif STAMP not in names:
        raise HostError(
            f"{home} holds files that the harness did not make. "
            "Move them, or give --work another folder."
        )
