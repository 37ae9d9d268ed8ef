"""Turns a matrix's pytest suites into binaries that run against one cell's build."""

import posixpath
import re
from collections import defaultdict
from pathlib import Path

from harness.cmake import CellConfigurator, CMakeCodeModel, ProjectSources
from harness.model.matrix import PytestSuite
from harness.testing.binary import Binary
from harness.testing.context import BuildUnderTest
from harness.testing.frameworks.pytest import PytestFramework

_BINDINGS = re.compile(
    r"(pybind11|nanobind)_add_module|python3?_add_library|pybind11::|Python3?::Module", re.I
)
_PYTHON = re.compile(r"pytest|unittest|\.py\b")
_TEST_FILE = re.compile(r"((?:.*?/)??tests?/)?(?:.*/)?(?:test_[^/]*|[^/]*_test)\.py")


def infer_pytest_suite(
    sources: ProjectSources, cell: CellConfigurator, project: CMakeCodeModel
) -> PytestSuite | None:
    """Return the Python tests of a project that builds a module, unless CTest runs them."""
    scan, snapshot = sources.scan, sources.snapshot
    has_module = any(target.type == "MODULE_LIBRARY" for target in project.targets.values())
    registered = (call.text for call in scan.own if call.name == "add_test")
    if not (has_module and _BINDINGS.search(scan.text)) or any(map(_PYTHON.search, registered)):
        return None
    files = (snapshot.top / name for name in snapshot.entries if name.endswith(".py"))
    names = [file.relative_to(scan.source) for file in files if scan.source in file.parents]
    own = (name.as_posix() for name in names if cell.owner.owns_file(cell.tree.source / name))
    found = [match for name in own if (match := _TEST_FILE.fullmatch(name))]
    by_dir: defaultdict[str, list[str]] = defaultdict(list)
    for match in (match for match in found if match[1]):
        by_dir[match[1]].append(match[0].rpartition("/")[0])
    paths = [*map(posixpath.commonpath, by_dir.values())] or [match[0] for match in found]
    paths.sort()
    suite = PytestSuite(when={}, name="pytest", paths=tuple(paths), arguments=(), pythonpath=())
    return suite if paths else None


def pytest_binary(suite: PytestSuite, python: Path, build: BuildUnderTest) -> Binary:
    """Return the binary that runs the suite, with the cell's modules on PYTHONPATH."""
    tree, targets = build.tree, build.project.targets.values()
    modules = (target.artifact for target in targets if target.type == "MODULE_LIBRARY")
    directories = [tree.build / directory for directory in suite.pythonpath]
    directories = directories or [*(module.parent for module in modules if module), tree.build]
    changes = [f"PYTHONPATH=path_list_prepend:{each}" for each in dict.fromkeys(directories)]
    # With in_place, cells share the source. What pytest would write there goes elsewhere.
    cache_option = f"cache_dir={tree.build / '.harness-pytest' / 'cache'}"
    variables = [f"HARNESS_BUILD_DIR={tree.build}", f"HARNESS_CELL={build.cell.id}"]
    variables.append("PYTHONDONTWRITEBYTECODE=1")
    return Binary(
        name=suite.name,
        command=(str(python), "-m", "pytest", "-o", cache_option, *suite.arguments, *suite.paths),
        cwd=tree.source,
        framework=PytestFramework(),
        has_cases=True,
        properties={"ENVIRONMENT": variables, "ENVIRONMENT_MODIFICATION": changes[::-1]},
    )
