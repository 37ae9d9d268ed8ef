"""The test that a smaller source must pass to count as showing the same failure."""

import os
import re
import sys
from pathlib import Path

import msgspec

from harness.triage.experiments.failed_steps import BuildStepResult

_SCRIPT = Path(__file__).with_name("interesting.py")
_QUOTED = re.compile(r"""(['"‘].{30,}?['"’](?!\w)|0x[\da-f]+|\S*tmpxft\S*)""")  # noqa: RUF001
_FRAME = re.compile(r"^(?:0x[\da-f]+| ?#\d+ 0x[\da-f]+) ([A-Za-z_][\w:]+)", re.MULTILINE)
_HANDLER = re.compile(r"(?i)signal|stacktrace|internal_error|abort|raise|assert|crash|^_|^gsig")
_PASS = re.compile(r"during \w+ pass: \w+|Running pass ['\"][^'\"\n]{1,60}['\"]")


class InterestingnessTest(msgspec.Struct, frozen=True, kw_only=True):
    """The conditions of C-Vise's interestingness test, in the form that interesting.py reads."""

    fails: list[str]
    status: int | None
    says: list[str]
    """The output must match these regular expressions, with no error before the first match."""
    passes: list[str] | None
    """This command, of another compiler or standard, must succeed, which keeps the source valid."""
    env: dict[str, str]

    def write(self, directory: Path, *, portable: bool = False) -> Path:
        """Write the test script and its conditions to a directory, and return the script's path."""
        program = directory / _SCRIPT.name
        text = _SCRIPT.read_bytes()
        # The script runs thousands of times, and the python3 on PATH may be a slow shim.
        if re.fullmatch(r"/\S{1,120}", sys.executable) and not portable:
            text = b"#!%s -IS\n%s" % (os.fsencode(sys.executable), text.partition(b"\n")[2])
        program.write_bytes(text)
        program.chmod(0o755)
        program.with_suffix(".json").write_bytes(msgspec.json.format(msgspec.json.encode(self)))
        return program


def failure_patterns(job: BuildStepResult) -> list[str]:
    """Return the patterns that identify a failure in the compiler's output.

    Many crashes say only "Segmentation fault", so the pass and the function are included.
    """
    if not job.crash:
        return [_pattern(each.message) for each in job.diagnostics()[:1]]
    if job.crash not in job.text:
        return []
    frames = [name for name in _FRAME.findall(job.text) if not _HANDLER.search(name)]
    return [_pattern(job.crash), *map(re.escape, [*frames[:1], *_PASS.findall(job.text)[-1:]])]


def _pattern(message: str) -> str:
    """Turn a message into a pattern.

    Long names and addresses become wildcards, or the reduced source would have to keep everything
    that they are made of.
    """
    parts = _QUOTED.split(message)
    return "".join(".*" if place % 2 else re.escape(part) for place, part in enumerate(parts))
