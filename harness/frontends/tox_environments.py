"""Makes tox environments of sessions, beside the project's own."""

import logging
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tox.config.loader.api import Loader
from tox.config.loader.memory import MemoryLoader
from tox.config.main import Config
from tox.config.types import Command
from tox.report import HandledError
from tox.tox_env.register import REGISTER

from harness.frontends.sessions import WIND_DOWN_SECONDS, Session, sessions_of
from harness.frontends.tox_runner import Runner
from harness.model.errors import HarnessError, suggest

_SHARED_SECTIONS = ("testenv", "env_run_base")


def offer(matrices: Path, conf: Config) -> Iterator[str]:
    """Sets the environments up, and gives their names."""
    # Iterating over `conf` itself would read the plugins' names, and ours are not there yet.
    written = set(conf._src.envs(conf.core))
    here = Path.cwd()
    matrices = matrices.relative_to(here) if matrices.is_relative_to(here) else matrices
    sessions = _load(matrices, conf)
    _refuse_near_misses(_named(conf), [session.name for session in sessions], written)
    REGISTER.add_run_env(Runner)
    for session in sessions:
        if session.name not in written and _repeats_cells(session, conf):
            continue
        loaders = conf.get_env(session.name).loaders
        own = [loader for loader in loaders if loader.section.name not in _SHARED_SECTIONS]
        # A file's name may be any word, which the project may well have a use for.
        deciding = loaders if session.name in written and not session.cells else own
        if not any("commands" in loader.found_keys() for loader in deciding):
            loaders[:] = _settings(session, own, conf)
            yield session.name


def _load(matrices: Path, conf: Config) -> list[Session]:
    """A bad matrix does not keep the project's own environments from running."""
    try:
        return list(sessions_of(matrices))
    except HarnessError as error:
        files = {matrices.stem, *(file.stem for file in matrices.glob("*.toml"))}
        names = _named(conf) or conf.core["env_list"].envs
        may_be_ours = any(n in files or n.startswith("build-") or "-cxx" in n for n in names)
        if may_be_ours or _factors(conf) or _names_all(conf) or _lists(conf):
            raise HandledError(str(error)) from None
        logging.warning("matrix-harness offers no environments: %s", error)
        return []


def _settings(session: Session, own: Sequence[Loader[Any]], conf: Config) -> list[Loader[Any]]:
    """The first to have a key decides it. What all the project's environments share is left out."""
    arguments = conf.pos_args(None) or ()
    if "-C" in arguments:  # The harness will leave this folder before it reads the matrix.
        session = replace(session, file=session.file.absolute())
    # -P: a folder of the project's own may be called `harness`.
    command = [sys.executable, "-P", *session.arguments, "--session", _repeating(session, conf)]
    command += arguments
    fixed = MemoryLoader(runner=Runner.id(), commands=[Command(command)], skip_install=True)
    defaults = MemoryLoader(
        description=session.description,
        change_dir=Path.cwd(),
        allowlist_externals=["*"],
        # Without CUDA_VISIBLE_DEVICES, tests would land on GPUs that the caller has ruled out.
        pass_env=["*"],
        interrupt_timeout=float(WIND_DOWN_SECONDS),
    )
    return [fixed, *own, defaults]


def _repeating(session: Session, conf: Config) -> str:
    """Through tox, since the environment's own section may set variables."""
    return shlex.join(["tox", "-e", session.name, "-c", str(conf.src_path.absolute())])


def _repeats_cells(session: Session, conf: Config) -> bool:
    """`-f cpu` takes each cpu cell, and would take them all again as `build-cpu`."""
    if session.cells in (None, session.name):
        return False
    factors = _factors(conf)
    return "build" not in factors if factors else _names_all(conf)


def _refuse_near_misses(
    names: Iterable[str], ours: Sequence[str], written: Collection[str]
) -> None:
    """tox accepts any name that is made of known factors, and would pass it with nothing run."""
    only_ours = _words(ours) - _words(written)
    for name in names:
        if name not in ours and name not in written and only_ours & _words([name]):
            some_have_it = any(_words([name]) <= _words([each]) for each in ours)
            hint = f"For every cell that has it, use -f {name}." if some_have_it else ""
            raise HandledError(
                f"the matrix has no environment {name}. {hint or suggest(name, ours)}"
            )


def _words(names: Iterable[str]) -> set[str]:
    return {word for name in names for word in name.split("-")}


def _names_all(conf: Config) -> bool:
    return bool(getattr(getattr(conf.options, "env", None), "is_all", False))


def _named(conf: Config) -> list[str]:
    return list(getattr(conf.options, "env", None) or ())


def _factors(conf: Config) -> set[str]:
    return _words(name for group in getattr(conf.options, "factors", ()) for name in group)


def _lists(conf: Config) -> bool:
    return conf.options.command in ("list", "l") or getattr(conf.options, "list_envs_all", False)
