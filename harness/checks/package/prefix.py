"""Installs a cell without touching the host, and moves the prefix to another place."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.checks.context import CheckContext
from harness.checks.package.failure import PackageFault, first_cmake_error
from harness.cmake import INSTALL_SCRIPT, configured_install_prefix
from harness.system.files import move, real, text_if_readable

_IF_NOT_MOVED = re.compile(r"get_filename_component\(_realOrig .*?endif\(\)", re.DOTALL)
_PATH_GOES_ON = r"(?![\w.+-])([^\s\"';)>]*)"


@dataclass(frozen=True)
class MovedPrefix:
    """An installed package, which was made for the prefix `configured` and now lies in `path`."""

    path: Path
    configured: Path
    of_the_build: tuple[Path, ...]
    """A user of the package has none of these directories."""

    @cached_property
    def files(self) -> list[Path]:
        return sorted(Path(top, name) for top, _, names in os.walk(self.path) for name in names)

    @cached_property
    def library_dirs(self) -> list[Path]:
        """Return the directories that hold shared libraries."""
        return sorted(
            {file.parent for file in self.files if re.search(r"\.so\b|\.dylib", file.name)}
        )

    def place_of(self, destination: Path) -> Path | None:
        """Return where a file is that was installed to a destination, or None if it is not here."""
        if not destination.is_relative_to(self.configured):
            return None
        file = self.path / destination.relative_to(self.configured)
        return file if file.exists() else None

    def name_of(self, file: Path) -> str:
        """Return a file's path within the prefix."""
        return file.relative_to(self.path).as_posix()

    def require_no_absolute_path(self, file: Path) -> None:
        """Raise PackageFault if a file of the package names its first prefix, or the build."""
        # Under /usr, CMake's own templates keep the prefix, but only if the file is still there.
        text = _IF_NOT_MOVED.sub(lambda found: "\n" * found[0].count("\n"), text_if_readable(file))
        for number, line in enumerate(text.splitlines(), 1):
            if line.lstrip().startswith("#"):
                continue
            # The check itself has put the new prefix in the variables of a .pc file.
            as_installed = line.replace("\\ ", " ").replace(self.path.as_posix(), "${prefix}")
            for what in self._absolute_paths_in(as_installed):
                raise PackageFault(
                    f"{self.name_of(file)}:{number}: the package holds an absolute path, {what}\n"
                    "It works only on this machine, and cannot be moved. Use a relative "
                    "DESTINATION, $<INSTALL_INTERFACE:...> or a path from the file's directory.",
                    line.strip(),
                )

    def _absolute_paths_in(self, line: str) -> Iterator[str]:
        if self.configured.parent != self.configured:
            prefix = rf"(?:(?<![\w./}})-])|(?<=-[IL])){re.escape(self.configured.as_posix())}"
            is_private = any(map(self.configured.is_relative_to, self.of_the_build))
            # Under a prefix such as /usr, a path may also be that of a dependency.
            for rest in re.findall(prefix + _PATH_GOES_ON, line):
                if is_private or os.path.lexists(f"{self.path}{rest}"):
                    yield f"which is <install prefix>{rest}"
        for directory in self.of_the_build:
            for rest in re.findall(re.escape(directory.as_posix()) + _PATH_GOES_ON, line):
                yield f"which leads into the sources or the build: {directory.as_posix()}{rest}"


def install_and_move(context: CheckContext) -> MovedPrefix:
    """Run the cell's install rules, and return the prefix in its new place."""
    tree, staging = context.tree, context.scratch / "staging"
    configured = Path(os.path.normpath(tree.build / configured_install_prefix(tree.build)))
    staged = staging / configured.relative_to(configured.anchor)
    staged.mkdir(parents=True)
    command: list[str | Path] = [
        tree.program("cmake"),
        f"-DBUILD_TYPE={context.model.config}",
        "-P",
        INSTALL_SCRIPT,
    ]
    env = {**context.env, "DESTDIR": str(staging), "CMAKE_INSTALL_MODE": "COPY"}
    with ExitStack() as undone:
        if not (manifest := tree.build / "install_manifest.txt").exists():
            undone.callback(manifest.unlink, missing_ok=True)
        # Through this link, an install script that ignores DESTDIR still reaches the package.
        if configured.is_relative_to(tree.home):
            with suppress(OSError):
                configured.symlink_to(staged)
                undone.callback(configured.unlink)
        ended = context.run(command, tree.build, env, context.timeout)
    if not ended.ok:
        raise PackageFault(f"the install failed: {first_cmake_error(ended)}", ended.output)
    move(staged, moved := context.scratch / "moved")
    fetched = filter(None, [context.env.get("HARNESS_FETCHED")])
    sources = [] if context.top.is_relative_to(tree.home) else _own_dirs(context)
    prefix = MovedPrefix(moved, configured, (tree.home, *map(Path, fetched), *sources))
    _require_sound_links(prefix)
    return prefix


def _own_dirs(context: CheckContext) -> list[Path]:
    """Return the sources of an in-place build, without any dependency that lies among them."""
    prefixes = [prefix for layer in context.config.layers for prefix in layer.prefixes]
    if not any(prefix.is_relative_to(context.top) for prefix in prefixes):
        return [context.top]
    entries = context.top.iterdir()
    return [each for each in entries if not any(p.is_relative_to(each) for p in prefixes)]


def _require_sound_links(prefix: MovedPrefix) -> None:
    for top, directories, names in os.walk(prefix.path):
        for link in filter(Path.is_symlink, (Path(top, name) for name in (*directories, *names))):
            if not link.exists() or not (
                real(link).is_relative_to(real(prefix.path))
                or not any(map(real(link).is_relative_to, prefix.of_the_build))
            ):
                raise PackageFault(
                    f"the installed link {prefix.name_of(link)} leads to {link.readlink()}, which "
                    "is not there once the package is moved. Install a relative link."
                )
