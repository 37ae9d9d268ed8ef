"""Matches the GPU architectures that a project supports against those that are requested."""

from collections.abc import Iterable

from harness.backends import BACKENDS, read_architectures
from harness.model.errors import UsageError


def match_architectures(
    supported: str | Iterable[str | int], requested: str | Iterable[str | int]
) -> list[str]:
    """Return which of a project's `supported` architectures to build for the `requested` ones.

    A CUDA request gets the `a` or `f` variant of exactly its version, if that is supported.
    Otherwise it gets the highest version that is not above it, is not an `a` variant, and has the
    same major version or has PTX. If there is none, it gets nothing. AMD's architectures match by
    name.

    The result is sorted, has no repeats, and is spelt as torch spells it. Raise HarnessError for a
    word that is not an architecture.
    """
    texts = [e if isinstance(e, str) else " ".join(map(str, e)) for e in (supported, requested)]
    try:
        have, wanted = map(read_architectures, texts)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return [n for k, each in BACKENDS.items() for n in each.match_architectures(have[k], wanted[k])]
