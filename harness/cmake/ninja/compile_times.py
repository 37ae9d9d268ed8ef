"""Reads from ninja's log how long each object took to compile. A cached object has no time."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.ninja_graph import OBJECT_SUFFIXES

_OTHER_CACHES = re.compile(r"\b(sccache|buildcache|clcache)(\.exe)?[\"']?\s")


def compile_times(build: Path, made: Collection[str], reused: Collection[str]) -> dict[str, float]:
    """Return the seconds that each object among `made` took, leaving out those in `reused`."""
    compiled = [name for name in made if os.path.normpath(build / name) not in reused]
    if not (seconds := _logged(build, compiled)):
        return {}
    cached = {
        s.output.replace("\\", "/")
        for s in ninja_graph.ninja_steps(build)
        if _OTHER_CACHES.search(s.command)
    }
    return {name: seconds[name] for name in sorted(seconds.keys() - cached)}


def _logged(build: Path, made: Collection[str]) -> dict[str, float]:
    """Return the seconds that ninja's log gives for each object among `made`."""
    seconds = {}
    if objects := {name for name in made if name.endswith(OBJECT_SUFFIXES)}:
        with suppress(OSError, ValueError):
            for line in (build / ".ninja_log").read_text("utf-8", "replace").splitlines()[1:]:
                fields = line.split("\t")
                if fields[3:] and fields[3] in objects:
                    seconds[fields[3]] = (int(fields[1]) - int(fields[0])) / 1000
    return seconds
