"""Uses ccache as a store of values by key, with its size limit and its remote storage.

ccache is shown a compile of a file that holds only the key. The compiler is a program that does
nothing, and the value is the object that it seems to have made.
"""

import os

from harness.launcher import child, storage
from harness.launcher.settings import REMOTE_STORAGE_VARIABLE, CompilerLauncherSettings

_KEY_ONLY = {
    **dict.fromkeys(("CCACHE_COMPILER", "CCACHE_CC", "CCACHE_PREFIX", "CCACHE_BASEDIR"), ""),
    **dict.fromkeys(("CCACHE_NODIRECT", "CCACHE_NODEPEND", "CCACHE_NOHARDLINK"), "1"),
    "CCACHE_COMPILERCHECK": "none",
    "CCACHE_COMPILERTYPE": "gcc",
    "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,locale",
}
"""These settings of ccache's make the key all that counts."""


def fetch(settings: CompilerLauncherSettings, key: str) -> storage.Fields | None:
    """Return the fields that are stored under the key, if there are any."""
    file = _scratch_file(settings)
    _run_ccache(settings, key, file, "CCACHE_READONLY")
    fields: storage.Fields | None = storage.load(file)
    storage.remove(file)
    return fields


def store(settings: CompilerLauncherSettings, key: str, fields: storage.Fields) -> None:
    """Store the fields under the key. A failure only costs time later."""
    storage.save(file := _scratch_file(settings), fields)
    _run_ccache(settings, key, file, "CCACHE_RECACHE")
    storage.remove(file)


def _scratch_file(settings: CompilerLauncherSettings) -> str:
    return os.path.join(settings.objects, f"{os.urandom(8).hex()}.o")


def _run_ccache(settings: CompilerLauncherSettings, key: str, file: str, mode: str) -> None:
    inherited = (REMOTE_STORAGE_VARIABLE, "CCACHE_STATSLOG")
    env = {n: v for n, v in os.environ.items() if n in inherited or not n.startswith("CCACHE_")}
    ours = _KEY_ONLY | {mode: "1"}
    # ccache refuses a switch that is both on and off.
    opposites = {n.replace("_NO", "_") if "_NO" in n else n.replace("_", "_NO") for n in ours}
    env |= {n: v for n, v in settings.ccache_variables.items() if n not in opposites} | ours
    source = f"{file}.i"
    try:
        os.makedirs(settings.objects, exist_ok=True)
        with open(source, "wb") as opened:
            opened.write(f"{key}\n".encode())
    except OSError:
        pass
    else:
        child.capture([*settings.ccache, "-c", source, "-o", file], env)
    storage.remove(source)
