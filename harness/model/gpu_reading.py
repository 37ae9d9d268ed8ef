"""The record of how much of a GPU was in use at one moment."""

from typing import NamedTuple


class GpuReading(NamedTuple):
    """What a driver says of one GPU as a whole, whichever processes use it."""

    uuid: str
    used: int
    """So many MiB of its memory are in use, and `free` are not."""
    free: int
    busy: float
    """A kernel was running for this fraction of the last moments."""
