"""Runs a matrix's cells from nox, pytest and tox."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.integrations.nox_bootstrap import explain_uv, python_command
    from harness.integrations.sessions import WIND_DOWN_SECONDS, matrix_sessions
else:
    __getattr__ = lazy_exports(__file__)
