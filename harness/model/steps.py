"""The records of what a matrix adds to a cell's build and tests: steps and checks."""

from dataclasses import dataclass, field

from harness.model.selector import Selector

PACKAGE, HEADERS = CHECKS = ("package", "headers")
INSTALL_CASE = "install"
"""This case of the package check comes first, and all the others need it."""
STEP_PLACES = ("configure", "build", "test")
"""A step runs after one of these stages."""


def check_binary(check: str) -> str:
    """Return the binary under which a check's results are reported, such as `(package)`."""
    return f"({check})"


def step_stage(after: str) -> str:
    """Return the `stage` that the result of a step has, such as `after-build`."""
    return f"after-{after}"


@dataclass(frozen=True, kw_only=True)
class ProjectStep:
    """A [[step]], which is a command of the project's own for the cells that `when` selects."""

    when: Selector = field(default_factory=dict)
    name: str
    run: tuple[str, ...]
    after: str
    artifacts: tuple[str, ...] = ()
    """These globs start in the build directory."""
    conda: tuple[str, ...] = ()
    timeout: float | None = None
