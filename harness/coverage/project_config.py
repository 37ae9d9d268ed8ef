"""Reads a project's own settings for gcovr, and keeps those that say what is counted.

The others say where gcovr reads and writes, which the harness has to decide for each cell.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.coverage.counts import CoverageError

_NAMES = ("gcovr.cfg", "gcovr.toml", "pyproject.toml")
# gcovr takes a relative path in these from the directory of the file that has them.
_FILTERS = ("filter", "exclude", "include", "gcov-filter", "gcov-exclude")
_DIRECTORY_FILTER = re.compile(r"(gcov-)?exclude-director(y|ies)")
_KEPT = re.compile(
    r"exclude-.*|include-internal-functions|no-markers|source-encoding|merge-mode-functions"
    r"|gcov-(ignore-.*|suspicious-hits-threshold)"
)
_COMMENT = re.compile(r"(^|\s+)#.*")


@dataclass(frozen=True)
class GcovrProjectConfig:
    """The settings from a project's gcovr.cfg that the harness passes on."""

    directory: Path
    """Relative filters start here."""
    filters: dict[str, list[str]] = field(default_factory=dict)
    """This has the patterns for each of gcovr's flags that choose sources."""
    skipped_objects: tuple[re.Pattern[str], ...] = ()
    """These match the directories whose objects are left out."""
    settings: dict[str, list[object]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def read_project_config(source: Path, top: Path) -> GcovrProjectConfig:
    """Read the first file of settings in the source directory, or above it as far as `top`."""
    directories = (each for each in (source, *source.parents) if each.is_relative_to(top))
    for file in (directory / name for directory in directories for name in _NAMES):
        try:
            if file.is_file() and (entries := [*_entries(file)]):
                return _config(file, entries)
        except (ValueError, re.error) as error:
            raise CoverageError(f"{file} cannot be read: {error}. Correct it.") from None
    return GcovrProjectConfig(source)


def _entries(file: Path) -> Iterator[tuple[str, object]]:
    text = file.read_text("utf-8-sig")
    if file.suffix == ".cfg":
        for line in filter(str.strip, (_COMMENT.sub("", each) for each in text.splitlines())):
            key, has_value, value = map(str.strip, line.partition("="))
            if not has_value:
                raise ValueError(f"`{key}` is not of the form `key = value`")
            yield key, value
    elif file.name != "pyproject.toml" or "gcovr" in text:
        table = tomllib.loads(text)
        table = table.get("tool", {}).get("gcovr", {}) if file.name == "pyproject.toml" else table
        for key, values in table.items():
            yield from ((key, each) for each in (values if isinstance(values, list) else [values]))


def _config(file: Path, entries: list[tuple[str, object]]) -> GcovrProjectConfig:
    values: defaultdict[str, list[object]] = defaultdict(list)
    for key, value in entries:
        values[key].append(value)
    filters = {key: [*map(str, values[key])] for key in _FILTERS if key in values}
    if "root" in values and "filter" not in filters:
        root = (file.parent / str(values["root"][-1])).resolve()
        filters["filter"] = [re.escape(f"{root.as_posix()}/")]
    of_objects = [key for key in values if _DIRECTORY_FILTER.fullmatch(key)]
    limits = [key for key in values if key.startswith("fail-under-")]
    return GcovrProjectConfig(
        file.parent,
        filters,
        tuple(re.compile(str(each)) for key in of_objects for each in values[key]),
        {
            key: each
            for key, each in values.items()
            if _KEPT.fullmatch(key) and key not in of_objects
        },
        tuple(f"{key} in {file.name} is not applied: coverage fails no cell" for key in limits),
    )
