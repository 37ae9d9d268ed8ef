"""Runs Windows Python under Wine, with Windows builds of the harness's dependencies.

    python tests/wine.py -m pytest tests/system

What it installs goes to the harness's cache. So does Wine's prefix, unless WINEPREFIX is set.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import tomllib
from pathlib import Path

from harness.system import locks
from harness.system.files import cache_dir, dir_name, remove_tree

ROOT = Path(__file__).resolve().parents[1]
VERSION = "3.11"
# pip reads environment markers for the system that it runs on.
_ONLY_ON_WINDOWS = ["colorama"]


def on_z(path):
    """The path as a Windows program knows it."""
    return "Z:" + str(path).replace("/", "\\")


def packages(*specs, then=lambda prefix: None, key=()):
    """A prefix with conda-forge's Windows builds."""
    prefix = cache_dir() / "toolchains" / dir_name(f"win-64 {specs[0]}", [specs, key])
    with locks.hold(locks.beside(prefix), threading.Event()):
        if not (prefix / ".complete").exists():
            remove_tree(prefix)
            subprocess.run([sys.executable, __file__, "--install", prefix, *specs], check=True)
            then(prefix)
            (prefix / ".complete").touch()
    return prefix


def python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    wanted = [*project["project"]["dependencies"], *project["dependency-groups"]["test"]]
    wanted += _ONLY_ON_WINDOWS

    def add_wheels(prefix):
        with tempfile.TemporaryDirectory() as wheels:
            target = ["--platform=win_amd64", f"--python-version={VERSION}", "--only-binary=:all:"]
            download = [sys.executable, "-m", "pip", "download", "-q", *target, "-d", wheels]
            subprocess.run([*download, *wanted], check=True)
            install = ["-m", "pip", "--isolated", "install", "--no-index", "-f", on_z(wheels)]
            done = start(prefix / "python.exe", *install, *wanted)
            assert done.returncode == 0, done.stdout

    return packages(f"python={VERSION}", "pip", then=add_wheels, key=wanted) / "python.exe"


def start(program, *arguments, echo=False, **variables):
    """Its output is a pipe, since Python under Wine cannot start with a file there."""
    env = {name: os.environ[name] for name in ("PATH", "HOME", "WINEPREFIX") if name in os.environ}
    home = Path(env.setdefault("WINEPREFIX", str(cache_dir() / "wine-for-python")))
    env |= {
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=",
        "LANG": "en_US.UTF-8",
    }
    env |= {"LC_ALL": "C.UTF-8", "PYTHONPATH": on_z(ROOT), **variables}
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "env": env}
    if not (home / "system.reg").exists():
        subprocess.run(["wine", "winecfg", "-v", "win10"], **quiet, check=True)
    # Wine's services would inherit the pipe from whichever program starts them.
    subprocess.run(["wine", "cmd", "/c", "exit"], **quiet, stderr=subprocess.DEVNULL, check=True)
    command, lines = ["wine", program, *arguments], []
    piped = quiet | {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    with subprocess.Popen(command, cwd=ROOT, **piped) as child:
        for line in child.stdout:
            lines.append(line)
            if echo:
                print(line, end="", flush=True)
    return subprocess.CompletedProcess(command, child.returncode, "".join(lines))


def is_here():
    return sys.platform == "linux" and os.uname().machine == "x86_64" and bool(shutil.which("wine"))


async def _install(prefix, specs):
    from rattler import Gateway, Subdir, install, solve

    downloads = cache_dir() / "downloads"
    records = await solve(
        [os.getenv("HARNESS_CHANNEL") or "conda-forge"],
        specs,
        gateway=Gateway(cache_dir=downloads / "index"),
        platforms=["win-64", "noarch"],
        virtual_packages=[],
    )
    windows = Subdir("win-64")
    await install(
        records, prefix, cache_dir=downloads / "packages", platform=windows, show_progress=False
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--install"]:
        asyncio.run(_install(sys.argv[2], sys.argv[3:]))
        os._exit(0)  # py-rattler can crash the interpreter as it exits.
    sys.exit(start(python(), *sys.argv[1:], echo=True).returncode)
