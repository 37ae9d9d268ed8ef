"""A kind of tox environment that has no virtualenv.

The harness is installed where tox is. An empty virtualenv for each cell would take time to make,
and CMake would take its Python for the project's.
"""

import sys
from functools import cached_property
from typing import Any

from tox.execute.api import Execute
from tox.execute.local_sub_process import LocalSubProcessExecutor
from tox.tox_env.installer import Installer
from tox.tox_env.package import Package
from tox.tox_env.runner import RunToxEnv


class _NoOpToxInstaller(Installer[Any]):
    """The installer of an environment that has no virtualenv to install into."""

    def _register_config(self) -> None:
        """Register nothing, since this installer has no settings."""

    def installed(self) -> list[str]:
        return []

    def install(self, arguments: Any, section: str, of_type: str) -> None:
        """Do nothing, since there is nowhere to install to."""


class ToxEnvWithoutVenv(RunToxEnv):
    """A tox environment that runs its commands directly, without a virtualenv."""

    _package_tox_env_type = _external_pkg_tox_env_type = "none"
    runs_on_platform = sys.platform

    @staticmethod
    def id() -> str:
        return "matrix-harness"

    @cached_property
    def executor(self) -> Execute:
        return LocalSubProcessExecutor(self.options.is_colored)

    @cached_property
    def installer(self) -> Installer[Any]:
        return _NoOpToxInstaller(self)

    def _build_packages(self) -> list[Package]:
        return []
