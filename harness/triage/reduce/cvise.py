"""Runs C-Vise on one file."""

import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass

from harness.model.errors import RunStopped
from harness.model.results import counted
from harness.system import disk_space, process
from harness.triage.reduce.sample import FailingSource, ReductionSample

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
# These passes are skipped: they make the most attempts, and save only a few tokens.
_POLISH = ["rm-tok-pattern-4", *(f"rm-toks-{count}" for count in range(5, 17))]


def is_installed() -> bool:
    return bool(shutil.which("cvise"))


@dataclass(frozen=True, kw_only=True)
class CviseResult:
    """The source that C-Vise left, whether it finished, and its error if it gave up."""

    text: str
    is_finished: bool
    error: str | None


def shrink(source: FailingSource, sample: ReductionSample, *, roughly: bool) -> CviseResult:
    """Reduce a sample with C-Vise until it finishes or the deadline passes.

    If `roughly` is true, only whole lines and blocks are cut. The other passes make thousands of
    attempts, and each attempt would read the system's headers again.
    """
    runner, directory = source.triage.runner, source.scratch
    file, test = directory / sample.command.source, sample.write(directory)
    # With --shaddap, a source that also crashes C-Vise's clang would be tried 50,000 times a pass.
    command = ["cvise", "--n", str(runner.context.jobserver.jobs), "--tidy", "--skip-key-off"]
    command += ["--remove-pass", ",".join(f"ClexPass::{name}" for name in _POLISH)]
    if roughly:
        (passes := directory / "passes.json").write_text(json.dumps(_ROUGH))
        command += ["--pass-group-file", passes.name]
    last_shown = 0.0

    def progress(_: str) -> None:
        nonlocal last_shown
        if time.time() - last_shown > _PROGRESS_SECONDS:
            last_shown = time.time()
            with suppress(OSError):
                lines = counted(file.read_bytes().count(b"\n"), "line")
                runner.cache.say(f"reducing {source.failure.file}: {lines}")

    outcome = None
    with suppress(RunStopped):
        outcome = process.run_process(
            [*command, test, file.name],
            cwd=directory,
            env={**os.environ, "TMPDIR": str(directory)},
            timeout=max(0.1, source.deadline - time.time()),
            stop=runner.context.stop,
            on_line=progress,
        )
    error = None
    if outcome and not (outcome.ok or outcome.timed_out):
        disk_space.check([directory], outcome.output)
        error = " ".join(outcome.output.split()[-30:])
    # Check the file, because C-Vise may have been stopped while writing it.
    is_valid = process.run_process([test], cwd=directory, timeout=_CHECK_SECONDS).ok
    text = file.read_bytes().decode("latin-1") if is_valid else sample.text
    return CviseResult(text=text, is_finished=bool(outcome and not outcome.timed_out), error=error)
