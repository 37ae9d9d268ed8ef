"""The matrix sessions, and this project's own checks. Only nox has to be installed."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))

from harness.nox import sessions

nox.needs_version = ">=2025.2.9"
nox.options.reuse_venv = "yes"

sessions("matrices")


def install(session: nox.Session, group: str) -> None:
    tools = nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), group)
    session.install("-e", ".", *tools)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the harness's own tests."""
    session.install("-e", ".")
    session.run("pytest", "-n", "auto", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the order of imports between packages."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "--strict")
    session.run("lint-imports")


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time the test runner beside ctest, gtest shards and pytest-cpp."""
    install(session, "bench")
    session.run("python", "-m", "benchmarks.runners", *session.posargs)
