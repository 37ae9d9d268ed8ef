"""Runs a command on the user's own terminal, as a shell runs one in the foreground."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.model.errors import UsageError


class ForegroundProcess:
    """A child that inherits the standard streams, and decides for itself what Ctrl-C means."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def run(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> int:
        """Run the command to its end, and return its status as a shell would report it."""
        # A test may have a PATH of its own, which lacks the user's programs.
        path = os.pathsep.join(filter(None, [env.get("PATH"), os.getenv("PATH")]))
        found = Path(command[0]).name == command[0] and shutil.which(command[0], path=path)
        try:
            self._child = subprocess.Popen([found or command[0], *command[1:]], cwd=cwd, env=env)
        except OSError as error:
            raise UsageError(
                f"cannot start {command[0]} in {cwd}: {error.strerror}. "
                "Install it, or give its full path."
            ) from None
        code = self._child.wait()
        self._child = None
        return 128 - code if code < 0 else code

    def takes(self, number: int) -> bool:
        """Leave a signal to the child, and say whether there is one that is running."""
        child = self._child
        # The terminal has sent Ctrl-C to the child already.
        if child and number != signal.SIGINT:
            child.terminate()
        return child is not None
