"""Keeps a run going when a standard stream is closed, loses its reader or fills a disk."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from harness.model.errors import HostError

_NO_READER = (errno.EPIPE, errno.EBADF, errno.ECONNRESET)
_NO_TERMINAL = errno.EINVAL if sys.platform == "win32" else errno.EIO


class _StopOnErrorOutput(io.FileIO):
    """An output stream that drops everything from its first failed write onwards."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            if not self.error:
                return super().write(data)
        except OSError as error:
            self.error = error
        return len(data)


def open_missing() -> None:
    """Open the null device for each closed standard stream, before a file takes its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            mode = "w" if number else "r"
            setattr(sys, name, os.fdopen(number, mode, errors="backslashreplace", closefd=False))


@contextmanager
def guarded() -> Iterator[None]:
    """Keep writes to the standard streams from failing, for the rest of this process.

    Raise HostError at the end if output was lost although standard output still had a reader.
    """
    open_missing()
    sys.stdout, output = _guard(sys.stdout)
    sys.stderr, _ = _guard(sys.stderr)
    try:
        yield
    except SystemExit as end:
        # Keep the exit code of a signal or of another error, which matters more.
        if end.code in (None, 0, 1, 3):
            _raise_if_lost(output)
        raise
    _raise_if_lost(output)


def _guard(stream: TextIO) -> tuple[TextIO, _StopOnErrorOutput]:
    assert isinstance(stream, io.TextIOWrapper)
    output = _StopOnErrorOutput(stream.fileno(), "w", closefd=False)
    if sys.platform == "win32" and stream.isatty():
        return stream, output  # A console is not written to as a file.
    buffer = io.BufferedWriter(output)
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True), output


def _raise_if_lost(output: _StopOnErrorOutput) -> None:
    sys.stdout.flush()
    if (error := output.error) and error.errno not in (*_NO_READER, _NO_TERMINAL):
        raise HostError(
            f"standard output could not be written: {error.strerror}. "
            "Free some disk space, or redirect the output to another file."
        )
