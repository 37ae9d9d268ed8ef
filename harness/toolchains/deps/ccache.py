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
from harness.system import process
from harness.toolchains.host import PlanningHost
from harness.toolchains.search_paths import program_in
from harness.toolchains.settings import BuildSettings

MINIMUM = "4.14"
"""Earlier releases misread a $ in their settings."""
# ccache looks for its configuration file in CCACHE_DIR, so these have to be passed on.
_FROM_CONFIGURATION = {
    "remote_storage": "CCACHE_REMOTE_STORAGE",
    "secondary_storage": "CCACHE_REMOTE_STORAGE",
    "remote_only": "CCACHE_REMOTE_ONLY",
    "reshare": "CCACHE_RESHARE",
    "read_only": "CCACHE_READONLY",
    "namespace": "CCACHE_NAMESPACE",
    "prefix_command": "CCACHE_PREFIX",
}
_CONFIGURED = re.compile(r"^\((?!default\)|environment\)).*?\) (\w+) = (.+)$", re.MULTILINE)


def ccache_settings(host: PlanningHost) -> BuildSettings:
    """Return the host's ccache if it is new enough, or else one that is or will be installed."""
    # Lock files list ccache by the first spec. The second replaces an outdated one in the cache.
    for spec in ("ccache", f"ccache>={MINIMUM}"):
        conda_env = host.conda_env("ccache", spec, optional=True)
        if (own := shutil.which("ccache")) and is_ccache_trusted(Path(own), host):
            return BuildSettings(ccache=Path(own))
        if not conda_env.installed:
            return BuildSettings(installs=(conda_env,) if host.may_install(conda_env) else ())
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


def ccache_variables(program: Path, given: Mapping[str, str]) -> dict[str, str] | None:
    """Return ccache's settings, or None if it cannot be used. `given` is the matrix's `env`."""
    ours = {}
    if "CCACHE_DIR" not in given and not os.getenv("CCACHE_DIR"):
        if not _made_ready(store := layout.compiler_cache()):
            return None
        ours["CCACHE_DIR"] = str(store).replace("$", "$$")  # ccache expands variables.
        ours["CCACHE_MAXSIZE"] = f"{max(1, eviction.compiler_cache_limit() // 1000)}k"
    chosen = {
        _setting(name): (name, value)
        for layer in (_configured(program, given.get("CCACHE_DIR")), os.environ, ours, given)
        for name, value in layer.items()
        if name.startswith("CCACHE_") and name != "CCACHE_STATSLOG"
    }
    return dict(chosen.values())


@cache
def _configured(program: Path, directory: str | None) -> dict[str, str]:
    """Return, as variables, what the user's configuration files say about sharing objects."""
    # The host's own ccache knows where the host's system-wide file is, however old it may be.
    command = [shutil.which("ccache") or str(program), "--show-config"]
    env = {**os.environ, **({"CCACHE_DIR": directory} if directory else {})}
    settings = _CONFIGURED.findall(process.run_process(command, env=env, timeout=60).output)
    return {
        _FROM_CONFIGURATION[name]: value.replace("$", "$$")
        for name, value in settings
        if name in _FROM_CONFIGURATION and value != "false"
    }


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
