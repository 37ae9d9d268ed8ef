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
# No chatter but of a missing DLL, no downloads, no debugger's window, and no entries in menus.
_QUIET = {
    "WINEDEBUG": "-all,err+module",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
}
_START_SECONDS = 300


def find_wine(host: PlanningHost) -> tuple[Path, str] | None:
    """The program, and its version."""
    named = os.getenv("WINELOADER")
    for found in filter(None, map(shutil.which, [named] if named else _PROGRAMS)):
        if version := re.search(r"^wine-(\d[\w.-]*)", host.ask(found, "--version").output, re.M):
            return Path(found).absolute(), version[1]
    return None


def wine_settings(host: PlanningHost) -> BuildSettings:
    if not (found := find_wine(host)):
        return unrunnable("needs Wine, which is not on this host")
    program, version = found
    # Debian's Wine meets its server under TMPDIR, and every test has one of its own.
    command = [shutil.which("env") or "/usr/bin/env", "TMPDIR=/tmp", str(program)]
    prefix = CachedDownload(
        name="Wine's files", identity=version, origin=str(program), filler=partial(_boot, command)
    )
    env = {**_QUIET, "WINEPREFIX": str(prefix.prefix)}
    return BuildSettings(
        defines={"CMAKE_CROSSCOMPILING_EMULATOR": ";".join(command)},
        env=env,
        installs=() if prefix.installed else (prefix,),
        uses=(prefix.prefix,),
        services=(partial(_awake, command, env),),
        notes=(f"its programs run under Wine {version}",),
    )


def _boot(command: list[str], scratch: Path, stop: Event) -> Path:
    prefix = scratch / "prefix"
    env = {**os.environ, **_QUIET, "WINEPREFIX": str(prefix)}
    boot = partial(process.run_process, env=env, stop=stop, timeout=_START_SECONDS)
    outcome = boot([*command, "wineboot", "--init"])
    # The server writes the registry as it ends.
    server = Path(command[-1]).with_name("wineserver")
    boot([*command[:-1], server if server.exists() else "wineserver", "--wait"])
    if not outcome.ok or not (prefix / "system.reg").exists():
        raise HostError(_failure(command, outcome))
    return prefix


@contextmanager
def _awake(command: list[str], env: Mapping[str, str], stop: Event) -> Iterator[None]:
    """Keeps Wine's server and services up, which saves a second at each start of a program.

    Were a test to start them, they would be killed as its strays, under other cells' tests. So an
    idle program does. It reads a pipe that we hold, and so ends with us even if we are killed.
    """
    if sys.platform == "win32":
        raise AssertionError("Windows needs no Wine")  # Tells the type checker so.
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


def _failure(command: list[str], outcome: process.CommandResult) -> str:
    said = outcome.last_line or outcome.ending
    return f"{command[-1]} does not start ({said}). Repair Wine, or name another in WINELOADER."
