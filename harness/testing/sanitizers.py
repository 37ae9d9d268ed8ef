"""The variables under which a sanitizer's report fails its case, and names a line."""

import math
import os
import re
import shutil
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from harness.toolchains.places import versions_in

_RUNTIMES = ("ASAN", "LSAN", "TSAN", "UBSAN")
_RELEASE = re.compile(r"llvm(?:-symbolizer)?-?(\d+)")


def environment(env: Mapping[str, str], *, on_device: bool) -> dict[str, str]:
    """What `env` says wins. Any program gets these, since a project may have its own sanitizer."""
    # A sanitizer that goes on reports each place once, and lets the case pass.
    options = dict.fromkeys(("TSAN_OPTIONS", "UBSAN_OPTIONS"), "halt_on_error=1")
    if on_device:
        # GPU drivers map memory where AddressSanitizer would keep a gap.
        options["ASAN_OPTIONS"] = "protect_shadow_gap=0"
    joined = {name: ":".join(filter(None, [own, env.get(name)])) for name, own in options.items()}
    symbolizer = _symbolizer(env.get("PATH", "")) if sys.platform == "linux" else None
    named = {f"{runtime}_SYMBOLIZER_PATH": symbolizer for runtime in _RUNTIMES if symbolizer}
    return {**named, **env, **joined}


@cache
def _symbolizer(path: str) -> str | None:
    """clang's runtimes look for one name alone, and without it print addresses and suppress
    nothing by function. Debian's clang and conda-forge's both come without that program."""
    folders = [folder for folder in map(Path, path.split(os.pathsep)) if folder.is_absolute()]
    found = (str(each) for folder in folders for each in versions_in(folder, ["llvm-symbolizer"]))
    newest = max(filter(shutil.which, found), key=_release, default=None)
    return newest or shutil.which("addr2line", path=os.pathsep.join(map(str, folders)))


def _release(program: str) -> float:
    """One that does not say is somebody's own choice, and counts as the newest."""
    said = _RELEASE.findall(os.path.realpath(program))
    return int(said[-1]) if said else math.inf
