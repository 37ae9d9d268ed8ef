"""Finds the case behind a report, in a process that had several.

A kernel may outlast its case, and a fault breaks every later CUDA call. So the moment of a report
is only a hint, and a case is blamed only for a report in a process that ran no other case. The
process is ended at its first report. The cases that it leaves without a result run in a new one,
as they do after a crash.
"""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.model.results import CaseAttempt, Verdict
from harness.testing.device_sanitizer import verdicts
from harness.testing.device_sanitizer.log import SanitizerLog
from harness.testing.process.launch import TestLaunch
from harness.testing.process.monitor import CaseBatch
from harness.testing.process.trace import TestProcessResults

RunBatch = Callable[[TestLaunch, CaseBatch], TestProcessResults]


@dataclasses.dataclass(frozen=True)
class DeviceFaultLocator:
    """The runner of a batch under a device sanitizer, which reruns parts of it after a report."""

    launch: TestLaunch
    run_process: RunBatch
    select: Callable[[Sequence[str]], CaseBatch]
    most_cases: Callable[[], int]
    """This returns how many cases can be selected, which falls to 1 if main() ignores filters."""

    def run(self, batch: CaseBatch) -> TestProcessResults:
        """Run the batch. Return only results that the tool has checked, or says it has not."""
        scratch = Path(tempfile.mkdtemp(prefix="part", dir=self.launch.scratch))
        # A pass is not shown early, since a later report may be about it.
        launch = dataclasses.replace(
            self.launch, scratch=scratch, halts_at_report=len(batch.cases) > 1, progress=None
        )
        trace = self.run_process(launch, batch)
        log = trace.ending.device_log
        assert log
        if trace.ending.abandoned:
            trace.ended = {}
        elif instead := verdicts.unusable(log):
            outcome = dataclasses.replace(trace.outcome, code=0, timed_out=False)
            ending = dataclasses.replace(trace.ending, outcome=outcome, exceeded_total=0.0)
            ended = dict.fromkeys(batch.cases, instead)
            return TestProcessResults(ending=ending, ended=ended, began=True, finished=True)
        elif log.reports:
            self._blame(batch, trace, log)
        elif log.never_attached and not log.summary:
            why = verdicts.NO_CUDA_CALL
            trace.ended = {case: verdicts.unchecked(a, why) for case, a in trace.ended.items()}
        elif not log.summary and trace.ended.keys() - (passes := _passes(trace)):
            # The tool was killed with a case that hung, before it had said what it saw of these.
            trace.ended = {case: a for case, a in trace.ended.items() if case not in passes}
            trace.finished = trace.finished and not passes
        return trace

    def _blame(self, batch: CaseBatch, trace: TestProcessResults, log: SanitizerLog) -> None:
        """Give the report to a case, or to the binary if no case shows it alone."""
        begun = list(dict.fromkeys([*trace.ended, *trace.ending.running]))
        if trace.ending.was_halted:
            trace.problem = None
            cut_short = [c for c, a in trace.ended.items() if a.verdict is Verdict.TIMED_OUT]
            for case in cut_short:
                attempt = trace.ended.pop(case)
                if len(begun) == 1:
                    trace.ended[case] = CaseAttempt(verdict=Verdict.PASSED, output=attempt.output)
        asked = set(batch.cases)
        suspects = [case for case in begun if case in asked]
        is_alone = len(begun) == len(suspects) == len(trace.ended) == 1
        if is_alone and (len(asked) == 1 or not trace.garbled):
            trace.ended = {case: verdicts.failed_by(log, a) for case, a in trace.ended.items()}
            trace.unsure, trace.problem = set(), None
        elif self._can_narrow(batch, begun) and (found := self._search(suspects, trace)):
            trace.ended, trace.unsure, trace.problem, trace.garbled = found, set(), None, False
            trace.finished = trace.finished and len(found) == len(batch.cases)
        else:
            whole = CaseAttempt(verdict=Verdict.PASSED, output=trace.outcome.output)
            failure = verdicts.failed_by(log, whole)
            if begun:
                trace.global_failure = failure
            else:
                trace.problem = failure

    def _can_narrow(self, batch: CaseBatch, begun: Sequence[str]) -> bool:
        """Return whether a further process could run fewer of the cases than this one did."""
        if set(batch.cases).issuperset(begun):
            return len(begun) > 1
        return self.most_cases() == 1 and not batch.shard

    def _search(self, begun: Sequence[str], trace: TestProcessResults) -> dict[str, CaseAttempt]:
        """Rerun these cases in parts. Return their results, or none if no case is at fault."""
        found: dict[str, CaseAttempt] = {}
        has_culprit, most_cases = False, self.most_cases()
        for cases in self._parts(begun, trace.ending.cases_before_report):
            part = self.run(self.select(cases))
            if part.ending.abandoned:
                break
            if self.most_cases() != most_cases:
                return self._search(begun, trace)
            if part.failure_outside_cases or part.garbled:
                trace.global_failure = trace.global_failure or part.global_failure
                continue
            has_culprit |= part.has_device_report
            # A case that fails apart from those before it runs again with the rest.
            is_sure = cases[0] == begun[0] or part.has_device_report
            kept = part.ended.keys() - part.unsure if is_sure else _passes(part)
            found |= {case: part.ended[case] for case in cases if case in kept}
        return found if has_culprit else {}

    def _parts(self, cases: Sequence[str], quiet: int) -> list[Sequence[str]]:
        """Divide the cases into those that had ended before the report, and halves of the rest."""
        quiet = quiet if quiet < len(cases) else 0
        middle = (quiet + len(cases) + 1) // 2
        parts = (cases[:quiet], cases[quiet:middle], cases[middle:])
        size = self.most_cases()
        return [part[n : n + size] for part in parts for n in range(0, len(part), size)]


def _passes(trace: TestProcessResults) -> set[str]:
    return {case for case, attempt in trace.ended.items() if attempt.verdict is Verdict.PASSED}
