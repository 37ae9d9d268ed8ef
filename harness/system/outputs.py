"""Finds the files to which this command's output is redirected."""

import sys

if sys.platform == "win32":
    from harness.system.windows.outputs import files_being_written
else:
    from harness.system.posix.outputs import files_being_written

__all__ = ["files_being_written"]
