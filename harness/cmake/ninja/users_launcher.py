"""Finds the launcher that the user's environment names, such as sccache or distcc.

The harness's launcher takes its place in CMake's commands, and starts it for each real compile.
"""

import os
import shutil
from pathlib import Path

from harness.backends import DEVICE_LANGUAGES
from harness.cache.file_digests import digest_of_file
from harness.system.files import digest
from harness.toolchains import BuildConfig

_COMPILER_VARIABLES = {"C": "CC", "CXX": "CXX"}


def users_launchers(build_config: BuildConfig, ccache_prefix: str) -> dict[str, list[str]]:
    """Return the words that go before each of the cell's compilers, for those that have any."""
    env = {**os.environ, **build_config.settings.env}
    found = {}
    for language in ("C", "CXX", *DEVICE_LANGUAGES):
        words = [*filter(None, env.get(f"CMAKE_{language}_COMPILER_LAUNCHER", "").split(";"))]
        in_compiler = os.getenv(_COMPILER_VARIABLES.get(language, ""), "").split()[:-1]
        words = words or [word for word in in_compiler[:1] if Path(word).stem == "sccache"]
        # The harness's launcher uses ccache already.
        if not words or Path(words[0]).stem == "ccache":
            words = ccache_prefix.split()
        if words and (compiler := build_config.defines.get(f"CMAKE_{language}_COMPILER")):
            found[compiler] = [shutil.which(words[0], path=env.get("PATH")) or words[0], *words[1:]]
    return found


def digest_of_launcher(words: list[str]) -> str:
    """Return a digest of the launcher's command, in which each file counts by its contents."""
    files = ((word, Path(word)) for word in words)
    return digest([digest_of_file(f) if f.is_absolute() and f.is_file() else w for w, f in files])
