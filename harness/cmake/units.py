"""A build's sources, each with the command that really compiles it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.cmake import graph
from harness.cmake.fileapi import Configured, Unit
from harness.cmake.graph import OBJECTS, Step

_LANGUAGES = {"c": "C", "cu": "CUDA", **dict.fromkeys(("cpp", "cc", "cxx", "c++", "C"), "CXX")}


def as_run(project: Configured, steps: Sequence[Step]) -> Iterator[Unit]:
    """With ninja's whole command for its flags. The file API misses a changed compiler or rule."""
    by_file: defaultdict[str, list[Step]] = defaultdict(list)
    for step in steps:
        if step.output.endswith(OBJECTS):
            by_file[os.path.normpath(project.folders[0] / step.file)].append(step)
    for target in project.targets.values():
        for unit in target.units:
            candidates = by_file[str(unit.path)]
            own = [
                step
                for step in candidates
                if f"/{target.name}.dir/" in step.output.replace("\\", "/")
            ]
            # With short folder names, an object's path does not name its target.
            runs = own or [step for step in candidates if unit.flags in step.command] or candidates
            yield replace(unit, flags=runs[0].command, is_command=True) if runs else unit


def by_script(steps: Sequence[Step]) -> list[Unit]:
    """The old FindCUDA compiles through CMake scripts, which hold the flags."""
    units = []
    for step in steps:
        if script := re.search(r"-P (\S+_generated_\S+\.cmake)", step.command):
            with suppress(OSError):
                flags = " ".join(
                    re.findall(
                        r"^set\((?:CUDA_NVCC_FLAGS|nvcc_flags) .*",
                        Path(script[1]).read_text(),
                        re.M,
                    )
                )
                path = Path(step.file)
                units.append(
                    Unit(path=path, target=path.stem, language="CUDA", flags=flags, generated=False)
                )
    return units


def custom(steps: Sequence[Step]) -> list[Unit]:
    """The commands that make no object file, such as those that compile shaders."""
    return [
        Unit(
            path=Path(s.file),
            target=Path(s.output).name,
            language="",
            flags=s.command,
            generated=False,
        )
        for s in steps
        if not s.output.endswith(OBJECTS)
    ]


def nested(build: Path) -> Iterator[Unit]:
    """Those of the builds that a build has started, as with ExternalProject."""
    for folder in (file.parent for file in build.rglob("build.ninja") if file.parent != build):
        for step in graph.steps(folder):
            language = _LANGUAGES.get(step.file.rpartition(".")[2])
            if language and (target := re.search(r"([^/\\]+)\.dir[/\\].*\.o(bj)?$", step.output)):
                yield Unit(
                    path=folder / step.file,
                    target=target[1],
                    language=language,
                    flags=step.command,
                    generated=False,
                    is_command=True,
                )
