"""The records of a matrix's `[[runner]]` rule."""

from dataclasses import dataclass, field
from typing import NamedTuple

from harness.model.selector import Selector


class CheckoutOptions(NamedTuple):
    """What a CI job fetches besides the files of its commit. None leaves a setting as it is."""

    history: bool | None = None
    tags: bool | None = None
    lfs: bool | None = None
    submodules: bool | None = None

    def over(self, earlier: "CheckoutOptions") -> "CheckoutOptions":
        """Return these options, with the earlier ones in place of those that are not set."""
        pairs = zip(self, earlier, strict=True)
        return CheckoutOptions(*(other if own is None else own for own, other in pairs))


@dataclass(frozen=True, kw_only=True)
class CiMachineSettings:
    """What a rule says about one machine of a CI service. None leaves a setting as it is."""

    labels: tuple[str, ...] | None = None
    image: str | None = None
    setup: tuple[str, ...] | None = None
    container_options: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class CiRunnerRule:
    """A [[runner]] rule, which says where a CI service runs the cells that `when` selects.

    None leaves a setting as it is.
    """

    when: Selector
    machine: CiMachineSettings
    system: str | None
    build_only: bool | None
    checkout: CheckoutOptions = field(default_factory=CheckoutOptions)
    test_on: CiMachineSettings | None = None
    """This other machine gets the built cells in an archive, and runs their tests."""
