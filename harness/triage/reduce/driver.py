"""Reduces a failing source in stages.

The project's own text is reduced first, with the system's headers still included: it is short, and
another compiler can check that it stays valid. Only what remains is preprocessed and reduced again.
"""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.model.errors import RunStopped
from harness.model.findings import FindingKind
from harness.model.results import counted
from harness.results import REDACTED, TRIAGE
from harness.system.files import digest, dir_name
from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.reduce import cvise
from harness.triage.reduce.sample import ReductionSample
from harness.triage.reduce.sampler import ReductionSampleMaker
from harness.triage.reduce.upstream import write_report

_SECONDS_TO_REPORT = 5
_NO_CVISE = "C-Vise is not installed, so the source was not reduced. On Debian: apt install cvise."


def is_reducible(failure: TriagedFailure) -> bool:
    """Return whether the failure is a compiler's crash on one source, or its rejection of one."""
    kinds = (FindingKind.COMPILER_CRASH, FindingKind.REJECTED_SOURCE)
    return bool(failure.kind in kinds and failure.job and failure.job.source)


def reduce_source(
    triage: TriageContext, failure: TriagedFailure, deadline: float, *, shared_by: int
) -> bool:
    """Reduce a failure's source in its share of the remaining time.

    Return False if time ran out.
    """
    command, build = triage.command_of(failure), triage.runner.build_of(failure.example)
    if not (command and build):
        triage.note(failure, "The source was not reduced: this compiler's flags are not supported.")
        return True
    share = (deadline - time.time() - _SECONDS_TO_REPORT) / shared_by
    return _SourceReduction(triage, failure, command.lenient(), build, time.time() + share).run()


class _SourceReduction:
    """The reduction of one failing source, from the first sample to the bug report."""

    def __init__(
        self,
        triage: TriageContext,
        failure: TriagedFailure,
        command: CompileCommand,
        build: ExperimentBuildTree,
        deadline: float,
    ) -> None:
        assert failure.job
        self._triage, self._failure, self._build, self._deadline = triage, failure, build, deadline
        label = dir_name(Path(command.source).stem, [failure.example.id, failure.job.output])
        self._report_dir = f"{TRIAGE}/{label}"
        self._scratch = triage.runner.scratch / label
        self._scratch.mkdir()
        self._sampler = ReductionSampleMaker(triage, failure, command, build, self._scratch)
        self._samples: list[ReductionSample] = []
        self._is_finished = False

    def run(self) -> bool:
        """Reduce the source and write the report. Return False if triage had to stop first."""
        if not (whole := self._sampler.whole()):
            self._note("The source was not reduced, because it does not fail as a standalone file.")
            return True
        self._samples.append(whole)
        with suppress(RunStopped):
            self._run_stages(whole)
            self._is_finished = True
        shortest = min(self._samples, key=lambda sample: len(sample.text))
        self._report(whole, self._samples[-1] if self._is_finished else shortest)
        return self._is_finished

    def _run_stages(self, sample: ReductionSample) -> None:
        """Reduce roughly, preprocess and reduce roughly again, and then reduce finely."""
        sample = self._shrunk(sample, roughly=True)
        if sample.has_includes and (expanded := self._sampler.expanded(sample)):
            sample = self._shrunk(expanded, roughly=True)
            # Now that the compiler's own headers are cut away, another compiler may accept the
            # text.
            sample = self._sampler.of(sample.text, preprocessed=True) or sample
        self._shrunk(sample, roughly=False)

    def _shrunk(self, sample: ReductionSample, *, roughly: bool) -> ReductionSample:
        """Run C-Vise once, from where an earlier triage stopped. Raise Stopped if time runs out."""
        runner, file = self._triage.runner, self._failure.file
        key = digest([sample.text, sample.criterion.fails, sample.criterion.says, roughly])
        text, is_finished = runner.cache.latest(key, tuple[str, bool]) or (sample.text, False)
        if cvise.is_installed() and not is_finished:
            result = cvise.shrink(
                replace(sample, text=text),
                self._scratch,
                roughly=roughly,
                jobs=runner.context.jobserver.jobs,
                deadline=self._deadline,
                stop=runner.context.stop,
                on_progress=lambda n: self._triage.say(f"reducing {file}: {counted(n, 'line')}"),
            )
            if result.error:
                self._note(f"C-Vise gave up: {result.error}")
            text, is_finished = result.text, result.is_finished
            # The cache file must hold no secret, and a redacted source might fail in another way.
            has_secret = self._build.redactor.text(text).count(REDACTED) > text.count(REDACTED)
            outcome, persist = (text, is_finished), not (result.error or has_secret)
            runner.cache.write(key, f"reducing {file}", outcome, persist=persist)
        self._samples.append(replace(sample, text=text))
        if cvise.is_installed() and not is_finished:
            raise RunStopped
        return self._samples[-1]

    def _report(self, whole: ReductionSample, best: ReductionSample) -> None:
        triage, failure = self._triage, self._failure
        directory = Path(triage.run.folder, self._report_dir)
        write_report(triage, failure, self._build, whole, best, directory)
        failure.reduced = self._report_dir
        size = counted(best.lines, "line") + " and their includes" * best.has_includes
        if not cvise.is_installed():
            self._note(_NO_CVISE)
        elif self._is_finished:
            self._note(f"The source is reduced to {size}.")
        else:
            self._note(f"The source had been reduced to {size} when triage had to stop.")

    def _note(self, evidence: str) -> None:
        self._triage.note(self._failure, evidence)
