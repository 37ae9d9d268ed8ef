"""One process of a framework's program, with no runner around it."""

import os
import tempfile
from pathlib import Path
from threading import Event

from harness.system.orphans import ProcessTag
from harness.testing.process.launch import TestLaunch


def launch(directory, *command, limit=60, **env):
    """It is good for one start."""
    return TestLaunch(
        prefix=(),
        command=list(map(str, command)),
        cwd=directory,
        env={**os.environ, **{name: str(value) for name, value in env.items()}},
        scratch=Path(tempfile.mkdtemp(dir=directory)),
        limit=lambda case: limit,
        mark=ProcessTag(),
        stop=Event(),
    )


def verdicts(trace):
    return {case: attempt.verdict for case, attempt in trace.ended.items()}
