"""Runs Windows programs on other systems, in a Wine prefix of the harness's own."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from threading import Event

from harness.model.errors import HostError
from harness.system import process
from harness.system.tempdirs import scratch_dir
from harness.toolchains.host import PlanningHost
from harness.toolchains.install.downloads import CachedDownload
from harness.toolchains.settings import BuildSettings, unrunnable

# Debian's `wine` is a script around the second.
_PROGRAMS = ("wine64", "/usr/lib/wine/wine64", "wine")
# These turn off downloads, the debugger's window, menu entries, and logs except of missing DLLs.
_QUIET = {
    "WINEDEBUG": "-all,err+module",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
}
_START_SECONDS = 300


def find_wine(host: PlanningHost) -> tuple[Path, str] | None:
    """Return the path and the version of the host's Wine, or None if it has none."""
    named = os.getenv("WINELOADER")
    for found in filter(None, map(shutil.which, [named] if named else _PROGRAMS)):
        if version := re.search(r"^wine-(\d[\w.-]*)", host.ask(found, "--version").output, re.M):
            return Path(found).absolute(), version[1]
    return None


def wine_settings(host: PlanningHost) -> BuildSettings:
    """Return the settings that run a cell's programs under Wine, or that only build them."""
    if not (found := find_wine(host)):
        return unrunnable("needs Wine, which is not on this host")
    program, version = found
    # Debian's Wine looks for its server under TMPDIR, but every test has its own TMPDIR.
    command = [shutil.which("env") or "/usr/bin/env", "TMPDIR=/tmp", str(program)]
    prefix = CachedDownload("Wine's files", version, str(program), partial(_boot, command))
    env = {**_QUIET, "WINEPREFIX": str(prefix.prefix)}
    return BuildSettings(
        defines={"CMAKE_CROSSCOMPILING_EMULATOR": ";".join(command)},
        env=env,
        installs=() if prefix.installed else (prefix,),
        uses=(prefix.prefix,),
        services=(partial(_keep_running, command, env),),
        notes=(f"the cell's programs run under Wine {version}",),
    )


def _boot(command: list[str], scratch: Path, stop: Event) -> Path:
    """Create a Wine prefix in the scratch directory, and return it."""
    prefix = scratch / "prefix"
    env = {**os.environ, **_QUIET, "WINEPREFIX": str(prefix)}
    boot = partial(process.run_process, env=env, stop=stop, timeout=_START_SECONDS)
    result = boot([*command, "wineboot", "--init"])
    # The server writes the registry as it ends.
    server = Path(command[-1]).with_name("wineserver")
    boot([*command[:-1], server if server.exists() else "wineserver", "--wait"])
    if not result.ok or not (prefix / "system.reg").exists():
        raise HostError(_failure(command, result))
    return prefix


@contextmanager
def _keep_running(command: list[str], env: Mapping[str, str], stop: Event) -> Iterator[None]:
    """Keep Wine's server and services running, which saves a second whenever a program starts.

    If a test started them, they would be killed with its leftover processes while other cells'
    tests use them. So an idle program starts them. It reads a pipe that the harness holds open, and
    so ends even if the harness is killed.
    """
    if sys.platform == "win32":
        raise AssertionError("Windows needs no Wine")  # This is for the type checker.
    ready = Event()
    with ExitStack() as held:
        directory = held.enter_context(scratch_dir())
        thread, over = held.enter_context(ThreadPoolExecutor(1)), Event()
        os.mkfifo(directory / "pipe")
        held.callback(over.set)
        held.callback(os.close, os.open(directory / "pipe", os.O_RDWR))
        idle = thread.submit(
            process.run_process,
            [*command, "cmd", "/c", "echo ready& type pipe"],
            cwd=directory,
            env={**os.environ, **env},
            on_line=lambda line: ready.set() if line.startswith("ready") else None,
            stop=over,
            keep_children=True,
        )
        while not (ready.wait(process.POLL_SECONDS) or stop.is_set()):
            if idle.done():
                raise HostError(_failure(command, idle.result()))
        yield


def _failure(command: list[str], result: process.CommandResult) -> str:
    detail = result.last_line or result.ending
    return f"{command[-1]} does not start ({detail}). Repair Wine, or name another in WINELOADER."
