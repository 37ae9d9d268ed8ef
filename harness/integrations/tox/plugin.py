"""The entry point that offers a matrix's cells as tox environments.

tox loads this module in every project, so it imports almost nothing until it has found a matrix.
Its hooks are optional, because a tox that is too old for them must still work.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pluggy import HookimplMarker

if TYPE_CHECKING:
    from tox.config.sets import ConfigSet
    from tox.session.state import State

_KEY = "harness_matrices"
_DEFAULT_DIR = "matrices"
_OLDEST_TOX = (4, 30)

_hook = HookimplMarker("tox")
# tox asks for the names before it says which project this is, but reads them only afterwards.
_names: list[str] = []


@_hook(optionalhook=True)
def tox_extend_envs() -> Iterator[str]:
    yield from _names


@_hook(optionalhook=True, tryfirst=True)
def tox_add_core_config(core_conf: "ConfigSet", state: "State") -> None:
    from tox.version import version_tuple

    _names.clear()
    description = "a directory of matrix files, or one file, whose cells become environments"
    core_conf.add_config(_KEY, of_type=str, default="", desc=description)
    root: Path = core_conf["tox_root"]
    if not core_conf[_KEY] and not (root / _DEFAULT_DIR / "default.toml").is_file():
        return
    if version_tuple[:2] < _OLDEST_TOX:
        logging.warning("matrix-harness offers no environments here. Upgrade tox to 4.30 or later.")
        return
    from harness.integrations.tox.environments import add_environments

    _names.extend(add_environments(root / (core_conf[_KEY] or _DEFAULT_DIR), state.conf))
