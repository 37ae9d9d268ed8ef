"""Gives nox sessions an interpreter that can run the harness.

Where the harness is installed, that is nox's own. In a bare checkout, it is one environment that
all sessions share, made when the first of them runs. A script block in the noxfile would do this
too, but it runs pip before every `nox -l`.
"""

import fcntl
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import nox
from packaging.requirements import Requirement

_CHECKOUT = Path(__file__).resolve().parents[2]


def interpreter(session: nox.Session) -> str:
    pyproject = _CHECKOUT / "pyproject.toml"
    project = tomllib.loads(pyproject.read_text("utf-8"))["project"] if pyproject.exists() else {}
    if project.get("name") != "matrix-harness" or all(map(_is_met, project["dependencies"])):
        return sys.executable
    home = session.cache_dir.absolute() / "harness"
    python, stamp = home / "bin" / "python", home / "dependencies.txt"
    wanted = "\n".join(project["dependencies"])
    with (session.cache_dir / "harness.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Under `nox -j`, several sessions arrive at once.
        if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
            session.log("Installing the harness's dependencies, once")
            create = ["-m", "virtualenv", "--clear", "--no-periodic-update", str(home)]
            session.run(sys.executable, *create, silent=True, log=False)
            install = ["-m", "pip", "install", "-e", str(_CHECKOUT)]
            session.run(str(python), *install, silent=True, log=False)
            stamp.write_text(wanted)
    return str(python)


def _is_met(line: str) -> bool:
    requirement = Requirement(line)
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False
