"""Turns a failing source into standalone files that fail in the same way, each with its test."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.failed_steps import BuildStepResult
from harness.triage.experiments.inline_headers import inline_project_headers, standalone_command
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.reduce.criterion import InterestingnessTest, failure_patterns
from harness.triage.reduce.sample import ReductionSample

_MOST_REFERENCES = 3


class ReductionSampleMaker:
    """Makes the samples of one failing source, and checks that each still shows the failure."""

    def __init__(
        self,
        triage: TriageContext,
        failure: TriagedFailure,
        command: CompileCommand,
        build: ExperimentBuildTree,
        scratch: Path,
    ) -> None:
        assert failure.job
        self._triage, self._failure, self._job = triage, failure, failure.job
        self._command, self._build, self._scratch = command, build, scratch
        self._name = f"reduced{Path(command.source).suffix}"

    def whole(self) -> ReductionSample | None:
        """Return the unreduced source, with the project's headers inlined or else preprocessed."""
        own = self.of(inline_project_headers(self._command, self._build), preprocessed=False)
        return own or self._preprocessed(self._command, self._build.directory)

    def expanded(self, sample: ReductionSample) -> ReductionSample | None:
        """Return the sample preprocessed, or None if it then no longer shows the failure."""
        sample.write(self._scratch)
        return self._preprocessed(sample.command, self._scratch)

    def of(self, text: str, *, preprocessed: bool) -> ReductionSample | None:
        """Return a sample with the quickest command that shows the failure, if any does."""
        usual = standalone_command(
            self._command, self._build, self._name, preprocessed=preprocessed
        )
        samples = (self._tried(text, each, preprocessed) for each in (usual.shortened(), usual))
        return next(filter(None, samples), None)

    def _preprocessed(self, command: CompileCommand, directory: Path) -> ReductionSample | None:
        output = self._scratch / "preprocessed"
        bare = [driver.host_prefix, "-P"] if (driver := command.device_driver) else ["-P"]
        words = replace(command.plus(bare), goal="-E").words(str(output))
        if not self._build.run_tool(words, directory).ok:
            return None
        return self.of(output.read_bytes().decode("latin-1"), preprocessed=True)

    def _tried(
        self, text: str, command: CompileCommand, preprocessed: bool
    ) -> ReductionSample | None:
        (self._scratch / self._name).write_bytes(text.encode("latin-1"))
        done = self._build.run_tool(words := command.words(os.devnull), self._scratch)
        job = BuildStepResult(output="", source=self._name, code=done.code, text=done.output)
        if done.ok or bool(job.crash) != bool(self._job.crash):
            return None
        candidates = [*self._reference_commands(preprocessed)]
        reference = next((w for w in candidates if self._build.run_tool(w, self._scratch).ok), None)
        # If only the error had to stay, the source would shrink to nonsense that any compiler
        # rejects.
        if preprocessed and candidates and not (reference or job.crash):
            return None
        env = {n: value for n, value in self._build.env.items() if os.getenv(n) != value}
        says = failure_patterns(self._job)
        criterion = InterestingnessTest(
            fails=words, status=done.code, says=says, passes=reference, env=env
        )
        sample = ReductionSample(text=text, command=command, criterion=criterion)
        _, test = sample.write(self._scratch)
        return sample if self._build.run_tool([str(test)], self._scratch).ok else None

    def _reference_commands(self, preprocessed: bool) -> Iterator[list[str]]:
        """Yield the commands of cells that pass, which can check that a sample is valid.

        Those of the same compiler family come first, as the likeliest to accept preprocessed text.
        """
        triage, failure, name = self._triage, self._failure, self._job.output
        near = islice(triage.neighbours(failure, failure.example), _MOST_REFERENCES)
        builds = [triage.runner.build_of(cell, (name,)) for cell in failure.good_versions[:1]]
        for build in filter(None, [*builds, *map(triage.runner.build_of, near)]):
            if own := build.command(name):
                command = standalone_command(
                    own.lenient(), build, self._name, preprocessed=preprocessed
                )
                yield command.shortened().words(os.devnull)
