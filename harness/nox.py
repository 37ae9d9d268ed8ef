"""Registers nox sessions for matrix files.

A complete noxfile needs only `import harness.nox` and `harness.nox.sessions("matrices")`.
"""

import inspect
import shlex
import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import nox
import nox.registry

from harness.integrations import WIND_DOWN_SECONDS, explain_uv, matrix_sessions, python_command
from harness.model.errors import HarnessError
from harness.system import std_streams

__all__ = ["sessions"]

_TRIAGE = "triage"


def sessions(path: str | PathLike[str] = "matrices") -> None:
    """Register sessions for a directory of matrix files, or for one file.

    `default.toml`, or the one file, gives `build-<backend>` and a session per cell. Every other
    file gives a session of its name, and `triage` explains a red run. None of them runs under a
    bare `nox`. A relative path starts at the noxfile.
    """
    std_streams.open_missing()
    nox.logger.logger.addFilter(explain_uv)
    try:
        specs = [*matrix_sessions(Path(path))]
    except HarnessError as error:
        nox.logger.logger.error("error: %s", error)
        raise SystemExit(error.exit_code) from None
    for spec in specs:
        rerun = shlex.join(["nox", "-s", spec.name, "-f", _noxfile()])
        _register(spec.name, spec.description, [*spec.arguments, "--session", rerun], spec.tags)
    if _TRIAGE not in nox.registry.get():
        _register(_TRIAGE, "Find out why the latest run is red.", ["-m", "harness", "triage"])


def _noxfile() -> str:
    """Return the path of the noxfile that is being loaded. nox has changed to its directory."""
    module = sys.modules.get("user_nox_module")
    return str(Path.cwd() / Path(getattr(module, "__file__", "noxfile.py")).name)


def _register(name: str, description: str, arguments: list[str], tags: Sequence[str] = ()) -> None:
    def run(session: nox.Session) -> None:
        command = [*python_command(session), *arguments, *session.posargs]
        session.run(*command, log=False, stderr=None, interrupt_timeout=WIND_DOWN_SECONDS)

    run.__doc__ = description
    newer: dict[str, Any] = {}
    if "allow_parallel" in inspect.signature(nox.session).parameters:
        newer["allow_parallel"] = True
    nox.session(name=name, python=False, tags=tags, default=False, **newer)(run)
