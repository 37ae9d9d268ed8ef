"""Gives nox sessions an interpreter that can run the harness.

Where the harness is installed, that is nox's own interpreter. In a bare checkout, all sessions
share one environment, which is made when the first of them runs. A script block in the noxfile
would do this too, but it runs pip before every `nox -l`.
"""

import logging
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from threading import Event

import nox
from packaging.requirements import Requirement

from harness.system import locks

_CHECKOUT = Path(__file__).resolve().parents[2]
_PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"


def python_command(session: nox.Session) -> list[str]:
    """Return the command that starts an interpreter which can import the harness.

    -P keeps a project's own `harness` directory from being imported. It is left out in the
    harness's own checkout, where that directory is the one to import.
    """
    return [_interpreter(session), *([] if Path.cwd().resolve() == _CHECKOUT else ["-P"])]


def explain_uv(record: logging.LogRecord) -> bool:
    """Add advice to nox's message that uv is missing, as a filter for nox's log. nox looks for uv
    before any session, even one that has no virtualenv.
    """
    if record.msg == "uv binary not found.":
        record.msg += " The matrix's sessions do not need uv. To silence this, `pip install uv`."
    return True


def _interpreter(session: nox.Session) -> str:
    """Return nox's interpreter if it has the dependencies, or else that of a shared environment."""
    pyproject = _CHECKOUT / "pyproject.toml"
    project = tomllib.loads(pyproject.read_text("utf-8"))["project"] if pyproject.exists() else {}
    if project.get("name") != "matrix-harness" or all(map(_is_met, project["dependencies"])):
        return sys.executable
    home = session.cache_dir.absolute() / "harness"
    python, stamp = home / _PYTHON, home / "dependencies.txt"
    wanted = "\n".join(project["dependencies"])
    # Under `nox -j`, several sessions arrive at once.
    with locks.hold(locks.beside(home), Event()):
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
