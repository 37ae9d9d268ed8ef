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
_NVCC_FLAGS = re.compile(r"^set\((?:CUDA_NVCC_FLAGS|nvcc_flags) .*", re.MULTILINE)


def as_run(project: Configured, steps: Sequence[Step]) -> Iterator[Unit]:
    """With ninja's whole command for its flags. The file API misses a changed compiler or rule."""
    by_file: defaultdict[str, list[Step]] = defaultdict(list)
    for step in steps:
        if step.output.endswith(OBJECTS):
            by_file[os.path.normpath(project.folders[0] / step.file)].append(step)
    for target in project.targets.values():
        folder = f"/{target.name}.dir/"
        for unit in target.units:
            candidates = by_file[str(unit.path)]
            own = [step for step in candidates if folder in step.output.replace("\\", "/")]
            # With short folder names, an object's path does not name its target.
            runs = own or [step for step in candidates if unit.flags in step.command] or candidates
            yield replace(unit, flags=runs[0].command, is_command=True) if runs else unit


def by_script(steps: Sequence[Step]) -> Iterator[Unit]:
    """The old FindCUDA compiles through CMake scripts, which hold the flags."""
    for step in steps:
        if script := re.search(r"-P (\S+_generated_\S+\.cmake)", step.command):
            with suppress(OSError):
                text = Path(script[1]).read_text("utf-8", "replace")
                path, flags = Path(step.file), _NVCC_FLAGS.findall(text)
                yield Unit(path=path, target=path.stem, language="CUDA", flags=" ".join(flags))


def custom(steps: Sequence[Step]) -> Iterator[Unit]:
    """The commands that make no object file, such as those that compile shaders."""
    for step in steps:
        if not step.output.endswith(OBJECTS):
            made = Path(step.output).name
            yield Unit(path=Path(step.file), target=made, language="", flags=step.command)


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
                    is_command=True,
                )
