"""How long the compiler took over each object. What came from a cache has no such time."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from harness.cmake import graph
from harness.cmake.graph import OBJECTS
from harness.toolchains import ccache

_CCACHE = re.compile(r"\bccache(\.exe)?[\"']?\s|/ccache/")
_OTHER_CACHES = re.compile(r"\b(sccache|buildcache|clcache)(\.exe)?[\"']?\s")


def compile_times(build: Path, made: Collection[str], statistics: Path) -> dict[str, float]:
    """Of those among the files just `made`. `statistics` is ccache's log of that build."""
    if not (seconds := _logged(build, made)):
        return {}
    hits = ccache.hits(statistics, build)
    times = {}
    for step in graph.steps(build):
        output = step.output.replace("\\", "/")
        if output in seconds and not _OTHER_CACHES.search(step.command):
            # A ccache that has kept no log may have had it.
            may_be_cached = bool(_CCACHE.search(step.command))
            if not hits.get(os.path.normpath(build / step.file), may_be_cached):
                times[output] = seconds[output]
    return dict(sorted(times.items()))


def _logged(build: Path, made: Collection[str]) -> dict[str, float]:
    seconds = {}
    if objects := {name for name in made if name.endswith(OBJECTS)}:
        with suppress(OSError, ValueError):
            for line in (build / ".ninja_log").read_text("utf-8", "replace").splitlines()[1:]:
                fields = line.split("\t")
                if fields[3:] and fields[3] in objects:
                    seconds[fields[3]] = (int(fields[1]) - int(fields[0])) / 1000
    return seconds
