"""The record of a kernel's resources, and the rule by which two builds have the same kernel."""

import re

from msgspec import Struct

_ORDINAL = re.compile(r"#\d+(?=\})|(?<='lambda)\d+(?=')|(?<=\$_)\d+")


class KernelResources(Struct, frozen=True, gc=False):
    """What ptxas gave one kernel on one architecture. A number that is not known is None."""

    name: str
    architecture: str
    registers: int | None
    spill_bytes: int | None


def without_ordinals(name: str) -> str:
    """Return a kernel's name without the numbers of its lambdas, which depend on their order."""
    return _ORDINAL.sub("", name)
