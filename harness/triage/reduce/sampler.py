"""Makes samples of a failing source: single files that fail as it does, each with its test."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from harness.triage.lab.build import Build
from harness.triage.lab.command import Command
from harness.triage.lab.jobs import Job
from harness.triage.lab.standalone import detached, own_text
from harness.triage.lead import Inquiry, Lead
from harness.triage.reduce.criterion import Criterion, marks_of
from harness.triage.reduce.sample import Sample

_WITNESSES = 3


class Sampler:
    def __init__(
        self, inquiry: Inquiry, lead: Lead, command: Command, build: Build, scratch: Path
    ) -> None:
        assert lead.job
        self._inquiry, self._lead, self._job = inquiry, lead, lead.job
        self._command, self._build, self._scratch = command, build, scratch
        self._name = f"reduced{Path(command.source).suffix}"

    def whole(self) -> Sample | None:
        own = self.of(own_text(self._command, self._build), preprocessed=False)
        return own or self._preprocessed(self._command, self._build.folder)

    def expanded(self, sample: Sample) -> Sample | None:
        sample.write(self._scratch)
        return self._preprocessed(sample.command, self._scratch)

    def of(self, text: str, *, preprocessed: bool) -> Sample | None:
        """If that text fails as the source does. The command does no more than that takes."""
        usual = detached(self._command, self._build, self._name, preprocessed=preprocessed)
        samples = (self._tried(text, each, preprocessed) for each in (usual.shortened(), usual))
        return next(filter(None, samples), None)

    def _preprocessed(self, command: Command, folder: Path) -> Sample | None:
        output = self._scratch / "preprocessed"
        bare = [driver.host_prefix, "-P"] if (driver := command.device_driver) else ["-P"]
        words = replace(command.plus(bare), goal="-E").words(str(output))
        if not self._build.ask(words, folder).ok:
            return None
        return self.of(output.read_bytes().decode("latin-1"), preprocessed=True)

    def _tried(self, text: str, command: Command, preprocessed: bool) -> Sample | None:
        (self._scratch / self._name).write_bytes(text.encode("latin-1"))
        done = self._build.ask(words := command.words(os.devnull), self._scratch)
        job = Job(output="", source=self._name, code=done.code, text=done.output)
        if done.ok or bool(job.crash) != bool(self._job.crash):
            return None
        candidates = [*self._witnesses(preprocessed)]
        witness = next((w for w in candidates if self._build.ask(w, self._scratch).ok), None)
        # Held to its error alone, a source shrinks to nonsense that any compiler rejects.
        if preprocessed and candidates and not (witness or job.crash):
            return None
        env = {n: value for n, value in self._build.env.items() if os.getenv(n) != value}
        says = marks_of(self._job)
        criterion = Criterion(fails=words, status=done.code, says=says, passes=witness, env=env)
        sample = Sample(text=text, command=command, criterion=criterion)
        _, test = sample.write(self._scratch)
        return sample if self._build.ask([str(test)], self._scratch).ok else None

    def _witnesses(self, preprocessed: bool) -> Iterator[list[str]]:
        """The commands of cells that pass. One of the same family is the likeliest to take
        preprocessed text."""
        inquiry, lead, name = self._inquiry, self._lead, self._job.output
        near = islice(inquiry.neighbours(lead, lead.example), _WITNESSES)
        builds = [inquiry.lab.build_of(cell, (name,)) for cell in lead.good_versions[:1]]
        for build in filter(None, [*builds, *map(inquiry.lab.build_of, near)]):
            if own := build.command(name):
                command = detached(own.lenient(), build, self._name, preprocessed=preprocessed)
                yield command.shortened().words(os.devnull)
