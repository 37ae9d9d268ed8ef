"""Chooses this platform's store of jobserver tokens: a named pipe, or a semaphore on Windows."""

import sys

if sys.platform == "win32":
    from harness.system.windows.jobserver import JobserverTokens
else:
    from harness.system.posix.jobserver import JobserverTokens

__all__ = ["JobserverTokens"]
