"""Ends the processes that tests leave behind, even those that became daemons."""

import sys

if sys.platform == "win32":
    from harness.system.windows.strays import Mark
else:
    from harness.system.posix.strays import Mark

__all__ = ["Mark"]
