"""Finds the files to which this command's output is redirected."""

import sys

if sys.platform == "win32":
    from harness.system.windows.own_stdout import files_being_written
else:
    from harness.system.posix.own_stdout import files_being_written

__all__ = ["files_being_written"]
