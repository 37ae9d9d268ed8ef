"""A single source file that shows a failure, and the test that a smaller one must pass."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.failed_steps import BuildStepResult
from harness.triage.experiments.inline_headers import INCLUDE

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


@dataclass(frozen=True, kw_only=True)
class ReductionSample:
    """A standalone source that shows a failure, with its command and its interestingness test."""

    text: str
    """The text is decoded as Latin-1, which preserves every byte."""
    command: CompileCommand
    criterion: InterestingnessTest

    @property
    def has_includes(self) -> bool:
        return bool(INCLUDE.search(self.text))

    def write(self, directory: Path) -> Path:
        """Write the source and its test script to a directory, and return the script's path."""
        (directory / self.command.source).write_bytes(self.text.encode("latin-1"))
        return self.criterion.write(directory)

    @property
    def lines(self) -> int:
        return self.text.rstrip().count("\n") + 1


def failure_patterns(step: BuildStepResult) -> list[str]:
    """Return the patterns that identify a failure in the compiler's output.

    Many crashes say only "Segmentation fault", so the pass and the function are included.
    """
    if not step.crash:
        return [_pattern(each.message) for each in step.diagnostics()[:1]]
    if step.crash not in step.text:
        return []
    frames = [name for name in _FRAME.findall(step.text) if not _HANDLER.search(name)]
    return [_pattern(step.crash), *map(re.escape, [*frames[:1], *_PASS.findall(step.text)[-1:]])]


def _pattern(message: str) -> str:
    """Turn a message into a pattern.

    Long names and addresses become wildcards, or the reduced source would have to keep everything
    that they are made of.
    """
    parts = _QUOTED.split(message)
    return "".join(".*" if place % 2 else re.escape(part) for place, part in enumerate(parts))
