"""A shared file lock that tells its holder whether anyone else has held it meanwhile."""

import os
from contextlib import ExitStack
from pathlib import Path

from harness.system.locks import LockHandle


class SignedLock:
    """A test's hold on a lock that it may share with other tests, of any run.

    Each test that starts writes its signature into the lock file. So a test that still finds its
    own signature there has run alone.
    """

    def __init__(self, path: Path, held: ExitStack) -> None:
        self._lock = LockHandle(path, held)
        self._signature = os.urandom(8)
        self._first = False

    def take(self, *, exclusive: bool) -> bool:
        """Try to take the lock, and tell whether that succeeded."""
        self._first = self._lock.take()
        if self._first:
            self._lock.write(self._signature)
        return self._first if exclusive else self._lock.take(shared=True)

    def begin(self) -> None:
        """Sign the lock file as the test starts, unless `take` has already done so."""
        if not self._first:
            self._lock.write(self._signature)

    def is_solitary(self) -> bool:
        return self._first and self._lock.read(8) == self._signature
