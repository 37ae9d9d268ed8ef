"""What a smaller source has to do, if it is to show the same failure."""

import os
import re
import sys
from pathlib import Path

import msgspec

from harness.triage.lab.jobs import Job

_SCRIPT = Path(__file__).with_name("interesting.py")
_QUOTED = re.compile(r"""(['"‘].{30,}?['"’](?!\w)|0x[\da-f]+|\S*tmpxft\S*)""")  # noqa: RUF001
_FRAME = re.compile(r"^(?:0x[\da-f]+| ?#\d+ 0x[\da-f]+) ([A-Za-z_][\w:]+)", re.MULTILINE)
_HANDLER = re.compile(r"(?i)signal|stacktrace|internal_error|abort|raise|assert|crash|^_|^gsig")
_PASS = re.compile(r"during \w+ pass: \w+|Running pass ['\"][^'\"\n]{1,60}['\"]")


class Criterion(msgspec.Struct, frozen=True, kw_only=True):
    """As interesting.py reads it."""

    fails: list[str]
    status: int | None
    says: list[str]
    """Regular expressions. No error may come before the first."""
    passes: list[str] | None
    """Another compiler's command, or one for another standard, that keeps the source sound."""
    env: dict[str, str]

    def write(self, folder: Path, *, portable: bool = False) -> Path:
        """Returns the program."""
        program = folder / _SCRIPT.name
        text = _SCRIPT.read_bytes()
        # It is run thousands of times, and the python3 on PATH may be a shim that is slow to start.
        if re.fullmatch(r"/\S{1,120}", sys.executable) and not portable:
            text = b"#!%s -IS\n%s" % (os.fsencode(sys.executable), text.partition(b"\n")[2])
        program.write_bytes(text)
        program.chmod(0o755)
        program.with_suffix(".json").write_bytes(msgspec.json.format(msgspec.json.encode(self)))
        return program


def marks_of(job: Job) -> list[str]:
    """Many crashes say only "Segmentation fault". The pass and the function tell them apart."""
    if not job.crash:
        return [_pattern(each.message) for each in job.diagnostics()[:1]]
    if job.crash not in job.text:
        return []
    frames = [name for name in _FRAME.findall(job.text) if not _HANDLER.search(name)]
    return [_pattern(job.crash), *map(re.escape, [*frames[:1], *_PASS.findall(job.text)[-1:]])]


def _pattern(message: str) -> str:
    """A long name in it would keep all that the name is made of."""
    parts = _QUOTED.split(message)
    return "".join(".*" if place % 2 else re.escape(part) for place, part in enumerate(parts))
