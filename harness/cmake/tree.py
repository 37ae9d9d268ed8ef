"""A cell's build tree, and the environment in which tools run there."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from harness.model.errors import HostError
from harness.system.files import cache_folder, folder_name

_STAMP = ".harness-stamp"


@cache
def program(name: str) -> Path:
    """cmake, ctest or ninja from its wheel. The host's may be too old for the jobserver."""
    wheel = distribution("ninja" if name == "ninja" else "cmake")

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


def default_work_folder(source: Path) -> Path:
    return cache_folder() / "work" / folder_name(source.name, source)


@dataclass(frozen=True, kw_only=True)
class Tree:
    source: Path
    build: Path
    variables: Mapping[str, str]

    @property
    def lock(self) -> Path:
        return self.build.with_name(f"{self.build.name}.lock")

    @property
    def env(self) -> dict[str, str]:
        return self.env_over(os.environ)

    def env_over(self, inherited: Mapping[str, str]) -> dict[str, str]:
        env = {**inherited, **self.variables}
        path = [str(program("cmake").parent), env.get("PATH", os.defpath)]
        return env | {"PATH": os.pathsep.join(path)}

    def prepare(self, fingerprint: str) -> None:
        """Empties the tree, unless it was last configured, with success, to this fingerprint."""
        stamp = self.build / _STAMP
        if stamp.exists():
            if stamp.read_text().partition(" ")[0] != fingerprint:
                stamp.write_text("")
                for entry in self.build.iterdir():
                    if entry.is_dir() and not entry.is_symlink():
                        shutil.rmtree(entry)
                    elif entry != stamp:
                        entry.unlink()
        elif self.build.exists() and any(self.build.iterdir()):
            raise HostError(
                f"{self.build} holds files that the harness did not make. "
                "Move them, or give --work another folder."
            )
        self.build.mkdir(parents=True, exist_ok=True)
        stamp.write_text("")

    def seal(self, fingerprint: str, surroundings: str) -> None:
        """A change of the first empties the tree. One of the second only configures it again."""
        (self.build / _STAMP).write_text(f"{fingerprint} {surroundings}")

    def is_sealed(self, fingerprint: str, surroundings: str) -> bool:
        stamp = self.build / _STAMP
        return stamp.exists() and stamp.read_text() == f"{fingerprint} {surroundings}"
