"""A cell's directory, its lock, and the environment in which tools run there."""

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

from harness.cache import eviction, layout
from harness.cmake.workspace.hidden_dirs import bring_back_hidden
from harness.model.errors import HostError
from harness.model.versions import satisfies
from harness.system import locks, orphans
from harness.system.files import PROGRAM_SUFFIX, digest, remove_tree, replacing, version_of
from harness.system.git import without_repository_variables
from harness.toolchains import TABLES

CMAKE_SCRIPTS = Path(__file__).with_name("scripts")
"""The harness's own CMake scripts are here. Exported presets hold this path."""
STAMP = ".harness-stamp"
CHECKPOINTS = ".harness-checkpoints"
CELL_LOCK = ".lock"
SHELL_VARIABLE = "HARNESS_SHELL"
"""In `harness shell`, this names the cell's directory, which that command has locked."""
_T = TypeVar("_T")
# These would hide cases when a build, or CTest, lists them for gtest_discover_tests.
_HIDES_CASES = re.compile(r"GTEST_(FILTER|FLAGFILE|SHARD_|TOTAL_)|TESTBRIDGE_|TEST_(SHARD_|TOTAL_)")


@cache
def build_tool_path(name: str) -> Path:
    """Return the path of cmake, ctest or ninja in its wheel. The host's may be too old."""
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
def cmake_root_dir() -> Path:
    """Return CMAKE_ROOT, whose scripts CTest may include."""
    prefix = build_tool_path("cmake").parents[1]
    return max(prefix.glob("share/cmake-*"), default=prefix / "share")


@cache
def _dir_of_ninja() -> Path:
    """Return the directory that puts ninja on the PATH of nested builds.

    The wheel's own directory may hold a Python that is not the project's.
    """
    ninja = build_tool_path("ninja")
    # On Windows a link needs a privilege, and a copy has to follow the wheel's upgrades.
    copied = sys.platform == "win32"
    directory = layout.program([ninja, version_of(ninja)] if copied else ninja)
    if not (directory / ninja.name).exists():
        with suppress(OSError):
            if copied:
                with replacing(directory / ninja.name) as draft:
                    shutil.copyfile(ninja, draft)
            else:
                # In one step, so that no other cell sees the directory change while it configures.
                directory.mkdir(parents=True, exist_ok=True)
                os.symlink(ninja, directory / ninja.name)  # noqa: PTH211
    return directory


class FactsLearntByConfigure(msgspec.Struct, frozen=True, kw_only=True):
    """What the last configure revealed about the project, saved for the next one."""

    scripts: str = ""
    """This is a digest of the CMake files. The other fields are valid only while it matches."""
    unused: tuple[str, ...] = ()
    """The project did not read these defines of the matrix."""
    learnt: dict[str, str] = {}
    """These variables, with their defaults, were found in CMake's cache and not by the scan."""
    old_policies: bool = False
    """If true, CMake refused the policy version that some file asks for."""
    needs_makefiles: dict[str, str] = {}
    """This says why Ninja failed, under a digest of the matrix's settings with which it did."""


@dataclass(frozen=True, kw_only=True)
class CellDirectory:
    """The directory of one cell or dependency, with its sources, build tree and environment."""

    home: Path
    source: Path
    """This is the source directory that CMake is given, which is usually a copy."""
    variables: Mapping[str, str] = field(default_factory=dict)
    cmake: Path | None = None
    """This is the cell's own CMake, if it does not use the harness's."""
    cmake_version: str = ""
    """This is the version of `cmake`, if there is one."""

    @property
    def build(self) -> Path:
        return self.home / "build"

    def program(self, name: str) -> Path:
        """Return the path of cmake or ctest in the cell's version."""
        return self.cmake.with_name(name + PROGRAM_SUFFIX) if self.cmake else build_tool_path(name)

    def knows_test_property(self, name: str) -> bool:
        """Say whether the CTest of the cell's version gives this property of a test any effect."""
        since = TABLES["cmake"]["test_properties"].get(name)
        return not (self.cmake and since) or bool(satisfies(self.cmake_version, f">={since}"))

    @property
    def env(self) -> dict[str, str]:
        """Return the environment for configuring and building."""
        return self.env_over({k: v for k, v in os.environ.items() if not _HIDES_CASES.match(k)})

    def env_over(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return an inherited environment with the cell's variables and tools added."""
        # Without the ceiling, git would take a copy with no repository for part of one above it.
        env = without_repository_variables(inherited)
        env |= {"GIT_CEILING_DIRECTORIES": str(self.home), **self.variables}
        if sys.platform == "win32":
            # MSVC's builds share one server for their PDB files, and it ends with the first's job.
            env.setdefault("_MSPDBSRV_ENDPOINT_", digest(self.home))
        directories = [
            self.program("cmake").parent,
            _dir_of_ninja(),
            env.get("PATH", os.defpath),
        ]
        return env | {"PATH": os.pathsep.join(map(str, directories))}

    @property
    def stamp(self) -> FactsLearntByConfigure:
        """Return what the last configure saved, or an empty record."""
        return load_record(self.home / STAMP, FactsLearntByConfigure) or FactsLearntByConfigure()

    def save_stamp(self, stamp: FactsLearntByConfigure) -> None:
        save_record(self.home / STAMP, stamp)

    def empty(self) -> None:
        """Remove the build tree and the checkpoints."""
        remove_tree(self.home / CHECKPOINTS)
        remove_tree(self.build)


def load_record(file: Path, kind: type[_T]) -> _T | None:
    """Return a record from a cell's directory, or None if it is absent or damaged."""
    with suppress(OSError, ValueError):
        # File names need not be valid UTF-8, which msgspec's own JSON insists on.
        return msgspec.convert(json.loads(file.read_bytes()), kind)
    return None


def save_record(file: Path, record: object) -> None:
    """Write a record to a file in a cell's directory, in one step."""
    with replacing(file) as draft:
        draft.write_text(json.dumps(msgspec.to_builtins(record)))


def lock_cell_dir(
    home: Path, held: ExitStack, stop: Event, on_wait: Callable[[], None] | None = None
) -> None:
    """Lock a cell's directory against eviction and other runs, until `held` is closed."""

    def wait() -> None:
        if os.getenv(SHELL_VARIABLE) == str(home):
            raise HostError("the `harness shell` that started this has the cell. Exit it first.")
        if on_wait:
            on_wait()

    eviction.use(home, held, stop)
    _claim(home)
    held.enter_context(locks.hold(home / CELL_LOCK, stop, on_wait=wait))
    held.enter_context(orphans.taking_over(home / ".harness-holder"))
    bring_back_hidden(home)


def _claim(home: Path) -> None:
    """Mark a directory as the harness's, which may then empty it. Refuse one with other files."""
    home.mkdir(parents=True, exist_ok=True)
    names = [path.name for path in home.iterdir()]
    if not names:
        (home / STAMP).touch()
    elif STAMP not in names:
        advice = "Move them, or give --work another directory."
        raise HostError(f"{home} holds files that the harness did not make. {advice}")
