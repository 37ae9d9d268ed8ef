"""Runs C-Vise on one file."""

import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.model.errors import Stopped
from harness.system import process, room
from harness.triage.reduce.sample import Sample

_PROGRESS_SECONDS = 15
_CHECK_SECONDS = 120
_CUTS = [
    ("clangbinarysearch", "replace-function-def-with-decl"),
    ("clangbinarysearch", "remove-unused-function"),
    *(("lines", depth) for depth in "01248"),
    ("balanced", "curly"),
    ("clang", "callexpr-to-value"),
    ("includes", None),
]
_ROUGH = {
    "first": [{"pass": name} for name in ("includes", "unifdef", "comments", "ifs", "blank")],
    "main": [{"pass": name, "arg": argument} for name, argument in _CUTS],
    "last": [],
}
# They make the most tries of all, and what they save is a few words.
_POLISH = ["rm-tok-pattern-4", *(f"rm-toks-{count}" for count in range(5, 17))]


def is_installed() -> bool:
    return bool(shutil.which("cvise"))


@dataclass(frozen=True, kw_only=True)
class Result:
    text: str
    is_finished: bool
    complaint: str | None


def shrink(
    sample: Sample,
    folder: Path,
    *,
    roughly: bool,
    jobs: int,
    deadline: float,
    stop: Event,
    tell_lines: Callable[[int], None],
) -> Result:
    """Roughly, it cuts whole lines and blocks. Its other passes make thousands of tries, each of
    which would read the system's headers again."""
    file, test = sample.write(folder)
    # With --shaddap, a source that crashes its own clang too would be tried 50,000 times a pass.
    command = ["cvise", "--n", str(jobs), "--tidy", "--skip-key-off"]
    command += ["--remove-pass", ",".join(f"ClexPass::{name}" for name in _POLISH)]
    if roughly:
        (passes := folder / "passes.json").write_text(json.dumps(_ROUGH))
        command += ["--pass-group-file", passes.name]
    last_said = 0.0

    def progress(_: str) -> None:
        nonlocal last_said
        if time.time() - last_said > _PROGRESS_SECONDS:
            last_said = time.time()
            with suppress(OSError):
                tell_lines(file.read_bytes().count(b"\n"))

    outcome = None
    with suppress(Stopped):
        outcome = process.run(
            [*command, test, file.name],
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)},
            timeout=max(0.1, deadline - time.time()),
            stop=stop,
            on_line=progress,
        )
    gave_up = outcome and not (outcome.ok or outcome.timed_out)
    if outcome and gave_up:
        room.check([folder], outcome.output)
    # It may have been ended as it wrote the file.
    is_sound = process.run([test], cwd=folder, timeout=_CHECK_SECONDS).ok
    return Result(
        text=file.read_bytes().decode("latin-1") if is_sound else sample.text,
        is_finished=bool(outcome and not outcome.timed_out),
        complaint=" ".join(outcome.output.split()[-30:]) if outcome and gave_up else None,
    )
