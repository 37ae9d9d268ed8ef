"""The record of a matrix's `[[runner]]` rule."""

from dataclasses import dataclass

from harness.model.selector import Selector


@dataclass(frozen=True, kw_only=True)
class CiRunnerRule:
    """A [[runner]] rule, which says where a CI service runs the cells that `when` selects.

    None leaves a setting as it is.
    """

    when: Selector
    labels: tuple[str, ...] | None
    image: str | None
    system: str | None
    build_only: bool | None
