"""The pytest hooks that are active once a matrix file is named on the command line."""

import shutil
import tempfile
from collections.abc import Collection, Generator
from pathlib import Path
from typing import Any

import pytest

from harness.integrations.pytest import nodes
from harness.integrations.pytest.runs import XdistSharedRuns
from harness.system.files import digest

_SHARED = "harness_dir"


class PytestMatrixPlugin:
    """The pytest plugin that collects the matrix files named on the command line."""

    def __init__(self, config: pytest.Config, matrices: Collection[Path]) -> None:
        self._matrices = matrices
        inherited = getattr(config, "workerinput", {}).get(_SHARED)
        self._directory = Path(inherited or tempfile.mkdtemp(prefix="harness-"))
        if not inherited:
            config.add_cleanup(lambda: shutil.rmtree(self._directory, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Tell an xdist worker which directory holds the shared runs."""
        node.workerinput[_SHARED] = str(self._directory)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if file_path.resolve() not in self._matrices:
            return None
        file = nodes.PytestMatrixCollector.from_parent(parent, path=file_path)
        file.runs = XdistSharedRuns(file, self._directory / digest(file_path))
        return file

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Keep every failed build selected, because its cell has no case that -k could match."""
        broken = [item for item in items if isinstance(item, nodes.PytestBuildItem) and item.is_red]
        yield
        kept = set(items)
        items[:0] = [item for item in broken if item not in kept]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Report the case's own duration, rather than the time taken to look up its result."""
        report = yield
        if isinstance(item, nodes.PytestCaseItem) and report.when == "call":
            report.duration = item.seconds
        return report
