"""Opens a shell, or runs a command such as a debugger, in a cell that a run has built."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.shell.session import ShellOptions, open_shell
else:
    __getattr__ = lazy_exports(__file__)
