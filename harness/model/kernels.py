"""The record of a kernel's resources, and the rule by which two builds have the same kernel."""

import re

from msgspec import Struct

_ORDINAL = re.compile(r"#\d+(?=\})|(?<='lambda)\d+(?=')|(?<=\$_)\d+")
# The toolkit's own templates lie in inline namespaces that spell its version and the architectures.
_VERSION = re.compile(r"(?<=::)(?:\w+_\d+_SM_[\d_af]+(?:NS)?|__\d+)::")
_PRIVATE_SCOPE = re.compile(r"\(anonymous namespace\)::|<unnamed>::|(?<=::)detail::")
_ARGUMENTS = re.compile(r"<[^<>]*>")
_PLAIN_FUNCTION = re.compile(r"(?:void )?([\w:]+)(?=\(|$)|void ([\w:]+)<")
_MANGLED_START, _LENGTH = re.compile(r"_ZN?"), re.compile(r"L?(\d+)")


class KernelResources(Struct, frozen=True, gc=False):
    """What ptxas gave one kernel on one architecture. A number that is not known is None."""

    name: str
    architecture: str
    registers: int | None
    spill_bytes: int | None


def kernel_identity(name: str) -> str:
    """Return a kernel's name without the ordinals of lambdas, and without library versions."""
    return _VERSION.sub("", _ORDINAL.sub("", name))


def has_ordinal(name: str) -> bool:
    """Say whether a kernel's name holds a lambda's number, which depends on the lambdas before."""
    return bool(_ORDINAL.search(name))


def function_name(name: str) -> str:
    """Return the function or template of a kernel, without its arguments and its parameters."""
    if start := _MANGLED_START.match(name):
        parts, at = [], start.end()
        while length := _LENGTH.match(name, at):
            at = length.end() + int(length[1])
            parts.append(name[length.end() : at])
        name = "::".join(parts) or name
    name, nested = _PRIVATE_SCOPE.sub("", _VERSION.sub("", name)), 1
    if plain := _PLAIN_FUNCTION.match(name):
        return plain[1] or plain[2]
    # The return type is a template too, such as enable_if.
    while nested:
        name, nested = _ARGUMENTS.subn("", name)
    return name.partition("(")[0].rpartition(" ")[2] or name
