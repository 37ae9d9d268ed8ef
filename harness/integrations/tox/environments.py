"""Adds a tox environment for each session of a matrix, beside the project's own environments."""

import logging
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tox.config.loader.api import Loader
from tox.config.loader.memory import MemoryLoader
from tox.config.main import Config
from tox.config.types import Command
from tox.report import HandledError
from tox.tox_env.register import REGISTER

from harness.integrations.sessions import WIND_DOWN_SECONDS, MatrixSession, matrix_sessions
from harness.integrations.tox.runner import ToxEnvWithoutVenv
from harness.model.errors import HarnessError, suggest_spelling

_SHARED_SECTIONS = ("testenv", "env_run_base")


def add_environments(matrices: Path, conf: Config) -> Iterator[str]:
    """Set up an environment for each session, and yield their names."""
    # Iterating over `conf` itself would read the plugins' names, and ours are not there yet.
    written = set(conf._src.envs(conf.core))
    here = Path.cwd()
    matrices = matrices.relative_to(here) if matrices.is_relative_to(here) else matrices
    sessions = _load(matrices, conf)
    _refuse_near_misses(_requested(conf), [session.name for session in sessions], written)
    REGISTER.add_run_env(ToxEnvWithoutVenv)
    for session in sessions:
        if session.name not in written and _repeats_cells(session, conf):
            continue
        loaders = conf.get_env(session.name).loaders
        own = [loader for loader in loaders if loader.section.name not in _SHARED_SECTIONS]
        # A matrix file may have any name, including that of one of the project's environments.
        deciding = loaders if session.name in written and not session.cells else own
        if not any("commands" in loader.found_keys() for loader in deciding):
            loaders[:] = _loaders(session, own, conf)
            yield session.name


def _load(matrices: Path, conf: Config) -> list[MatrixSession]:
    """Load the sessions.

    A bad matrix is an error only if tox may have been asked for one of them.
    """
    try:
        return list(matrix_sessions(matrices))
    except HarnessError as error:
        files = {matrices.stem, *(file.stem for file in matrices.glob("*.toml"))}
        names = _requested(conf) or conf.core["env_list"].envs
        may_be_ours = any(n in files or n.startswith("build-") or "-cxx" in n for n in names)
        if may_be_ours or _factors(conf) or _selects_all(conf) or _is_listing(conf):
            raise HandledError(str(error)) from None
        logging.warning("matrix-harness offers no environments: %s", error)
        return []


def _loaders(session: MatrixSession, own: Sequence[Loader[Any]], conf: Config) -> list[Loader[Any]]:
    """Return an environment's config loaders, of which the first that has a key decides it.

    The sections that all of the project's environments share are left out.
    """
    arguments = conf.pos_args(None) or ()
    if "-C" in arguments:  # The harness will change directory before it reads the matrix.
        session = replace(session, file=session.file.absolute())
    # -P is needed because the project may have a directory called `harness`.
    command = [sys.executable, "-P", *session.arguments, "--session", _rerun_command(session, conf)]
    command += arguments
    runner = ToxEnvWithoutVenv.id()
    fixed = MemoryLoader(runner=runner, commands=[Command(command)], skip_install=True)
    defaults = MemoryLoader(
        description=session.description,
        change_dir=Path.cwd(),
        allowlist_externals=["*"],
        # Without CUDA_VISIBLE_DEVICES, tests would land on GPUs that the caller has ruled out.
        pass_env=["*"],
        interrupt_timeout=float(WIND_DOWN_SECONDS),
    )
    return [fixed, *own, defaults]


def _rerun_command(session: MatrixSession, conf: Config) -> str:
    """Return the command that reruns a session. It uses tox, whose config may set variables."""
    return shlex.join(["tox", "-e", session.name, "-c", str(conf.src_path.absolute())])


def _repeats_cells(session: MatrixSession, conf: Config) -> bool:
    """Return whether a session would only repeat cells that are selected already.

    For example, `-f cpu` selects each cpu cell, and would run them all again as `build-cpu`.
    """
    if session.cells in (None, session.name):
        return False
    factors = _factors(conf)
    return "build" not in factors if factors else _selects_all(conf)


def _refuse_near_misses(names: list[str], ours: list[str], written: set[str]) -> None:
    """Refuse a name that only resembles a session's. tox accepts any name that is made of known
    factors, and would report success with nothing run.
    """
    only_ours = _words(ours) - _words(written)
    for name in names:
        if name not in ours and name not in written and only_ours & _words([name]):
            some_have_it = any(_words([name]) <= _words([each]) for each in ours)
            hint = f"To run every cell with that factor, use -f {name}." if some_have_it else ""
            advice = hint or suggest_spelling(name, ours)
            raise HandledError(f"the matrix has no environment {name}. {advice}")


def _words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in name.split("-")}


def _selects_all(conf: Config) -> bool:
    return bool(getattr(getattr(conf.options, "env", None), "is_all", False))


def _requested(conf: Config) -> list[str]:
    return list(getattr(conf.options, "env", None) or ())


def _factors(conf: Config) -> set[str]:
    return _words(name for group in getattr(conf.options, "factors", ()) for name in group)


def _is_listing(conf: Config) -> bool:
    return conf.options.command in ("list", "l") or getattr(conf.options, "list_envs_all", False)
