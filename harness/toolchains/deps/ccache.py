"""Finds and configures ccache, in which the launcher stores objects for reuse.

Every cell uses ccache if it can, and builds without it otherwise.
"""

import os
import re
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from harness.cache import eviction, layout
from harness.model.versions import satisfies
from harness.toolchains.host import PlanningHost
from harness.toolchains.search_paths import program_in
from harness.toolchains.settings import BuildSettings

MINIMUM = "4.14"
"""Earlier releases miss module imports and #embed, and some misread a $ in their settings."""
# A user's own settings, in variables or in any ccache.conf, may trade right results for hits, or
# put another compiler in the place of the cell's.
_STRICT = {
    **dict.fromkeys(("CCACHE_SLOPPINESS", "CCACHE_IGNOREHEADERS"), ""),
    **dict.fromkeys(("CCACHE_COMPILER", "CCACHE_CC"), ""),
    **dict.fromkeys(("CCACHE_NOHARDLINK", "CCACHE_NOPCH_EXTSUM"), "1"),
    "CCACHE_COMPILERCHECK": "mtime",
    "CCACHE_DEPEND": "1",  # The launcher has run the preprocessor already.
}
_SET_BY_THE_LAUNCHER = ("CCACHE_HASHDIR", "CCACHE_BASEDIR", "CCACHE_STATSLOG")


def ccache_settings(host: PlanningHost) -> BuildSettings:
    """Return the host's ccache if it is new enough, or else one that is or will be installed."""
    # Lock files list ccache by the first spec. The second replaces an outdated one in the cache.
    for spec in ("ccache", f"ccache>={MINIMUM}"):
        conda_env = host.conda_env("ccache", spec, optional=True)
        if (own := shutil.which("ccache")) and is_ccache_trusted(Path(own), host):
            return BuildSettings(ccache=Path(own))
        if not conda_env.installed:
            return BuildSettings() if host.offline else BuildSettings(installs=(conda_env,))
        if (program := program_in(conda_env.prefix, "ccache")) and is_ccache_trusted(program, host):
            return BuildSettings(ccache=program, uses=(conda_env.prefix,))
        if conda_env.pin:
            break  # The lock file pins this outdated build, so the cell gets no ccache.
    return BuildSettings()


def is_ccache_trusted(program: Path, host: PlanningHost) -> bool:
    """Tell whether this ccache is new enough to give correct results."""
    answer = host.ask_once([program, "--version"], about=[program])
    found = re.match(r"ccache version (\d+(\.\d+)+)", answer.output)
    return bool(found and satisfies(found[1], f">={MINIMUM}"))


def ccache_variables(given: Mapping[str, str]) -> dict[str, str] | None:
    """Return ccache's settings, or None if it cannot be used. `given` is the matrix's `env`."""
    ours = dict(_STRICT)
    if "CCACHE_DIR" not in given and not os.getenv("CCACHE_DIR"):
        if not _made_ready(store := layout.compiler_cache()):
            return None
        ours["CCACHE_DIR"] = str(store).replace("$", "$$")  # ccache expands variables.
        ours["CCACHE_MAXSIZE"] = f"{max(1, eviction.compiler_cache_limit() // 1000)}k"
    chosen = {
        _setting(name): (name, value)
        for layer in (os.environ, ours, given)
        for name, value in layer.items()
        if name.startswith("CCACHE_") and _setting(name) not in _SET_BY_THE_LAUNCHER
    }
    return dict(chosen.values())


def _setting(variable: str) -> str:
    """Return one name for both variables of a switch, such as CCACHE_X and CCACHE_NOX."""
    return variable.replace("CCACHE_NO", "CCACHE_")


@cache
def _made_ready(directory: Path) -> bool:
    """Prepare ccache's directory, and tell whether it is writable. If not, compiles would fail."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # ccache maps this file, and crashes if it was cut short. It soon fills a new one.
        for file in directory.glob("tmp/inode-cache*.v?"):
            file.unlink(missing_ok=True)
        return all(os.access(each, os.W_OK) for each in (directory, *directory.iterdir()))
    except OSError:
        return False
