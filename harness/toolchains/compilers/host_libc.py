"""Points an installed compiler at the host's C library, and so at every library under /usr.

conda-forge's compilers come with a sysroot of their own, and see nothing else. A project that
builds with the distribution's compiler would then fail with them, because a library is missing.
"""

import shutil
from pathlib import Path

from harness.system import process
from harness.system.files import replacing
from harness.system.tempdirs import scratch_dir
from harness.toolchains.compilers.base import CompilerFamily
from harness.toolchains.host import HostLibc

_PROBE = """
#include <climits>
#include <cmath>
#include <iostream>
#include <mutex>
#include <thread>
int main() { std::thread([] { std::cout << std::sqrt(PATH_MAX); }).join(); }
"""


def own_sysroots(prefix: Path) -> list[Path]:
    """List the sysroots that a conda prefix still has."""
    return list(prefix.glob("*/sysroot"))


def adopt(family: CompilerFamily, libc: HostLibc, prefix: Path) -> None:
    """Switch an installed compiler to the host's C library.

    Undo the change unless the compiler then builds a program that runs.
    """
    changes = family.host_libc_files(prefix, libc)
    if not changes:
        return
    before = {path: path.read_text() for path in changes if path.exists()}
    for path, text in changes.items():
        _write(path, text)
    aside = {root: root.rename(root.with_name("aside")) for root in own_sysroots(prefix)}
    if _works(prefix / "bin" / family.drivers[0][0], prefix):
        for directory in aside.values():
            shutil.rmtree(directory)
        return
    for root, directory in aside.items():
        directory.rename(root)
    for path in changes:
        path.unlink()
    for path, text in before.items():
        _write(path, text)


def _write(path: Path, text: str) -> None:
    # The file may be a hard link into the downloads, which other prefixes share.
    with replacing(path) as draft:
        draft.write_text(text)


def _works(cxx: Path, prefix: Path) -> bool:
    """Tell whether the compiler builds a small threaded program that then runs."""
    with scratch_dir() as directory:
        source, program = directory / "probe.cpp", directory / "probe"
        source.write_text(_PROBE)
        flags = ["-pthread", "-Xlinker", "-rpath", "-Xlinker", str(prefix / "lib")]
        built = process.query_process([cxx, *flags, source, "-o", program])
        return built.ok and process.query_process([program]).ok
