"""Defines the error for device code that cannot be read."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager


class UnreadableCode(Exception):
    """Device code is damaged, or a program that reads it is missing or has failed."""


@contextmanager
def parsing() -> Iterator[None]:
    """Raise UnreadableCode if the block meets an offset or an index that leads nowhere."""
    try:
        yield
    except (struct.error, LookupError, OverflowError):
        raise UnreadableCode("it is damaged") from None
