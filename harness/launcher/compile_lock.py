"""Makes the cells of a run take turns with one key, so that only the first of them compiles.

The locks are files beside the run's jobserver. A launcher that waits lends its core to that pool.
"""

import os
import sys
import time

JOBSERVER_PIPE = "harness-jobs"
OWED_TOKEN = ".owed"
"""A file with this suffix asks for a token back. Whoever removes the file has paid the token."""
_POLL_SECONDS = 0.02
_POLLS_BEFORE_LENDING = 5


class CompileLock:
    """The right to compile the object of one key. Windows and retried builds have no such lock."""

    def __init__(self) -> None:
        pipe = os.environ.get("MAKEFLAGS", "").rpartition("=fifo:")[2].partition(" ")[0]
        self._pipe = pipe if os.path.basename(pipe) == JOBSERVER_PIPE else ""
        self._lock: int | None = None
        self._tokens: int | None = None
        self.has_waited = False

    def acquire(self, key: str) -> None:
        """Give up any earlier key, and wait until no other launcher has this one."""
        self.release()
        self.has_waited = False
        if sys.platform == "win32" or not self._pipe:
            return None
        import fcntl

        try:
            self._lock = os.open(f"{self._pipe}.{key}", os.O_RDWR | os.O_CREAT)
            # Another launcher may only be looking the key up, which takes no time.
            for _ in range(_POLLS_BEFORE_LENDING):
                try:
                    return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(_POLL_SECONDS)
            self.has_waited = True
            if self._tokens is None:
                self._tokens = os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)
                os.write(self._tokens, b"+")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        except OSError:
            self.release()  # Without a lock, the object may be compiled twice.

    def release(self) -> None:
        """Let the next launcher have the key."""
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def take_core_back(self) -> None:
        """Wait for a free core, if this launcher has lent its own."""
        if self._tokens is None:
            return
        tokens, self._tokens = self._tokens, None
        os.close(os.open(claim := f"{self._pipe}.{os.getpid()}{OWED_TOKEN}", os.O_CREAT))
        # A ninja that has more to compile takes a token the moment it is free, and so comes first.
        while os.path.exists(claim):
            time.sleep(_POLL_SECONDS)
            try:
                token = os.read(tokens, 1)
            except BlockingIOError:
                continue
            try:
                os.unlink(claim)
            except FileNotFoundError:
                os.write(tokens, token)
            break
        os.close(tokens)
