"""The record of a kernel's resources, and the rule by which two builds have the same kernel."""

import re

from msgspec import Struct

_ORDINAL = re.compile(r"#\d+(?=\})|(?<='lambda)\d+(?=')|(?<=\$_)\d+")
# The toolkit's own templates lie in inline namespaces that spell its version and the architectures.
_VERSION = re.compile(r"(?<=::)(?:\w+_\d+_SM_[\d_af]+(?:NS)?|__\d+)::")


class KernelResources(Struct, frozen=True, gc=False):
    """What ptxas gave one kernel on one architecture. A number that is not known is None."""

    name: str
    architecture: str
    registers: int | None
    spill_bytes: int | None


def kernel_identity(name: str) -> str:
    """Return a kernel's name without the ordinals of lambdas, and without library versions."""
    return _VERSION.sub("", _ORDINAL.sub("", name))
