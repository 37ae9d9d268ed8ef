"""Has the code of a program read into other physical pages each time that it starts.

The processor's caches go by physical address. So a file can be some percent slower than a copy of
it for as long as the page cache keeps it in place, and no number of rounds would average that out.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# Reading a larger file again would cost more than the benchmarks do.
_LARGEST_BYTES = 2**27


def drop_cached_pages(files: Iterable[Path]) -> None:
    """Ask the system to forget its copy of each file, if it has a way to."""
    if sys.platform == "linux":
        for file in files:
            with suppress(OSError), file.open("rb") as opened:
                if file.stat().st_size <= _LARGEST_BYTES:
                    os.fdatasync(opened.fileno())  # Pages that are still to be written would stay.
                    os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
