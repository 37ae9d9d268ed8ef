"""Turns a failing source into standalone files that fail in the same way, each with its test."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import msgspec

from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.failed_steps import BuildStepResult
from harness.triage.experiments.inline_headers import (
    INCLUDE,
    inline_project_headers,
    standalone_command,
)
from harness.triage.failure import TriageContext, TriagedFailure

_MOST_REFERENCES = 3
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


@dataclass(frozen=True)
class FailingSource:
    """A source that is being reduced. It makes samples, and checks that each shows the failure."""

    triage: TriageContext
    failure: TriagedFailure
    step: BuildStepResult
    command: CompileCommand
    build: ExperimentBuildTree
    scratch: Path
    deadline: float
    """The reduction must end by this time."""

    def whole(self) -> ReductionSample | None:
        """Return the unreduced source, with the project's headers inlined or else preprocessed."""
        own = self.sample(inline_project_headers(self.command, self.build), preprocessed=False)
        return own or self._preprocessed(self.command, self.build.directory)

    def expanded(self, sample: ReductionSample) -> ReductionSample | None:
        """Return the sample preprocessed, or None if it then no longer shows the failure."""
        sample.write(self.scratch)
        return self._preprocessed(sample.command, self.scratch)

    def sample(self, text: str, *, preprocessed: bool) -> ReductionSample | None:
        """Return a sample with the quickest command that shows the failure, if any does."""
        name = f"reduced{Path(self.command.source).suffix}"
        usual = standalone_command(self.command, self.build, name, preprocessed=preprocessed)
        samples = (self._try(text, each, preprocessed) for each in (usual.shortened(), usual))
        return next(filter(None, samples), None)

    def _preprocessed(self, command: CompileCommand, directory: Path) -> ReductionSample | None:
        output = self.scratch / "preprocessed"
        bare = [driver.host_prefix, "-P"] if (driver := command.device_driver) else ["-P"]
        words = replace(command.plus(bare), mode="-E").words(str(output))
        if not self.build.run_tool(words, directory).ok:
            return None
        return self.sample(output.read_bytes().decode("latin-1"), preprocessed=True)

    def _try(
        self, text: str, command: CompileCommand, preprocessed: bool
    ) -> ReductionSample | None:
        (self.scratch / command.source).write_bytes(text.encode("latin-1"))
        done = self.build.run_tool(words := command.words(os.devnull), self.scratch)
        step = BuildStepResult(output="", source=command.source, code=done.code, text=done.output)
        if done.ok or bool(step.crash) != bool(self.step.crash):
            return None
        candidates = [*self._reference_commands(command.source, preprocessed)]
        passes = next((w for w in candidates if self.build.run_tool(w, self.scratch).ok), None)
        # If only the error had to stay, the source would shrink to invalid nonsense.
        if preprocessed and candidates and not (passes or step.crash):
            return None
        env = {n: value for n, value in self.build.env.items() if os.getenv(n) != value}
        says = _failure_patterns(self.step)
        test = InterestingnessTest(fails=words, status=done.code, says=says, passes=passes, env=env)
        sample = ReductionSample(text=text, command=command, criterion=test)
        script = sample.write(self.scratch)
        return sample if self.build.run_tool([str(script)], self.scratch).ok else None

    def _reference_commands(self, file: str, preprocessed: bool) -> Iterator[list[str]]:
        """Yield the commands of cells that pass, which can check that a sample is valid.

        Those of the same compiler family come first, as the likeliest to accept preprocessed text.
        """
        triage, failure, name = self.triage, self.failure, self.step.output
        near = islice(triage.neighbours(failure, failure.example), _MOST_REFERENCES)
        builds = [triage.runner.build_of(cell, (name,)) for cell in failure.good_versions[:1]]
        for build in filter(None, [*builds, *map(triage.runner.build_of, near)]):
            if own := build.command(name):
                command = standalone_command(own.lenient(), build, file, preprocessed=preprocessed)
                yield command.shortened().words(os.devnull)

    def note(self, evidence: str) -> None:
        """Add a sentence to the failure's evidence."""
        self.triage.note(self.failure, evidence)


def _failure_patterns(step: BuildStepResult) -> list[str]:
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
