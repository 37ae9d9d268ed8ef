"""Interprets the process of a batch: each of its cases gets a result, or is queued again.

A case goes back only into a smaller batch, or along with some progress, so the reruns end.
"""

from dataclasses import replace

from harness.model.results import FAILING, CaseAttempt, CaseRunMode, Verdict
from harness.testing.batching.case_queue import CaseQueue
from harness.testing.batching.timing_cache import NoSplitReason
from harness.testing.execution.case_group import CaseGroup
from harness.testing.execution.follow_up import FailedCaseHandler
from harness.testing.process.monitor import CaseBatch
from harness.testing.process.trace import RAN_NO_CASE, TestProcessResults, failure_from_exit
from harness.testing.scheduling.timeline import TestProcessRecord

_Attempts = dict[str, CaseAttempt]
_IGNORED = "the binary did not run this case when asked to"
_NOT_RUN = CaseAttempt(verdict=Verdict.FAILED, message=_IGNORED)
_NO_SUCH_CASE = CaseAttempt(
    verdict=Verdict.SKIPPED, message="discovery registered this name, but it selects no case"
)


class BatchResultInterpreter:
    """The rules that decide which results of a batch count, and which cases run again."""

    def __init__(self, group: CaseGroup, queue: CaseQueue, follow_up: FailedCaseHandler) -> None:
        self._group = group
        self._queue = queue
        self._log = follow_up.log
        self._follow_up = follow_up
        self._unsure: dict[str, tuple[CaseAttempt, CaseRunMode, TestProcessRecord]] = {}
        self._startup_failure: tuple[CaseAttempt, TestProcessRecord] | None = None

    def take(self, batch: CaseBatch, trace: TestProcessResults, *, only_one: bool) -> None:
        """Record or requeue each case. `only_one` means that no other batch ran beside this one."""
        if self._group.ignores_filter:
            self._narrow(NoSplitReason(None, "the binary's main() ignores case filters"))
        self._follow_up.note_bad_exit(trace)
        asked = set(batch.cases)
        results = {case: attempt for case, attempt in trace.ended.items() if case in asked}
        if trace.ending.abandoned:
            sure = {c: a for c, a in results.items() if c not in trace.unsure and not trace.garbled}
            self._enter(sure, trace)
        elif trace.garbled and len(asked) > 1:
            if trace.has_device_report:
                self._enter({}, trace)  # The halves may not show it again.
            self._queue.again(batch.cases, parts=2)
        elif (
            trace.ended
            or trace.finished
            or trace.ending.was_halted
            or (trace.began and trace.ending.exceeded_total)
        ):
            self._take_ended(batch, results, trace)
            if only_one:
                self._report_startup_failure()
        elif asked:
            self._take_unstarted(batch, trace, only_one)

    def _take_ended(self, batch: CaseBatch, results: _Attempts, trace: TestProcessResults) -> None:
        asked = len(batch.cases)
        missing = [case for case in batch.cases if case not in results]
        # Where main() ignores filters, a shard can still pick out one case.
        by_shards = self._group.selects_by_shard and not (batch.shard and asked == 1)
        if asked > 1 or by_shards:
            self._hold_back(results, trace, asked)
        if self._group.by_case and trace.finished and not self._group.ignores_filter:
            self._take_unknown(missing, results, trace, asked)
        elif trace.finished and not (batch.shard and asked > 1):
            results |= dict.fromkeys(missing, _NOT_RUN)
        elif by_shards:
            self._queue.again(missing, parts=asked or 1)
        elif len(missing) < asked:
            self._queue.add(missing)
        elif asked > 1:
            self._queue.again(missing, parts=2)
        else:
            results |= dict.fromkeys(missing, failure_from_exit(trace.outcome, "before the case"))
        self._enter(results, trace)

    def _take_unknown(
        self, cases: list[str], results: _Attempts, trace: TestProcessResults, asked: int
    ) -> None:
        """Judge discovered names that no case has, as CTest does, by a process of their own."""
        if asked > 1:
            self._queue.again(cases, parts=len(cases) or 1)
        else:
            results |= dict.fromkeys(cases, _NO_SUCH_CASE if trace.outcome.ok else _NOT_RUN)

    def _narrow(self, reason: NoSplitReason | None = None) -> None:
        """Run one process at a time from now on, and remember the reason if there is one."""
        self._queue.limits = replace(self._queue.limits, width=1)
        self._group.timings.lesson = self._group.timings.lesson or reason

    def _hold_back(self, results: _Attempts, trace: TestProcessResults, asked: int) -> None:
        """Take out the results that cannot be trusted, and queue those cases again."""
        unsure = [case for case in results if case in trace.unsure] if trace.unsure else []
        for case in unsure:
            self._unsure.setdefault(case, (results[case], trace.way, trace.execution))
        again = set(unsure)
        if self._group.program.gpus:
            # After a fault on the device, every later CUDA call of the process fails.
            bad = [c for c, attempt in results.items() if attempt.verdict is not Verdict.PASSED]
            bad = [case for case in bad if case not in trace.unstarted]
            first = next((n for n, c in enumerate(bad) if results[c].verdict in FAILING), len(bad))
            again.update(bad[first + 1 :])
            for case in bad[first + 1 :]:
                self._unsure.pop(case, None)
        if not (trace.finished or trace.problem) and self._group.program.checks_at_exit:
            # This process did not reach the exit at which their leaks would have shown.
            again.update(c for c, attempt in results.items() if attempt.verdict is Verdict.PASSED)
        if held := [case for case in results if case in again]:
            self._queue.again(held, parts=2 if trace.finished or len(held) == asked else 1)
            for case in held:
                del results[case]

    def _take_unstarted(self, batch: CaseBatch, trace: TestProcessResults, only_one: bool) -> None:
        """Handle a process that ended before its first case.

        Any other process would do the same, unless the batches that ran beside it were the cause.
        """
        if trace.ran_no_case:
            output = trace.outcome.output
            skipped = CaseAttempt(verdict=Verdict.SKIPPED, message=RAN_NO_CASE, output=output)
            self._log.add(dict.fromkeys(batch.cases, skipped), trace.way, trace.execution)
            return
        death, trace.problem = trace.problem or failure_from_exit(trace.outcome), None
        if self._group.is_projects_way(trace.way) and self._group.by_case:
            self._enter(dict.fromkeys(batch.cases, death), trace)
        elif only_one:
            self._startup_failure = None
            self._enter(dict.fromkeys([*batch.cases, *self._queue.drain()], death), trace)
        else:
            self._startup_failure = self._startup_failure or (death, trace.execution)
            self._queue.add(batch.cases)
            self._narrow()

    def _report_startup_failure(self) -> None:
        """Record that a process died at its start, now that another has shown it can start."""
        if self._startup_failure and None not in self._log:
            death, execution = self._startup_failure
            self._log.add({None: death}, CaseRunMode.BATCH, execution)
        self._startup_failure = None

    def _enter(self, results: _Attempts, trace: TestProcessResults) -> None:
        """Record the results, each after any earlier attempt that was held back as unsure."""
        for case in self._unsure.keys() & results.keys() if self._unsure else ():
            earlier, its_way, execution = self._unsure.pop(case)
            if results[case].verdict is not Verdict.SKIPPED:
                self._log.add({case: earlier}, its_way, execution)
            if results[case].verdict is Verdict.PASSED:
                del results[case]  # It had failed, and only a recheck can show why it passes now.
        self._follow_up.enter(results, trace)
