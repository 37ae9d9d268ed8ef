"""The compiler cache, which every cell is offered and none is held up for."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.system import usage
from harness.system.files import cache_folder, digest
from harness.toolchains.compilers import Compiler
from harness.toolchains.host import Host
from harness.toolchains.parts import Part
from harness.toolchains.places import program_in

LAUNCHERS = tuple(f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA", "HIP"))
# A user's own settings, in variables or in any ccache.conf, may trade right results for hits, or
# put another compiler in the place of the cell's.
_STRICT = {
    **dict.fromkeys(("CCACHE_SLOPPINESS", "CCACHE_IGNOREOPTIONS", "CCACHE_IGNOREHEADERS"), ""),
    **dict.fromkeys(("CCACHE_BASEDIR", "CCACHE_COMPILER", "CCACHE_CC"), ""),
    **dict.fromkeys(("CCACHE_NOHARDLINK", "CCACHE_NOPCH_EXTSUM"), "1"),
    "CCACHE_COMPILERCHECK": "mtime",
}
# Compilers take flags from these, and ccache does not look at them.
_UNHASHED = ("NVCC_", "CCC_", "HIPCC_")


def part(compiler: Compiler, host: Host) -> Part:
    bundle = host.bundle(name="ccache", specs=("ccache",), optional=True)
    program = shutil.which("ccache") or (bundle.installed and program_in(bundle.prefix, "ccache"))
    if not program:
        return Part() if host.offline else Part(installs=(bundle,))
    return Part(
        defines=dict.fromkeys(LAUNCHERS, Path(program).as_posix()),
        env={
            **_STRICT,  # Here too, for the tests that compile.
            "CCACHE_DIR": os.getenv("CCACHE_DIR") or literal(cache_folder() / "ccache"),
            # ccache knows a compiler by its file, which for a wrapper says nothing.
            "CCACHE_NAMESPACE": str(compiler),
        },
        uses=(bundle.prefix,) if bundle.installed else (),
    )


def literal(path: Path) -> str:
    """ccache expands variables in its settings."""
    return str(path).replace("$", "$$")


def build_variables(base: Path | None, env: Mapping[str, str]) -> dict[str, str]:
    """With a `base`, paths under it are made relative, so that other cells can hit."""
    base = None if os.pathsep in str(base) else base  # It would be read as a list.
    variables = _STRICT | {"CCACHE_BASEDIR": literal(base) if base else ""}
    if flags := sorted(item for item in env.items() if item[0].startswith(_UNHASHED)):
        variables["CCACHE_NAMESPACE"] = f"{env.get('CCACHE_NAMESPACE', '')} {digest(flags)}"
    # Preprocessing costs a tenth more. It pays between cells, whose -D and -I flags often differ.
    switches = ("NOHASHDIR", "NODEPEND") if base else ("HASHDIR", "DEPEND")
    variables |= {f"CCACHE_{name}": "1" for name in switches}
    if not os.getenv("CCACHE_DIR"):
        variables["CCACHE_MAXSIZE"] = f"{max(1, usage.compiler_cache_limit() // 1000)}k"
        variables |= {} if _made_ready(cache_folder() / "ccache") else {"CCACHE_DISABLE": "1"}
    return variables


@cache
def _made_ready(folder: Path) -> bool:
    """False if it cannot be written to, for which ccache would fail the compile."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # ccache maps this file, and crashes if it was cut short. It soon fills a new one.
        for file in folder.glob("tmp/inode-cache*.v?"):
            file.unlink(missing_ok=True)
        return all(os.access(each, os.W_OK) for each in (folder, *folder.iterdir()))
    except OSError:
        return False


def setting(variable: str) -> str:
    """A switch has two variables, one to turn it on and one to turn it off."""
    return variable.replace("CCACHE_NO", "CCACHE_")


def hits(log: Path, build: Path) -> dict[str, bool]:
    """For each source in a CCACHE_STATSLOG, whether any object of it came from the cache."""
    found: dict[str, bool] = {}
    with suppress(OSError):
        for entry in f"\n{log.read_text('utf-8', 'replace')}".split("\n# ")[1:]:
            name, *counters = entry.splitlines()
            source = os.path.normpath(build / name)
            found[source] = found.get(source) or any(c.endswith("cache_hit") for c in counters)
    return found
