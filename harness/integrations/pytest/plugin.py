"""The entry point that lets `pytest matrices/default.toml` collect a matrix as cells and cases.

Every pytest on the host loads this module, so it does nothing until a matrix is named.
"""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("matrix-harness", "C++ matrices, as for `harness run`").addoption
    add("--harness-cell", metavar="GLOB", action="append", help="Run only the cells that match.")
    add("--harness-jobs", metavar="N", type=int, help="Cores for all cells together.")
    add("--harness-timeout", metavar="SECONDS", type=float, help="The time limit per case.")
    add("--harness-retries", metavar="N", type=int, help="Try a failed case N more times.")
    add("--harness-split", action="store_true", help="Spread each binary's cases over batches.")
    add("--harness-report", metavar="DIR", type=Path, help="Where to write the run directory.")
    add("--harness-work", metavar="DIR", type=Path, help="Where build trees go.")
    add("--harness-offline", action="store_true", help="Download nothing.")


def pytest_configure(config: pytest.Config) -> None:
    named = (config.invocation_params.dir / word.partition("::")[0] for word in config.args)
    if matrices := {path.resolve() for path in named if _is_matrix(path)}:
        from harness.integrations.pytest.session import PytestMatrixPlugin

        config.pluginmanager.register(PytestMatrixPlugin(config, matrices))


def _is_matrix(path: Path) -> bool:
    return path.suffix == ".toml" and path.name != "pyproject.toml" and path.is_file()
