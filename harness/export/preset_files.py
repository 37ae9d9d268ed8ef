"""Adds exported presets to a file, without disturbing or clashing with the user's own presets.

Each exported preset carries a digest of itself. A preset that has no digest, or no longer matches
its digest, belongs to the user.
"""

import json
import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.export.presets import Preset
from harness.model.errors import HostError, UsageError
from harness.system.files import digest, replacing

USER_PRESETS = "CMakeUserPresets.json"
_PROJECT_PRESETS = "CMakePresets.json"
_VERSION = 3  # CMake 3.21
_VENDOR = "matrix-harness"
_KINDS = ("configurePresets", "buildPresets", "testPresets")
_ALL_KINDS = (*_KINDS, "packagePresets", "workflowPresets")

_Document = dict[str, Any]


class PresetFile:
    """A CMake presets file to export into.

    Without a `path`, it is a new one that is only printed.
    """

    def __init__(self, path: Path | None, source: Path) -> None:
        self._path = path and path.resolve()
        self._document = _read(self._path) if self._path else {}
        loaded = _with_includes([source / USER_PRESETS, source / _PROJECT_PRESETS], source)
        # A file that CMake does not load may be meant to replace the one with our earlier presets.
        together = self._path in loaded
        loaded |= _with_includes([path] if path else [], source)
        others = [p for file, each in loaded.items() if file != self._path for p in _presets(each)]
        own = list(_presets(self._document))
        users = [preset for preset in [*others, *own] if not _is_exported(preset)]
        self._referenced = {name for p in users for name in (p["name"], *_references(p))}
        self._referenced -= {preset["name"] for preset in others if not _is_exported(preset)}
        self._taken = {preset["name"] for preset in [*users, *(others if together else ())]}

    def free_name(self, wanted: str) -> str:
        """Return `wanted`, with a prefix if another preset has that name."""
        while wanted in self._taken:
            wanted = f"harness-{wanted}"
        return wanted

    def text_with(self, cells: Sequence[Mapping[str, Preset]]) -> str:
        """Return the file's text with these cells' presets in place of those exported earlier.

        An earlier preset stays if the user's presets refer to it or share its name.
        """
        document = {"version": _VERSION, **self._document}
        document["version"] = max(document["version"], _VERSION)
        stay = self._referenced - {cell[_KINDS[0]]["name"] for cell in cells}
        for kind in _KINDS:
            old = [p for p in document.get(kind, ()) if not _is_exported(p) or p["name"] in stay]
            document[kind] = [*old, *(_signed(cell[kind]) for cell in cells)]
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"

    def write(self, text: str) -> None:
        """Replace the file atomically, keeping its permissions."""
        assert self._path
        try:
            with replacing(self._path) as draft:
                draft.write_text(text, encoding="utf-8")
                if self._path.exists():
                    shutil.copymode(self._path, draft)
        except OSError as error:
            problem = f"cannot write {self._path} ({error.strerror}). Give another --output."
            raise HostError(problem) from None


def _signed(preset: Preset) -> Preset:
    """Return the preset with the digest that marks it as exported."""
    return {**preset, "vendor": {_VENDOR: {"digest": digest(preset)}}}


def _is_exported(preset: Preset) -> bool:
    return preset == _signed({key: value for key, value in preset.items() if key != "vendor"})


def _presets(document: _Document) -> Iterator[Preset]:
    return (preset for kind in _ALL_KINDS for preset in document.get(kind, ()))


def _references(preset: Preset) -> Iterator[str]:
    """Yield the names of the presets that this one inherits from or uses."""
    steps = [step.get("name") for step in _as_list(preset.get("steps")) if isinstance(step, dict)]
    return map(str, [*_as_list(preset.get("inherits")), preset.get("configurePreset"), *steps])


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _with_includes(files: Iterable[Path], source: Path) -> dict[Path, _Document]:
    """Read these preset files, and every file that they include."""
    found: dict[Path, _Document] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        if file.resolve() not in found:
            document = found[file.resolve()] = _read(file)
            names = map(str, _as_list(document.get("include")))
            waiting += [file.parent / _expanded(name, file, source) for name in names]
    return found


def _expanded(name: str, file: Path, source: Path) -> str:
    """Expand CMake's macros in the name of an included file."""
    macros = {
        "sourceDir": source,
        "sourceParentDir": source.parent,
        "sourceDirName": source.name,
        "fileDir": file.parent,
        "hostSystemName": platform.system(),
        "dollar": "$",
    }
    return re.sub(
        r"\$(penv)?\{(\w+)\}", lambda m: str((os.environ if m[1] else macros).get(m[2], "")), name
    )


def _read(file: Path) -> _Document:
    if not file.exists():
        return {}
    try:
        if not file.is_file():
            raise ValueError("it is not a regular file")
        document = json.loads(file.read_text(encoding="utf-8-sig").strip() or "{}")
        if document != {} and not _is_presets(document):
            raise ValueError("it does not have the structure of a presets file")
        return dict(document)
    except (OSError, ValueError) as error:
        advice = "Fix it or move it away; nothing was written."
        raise UsageError(f"cannot read {file} as CMake presets: {error}. {advice}") from None


def _is_presets(document: object) -> bool:
    if not isinstance(document, dict) or not isinstance(document.get("version"), int):
        return False
    lists = [document.get(kind, []) for kind in _ALL_KINDS]
    named = (isinstance(p, dict) and isinstance(p.get("name"), str) for p in _presets(document))
    return all(isinstance(each, list) for each in lists) and all(named)
