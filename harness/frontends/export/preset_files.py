"""Adds presets to a file that may hold a person's, among files that may take the same names.

Each exported preset carries a digest of itself. One that lacks it, or no longer fits it, is a
person's.
"""

import json
import os
import platform
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.frontends.export.presets import Preset
from harness.model.errors import HostError, UsageError
from harness.system.files import digest, replacing

USERS = "CMakeUserPresets.json"
_PROJECTS = "CMakePresets.json"
_VERSION = 3  # CMake 3.21
_VENDOR = "matrix-harness"
_KINDS = ("configurePresets", "buildPresets", "testPresets")
_ALL_KINDS = (*_KINDS, "packagePresets", "workflowPresets")

_Document = dict[str, Any]


class PresetFile:
    """With no `path`, a new one that is only to be printed."""

    def __init__(self, path: Path | None, source: Path) -> None:
        self._path = path and path.resolve()
        self._document = _read(self._path) if self._path else {}
        loaded = _with_includes([source / USERS, source / _PROJECTS], source)
        # A file that CMake does not load may be meant to replace the one with our earlier presets.
        together = self._path in loaded
        loaded |= _with_includes([path] if path else [], source)
        others = [p for file, each in loaded.items() if file != self._path for p in _presets(each)]
        own = list(_presets(self._document))
        theirs = [preset for preset in [*others, *own] if not _is_ours(preset)]
        self._built_on = {name for p in theirs for name in (p["name"], *_references(p))}
        self._built_on -= {preset["name"] for preset in others if not _is_ours(preset)}
        self._taken = {preset["name"] for preset in [*theirs, *(others if together else ())]}

    def free_name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted = f"harness-{wanted}"
        return wanted

    def text_with(self, cells: Sequence[Mapping[str, Preset]]) -> str:
        """They replace the earlier exports, but for those that a person's presets go with."""
        document = {"version": _VERSION, **self._document}
        document["version"] = max(document["version"], _VERSION)
        stay = self._built_on - {cell[_KINDS[0]]["name"] for cell in cells}
        for kind in _KINDS:
            old = [p for p in document.get(kind, ()) if not _is_ours(p) or p["name"] in stay]
            document[kind] = [*old, *(_signed(cell[kind]) for cell in cells)]
        return json.dumps(document, indent=2, ensure_ascii=False) + "\n"

    def write(self, text: str) -> None:
        assert self._path
        try:
            with replacing(self._path) as draft:
                draft.write_text(text, encoding="utf-8")
                if self._path.exists():
                    shutil.copymode(self._path, draft)
        except OSError as error:
            raise HostError(
                f"cannot write {self._path} ({error.strerror}). Give another --output."
            ) from None


def _signed(preset: Preset) -> Preset:
    return {**preset, "vendor": {_VENDOR: {"digest": digest(preset)}}}


def _is_ours(preset: Preset) -> bool:
    return preset == _signed({key: value for key, value in preset.items() if key != "vendor"})


def _presets(document: _Document) -> Iterator[Preset]:
    return (preset for kind in _ALL_KINDS for preset in document.get(kind, ()))


def _references(preset: Preset) -> Iterator[str]:
    steps = [step.get("name") for step in _listed(preset.get("steps")) if isinstance(step, dict)]
    return map(str, [*_listed(preset.get("inherits")), preset.get("configurePreset"), *steps])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _with_includes(files: Iterable[Path], source: Path) -> dict[Path, _Document]:
    found: dict[Path, _Document] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        if file.resolve() not in found:
            document = found[file.resolve()] = _read(file)
            names = map(str, _listed(document.get("include")))
            waiting += [file.parent / _expanded(name, file, source) for name in names]
    return found


def _expanded(name: str, file: Path, source: Path) -> str:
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
            raise ValueError("it is not a plain file")
        document = json.loads(file.read_text(encoding="utf-8-sig").strip() or "{}")
        if document != {} and not _is_presets(document):
            raise ValueError("it is not laid out as they are")
        return dict(document)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot read {file} as CMake presets: {error}. Mend it or move it away; "
            "nothing was written."
        ) from None


def _is_presets(document: object) -> bool:
    if not isinstance(document, dict) or not isinstance(document.get("version"), int):
        return False
    lists = [document.get(kind, []) for kind in _ALL_KINDS]
    return all(isinstance(each, list) for each in lists) and all(
        isinstance(preset, dict) and isinstance(preset.get("name"), str)
        for preset in _presets(document)
    )
