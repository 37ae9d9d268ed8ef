"""Turns a failing source into standalone files that fail in the same way, each with its test."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.failed_steps import BuildStepResult
from harness.triage.experiments.inline_headers import inline_project_headers, standalone_command
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.reduce.sample import InterestingnessTest, ReductionSample, failure_patterns

_MOST_REFERENCES = 3


@dataclass(frozen=True)
class FailingSource:
    """A source that is being reduced. It makes samples, and checks that each shows the failure."""

    triage: TriageContext
    failure: TriagedFailure
    step: BuildStepResult
    command: CompileCommand
    build: ExperimentBuildTree
    scratch: Path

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
        reference = next((w for w in candidates if self.build.run_tool(w, self.scratch).ok), None)
        # If only the error had to stay, the source would shrink to invalid nonsense.
        if preprocessed and candidates and not (reference or step.crash):
            return None
        env = {n: value for n, value in self.build.env.items() if os.getenv(n) != value}
        says = failure_patterns(self.step)
        criterion = InterestingnessTest(
            fails=words, status=done.code, says=says, passes=reference, env=env
        )
        sample = ReductionSample(text=text, command=command, criterion=criterion)
        test = sample.write(self.scratch)
        return sample if self.build.run_tool([str(test)], self.scratch).ok else None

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
