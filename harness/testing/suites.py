"""A matrix's pytest suites, as binaries that run against one cell's build."""

from pathlib import Path

from harness.cmake.fileapi import Configured
from harness.cmake.tree import Tree
from harness.model.matrix import PytestSuite
from harness.testing.binary import Binary
from harness.testing.frameworks.pytest import Pytest


def pytest_binary(suite: PytestSuite, python: Path, tree: Tree, project: Configured) -> Binary:
    modules = (t.artifact for t in project.targets.values() if t.type == "MODULE_LIBRARY")
    folders = [tree.build / folder for folder in suite.pythonpath]
    folders = folders or [*(module.parent for module in modules if module), tree.build]
    own = tree.build / ".harness-pytest"
    return Binary(
        name=suite.name,
        # Cells share the source, so what pytest would write there goes to the build tree.
        command=(
            *(str(python), "-m", "pytest", "-o", f"cache_dir={own / 'cache'}"),
            *(*suite.arguments, *suite.paths),
        ),
        cwd=tree.source,
        framework=Pytest(),
        has_cases=True,
        properties={
            "ENVIRONMENT": [
                f"HARNESS_BUILD_DIR={tree.build}",
                f"HARNESS_CELL={tree.build.name}",
                "PYTHONDONTWRITEBYTECODE=1",
            ],
            "ENVIRONMENT_MODIFICATION": [
                f"PYTHONPATH=path_list_prepend:{folder}"
                for folder in reversed(dict.fromkeys(folders))
            ],
        },
    )
