"""Standard streams that may be closed, lose their reader or fill a disk without harm to a run."""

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


class _Output(io.RawIOBase):
    """An output that drops everything from its first failed write on."""

    def __init__(self, raw: io.RawIOBase) -> None:
        self._raw = raw
        self.error: OSError | None = None

    def write(self, data: Any) -> int | None:
        try:
            if not self.error:
                return self._raw.write(data)
        except OSError as error:
            self.error = error
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._raw.fileno()

    def isatty(self) -> bool:
        return self._raw.isatty()


def open_missing() -> None:
    """Put the null device in the place of closed streams, before a file takes their numbers."""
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

    Raise HostError at the end if standard output had a reader, and yet some of it was lost.
    """
    open_missing()
    sys.stdout, output = _guard(sys.stdout)
    sys.stderr, _ = _guard(sys.stderr)
    try:
        yield
    except SystemExit as end:
        # A signal's exit code, or an error's, says more.
        if end.code in (None, 0, 1, 3):
            _check(output)
        raise
    _check(output)


def _guard(stream: TextIO) -> tuple[TextIO, _Output]:
    assert isinstance(stream, io.TextIOWrapper)
    output = _Output(io.FileIO(stream.fileno(), "w", closefd=False))
    if sys.platform == "win32" and stream.isatty():
        return stream, output  # A console is not written to as a file.
    text = io.TextIOWrapper(
        io.BufferedWriter(output), stream.encoding, stream.errors, line_buffering=True
    )
    return text, output


def _check(output: _Output) -> None:
    sys.stdout.flush()
    if (error := output.error) and error.errno not in (*_NO_READER, _NO_TERMINAL):
        raise HostError(
            f"standard output could not be written: {error.strerror}. "
            "Make room there, or send it to another file."
        )
