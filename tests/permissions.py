"""Commands that permissions bind, even where the tests run as root."""

import os
import subprocess
from contextlib import suppress

import pytest


def bound_by_permissions():
    """What to put before a command. root gives up the right to write everywhere."""
    if os.geteuid():
        return []
    through = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    with suppress(OSError):
        if subprocess.run([*through, "true"]).returncode == 0:
            return through
    pytest.skip("needs a user whom permissions bind")
