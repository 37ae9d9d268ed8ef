"""Finds the CMake packages in an installed prefix, and the targets that each exports."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.checks.imported_targets import imported_targets
from harness.checks.package.prefix import MovedPrefix
from harness.system.files import text_if_readable

_CONFIG = re.compile(r"(.+)(?:Config|-config)\.cmake")
_COMPUTED_INCLUDE = re.compile(r"(?i)\bGLOB\b|include\s*\((.*/)?[^/)]*\$\{\w+\}[^/)]*\)")
_GENERATED = "# Generated CMake target import file."


@dataclass(frozen=True)
class InstalledCMakePackage:
    """A config file for `find_package`, with the other CMake files that belong to it."""

    name: str
    config: Path
    files: tuple[Path, ...]

    @cached_property
    def text(self) -> str:
        return "\n".join(map(text_if_readable, self.files))

    @cached_property
    def targets(self) -> dict[str, Path]:
        """Map each target to the file that defines it.

        Beside a file that CMake exported, one written by hand only stands in for dependencies.
        """
        files = [*filter(is_export_file, self.files)] or self.files
        return {name: file for file in files for name in imported_targets(file)}

    @property
    def has_components(self) -> bool:
        """Say whether the package loads some of its targets only when it is asked for them."""
        own = re.sub(r"(?s)macro\(check_required_components.*?endmacro\(\)", "", self.text)
        return "_FIND_COMPONENTS" in own

    def may_load(self, file: Path) -> bool:
        """Say whether the files that were written by hand name a file, or may compute its name."""
        text = "\n".join(text_if_readable(f) for f in self.files if not is_export_file(f))
        return file == self.config or file.name in text or bool(_COMPUTED_INCLUDE.search(text))

    def is_only_for_linking(self, target: str) -> bool:
        """Say whether a target is exported because a static library privately links to it."""
        return f"LINK_ONLY:{target}>" in self.text

    def component_guesses(self, target: str) -> list[str]:
        """Return the names under which `find_package` may have to be asked for a target."""
        own = target.rpartition("::")[2]
        stem = re.sub(r"(?i)[-_]?(targets?|exports?)", "", self.targets[target].stem)
        bare = (re.sub(rf"(?i)^{re.escape(self.name)}[-_]?", "", each) for each in (own, stem))
        return [*filter(None, dict.fromkeys([*bare, own]))]


def is_export_file(file: Path) -> bool:
    """Say whether `install(EXPORT)` wrote a file, and defined targets in it."""
    return _GENERATED in text_if_readable(file)


def cmake_packages(
    prefix: MovedPrefix, others: Collection[Path]
) -> Iterator[InstalledCMakePackage]:
    """Yield the packages of a prefix. `others` are the files that vendored projects installed."""
    scripts = [file for file in prefix.files if file.suffix == ".cmake" and file not in others]
    exports = [*filter(is_export_file, scripts)]
    configs = {file: found[1] for file in scripts if (found := _CONFIG.fullmatch(file.name))}
    placed = {file for file, name in configs.items() if _is_in_a_usual_place(file, name)}
    for config, name in configs.items():
        beside = [file for file in scripts if config.parent in file.parents]
        # Another file that ends in Config.cmake may be a helper, unless nothing else loads targets.
        is_stray = not any(each.parent in config.parents for each in placed) and any(
            file in exports for file in beside
        )
        if config in placed or is_stray:
            own = [file for file in beside if file == config or file not in placed]
            text = "\n".join(map(text_if_readable, own))
            named = [file for file in exports if file not in own and file.name in text]
            yield InstalledCMakePackage(name, config, (*own, *named))


def _is_in_a_usual_place(config: Path, name: str) -> bool:
    """Say whether a config file's directory is one in which `find_package` looks for that name."""
    directory = config.parent
    named = directory.parent if directory.name.lower() == "cmake" else directory
    return named.name.lower().startswith(name.lower()) or named.name == "moved"
