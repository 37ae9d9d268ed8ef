"""Takes in what a process showed: each of its cases gets a result, or runs again.

A case only ever goes back into a smaller batch, or along with some progress, so this ends.
"""

from collections.abc import Sequence
from dataclasses import replace

from harness.model.results import FAILING, Attempt, Verdict, Way
from harness.testing.follow_up import FollowUp
from harness.testing.memory import Lesson
from harness.testing.pool import Pool
from harness.testing.subject import Subject
from harness.testing.timeline import Execution
from harness.testing.trace import Trace, ended_badly
from harness.testing.witness import Batch

_NOT_RUN = Attempt(
    verdict=Verdict.FAILED, message="the binary was asked for this case, and did not run it"
)


class Intake:
    def __init__(self, subject: Subject, pool: Pool, follow_up: FollowUp) -> None:
        self._subject = subject
        self._pool = pool
        self._log = follow_up.log
        self._follow_up = follow_up
        self._unsure: dict[str, tuple[Attempt, Way, Execution]] = {}
        self._false_start: tuple[Attempt, Execution] | None = None

    def take(self, batch: Batch, trace: Trace, way: Way, *, only_one: bool) -> None:
        """`only_one` means that no other process of the pool can have run beside it."""
        if self._subject.deaf:
            self._narrow(Lesson(None, "its main() ignores a filter"))
        self._follow_up.watch(trace, way)
        asked = set(batch.cases)
        results = {case: attempt for case, attempt in trace.ended.items() if case in asked}
        if trace.ending.abandoned:
            sure = {c: a for c, a in results.items() if c not in trace.unsure and not trace.garbled}
            self._enter(sure, trace, way)
        elif trace.garbled and len(asked) > 1:
            self._pool.again(batch.cases, parts=2)
        elif trace.ended or trace.finished or (trace.began and trace.ending.exceeded_total):
            self._absorb(batch, results, trace, way)
            if only_one:
                self._report_false_start()
        elif asked:
            self._absorb_false_start(batch.cases, trace, way, only_one=only_one)

    def _absorb(self, batch: Batch, results: dict[str, Attempt], trace: Trace, way: Way) -> None:
        asked = len(batch.cases)
        missing = [case for case in batch.cases if case not in results]
        # Where main() ignores filters, a shard can still pick out one case.
        by_shards = self._subject.selects_by_shard and not (batch.shard and asked == 1)
        if asked > 1 or by_shards:
            self._hold_back(results, trace, way, asked)
        if trace.finished and not (batch.shard and asked > 1):
            results |= dict.fromkeys(missing, _NOT_RUN)
        elif by_shards:
            self._pool.again(missing, parts=asked or 1)
        elif len(missing) < asked:
            self._pool.add(missing)
        elif asked > 1:
            self._pool.again(missing, parts=2)
        else:
            results |= dict.fromkeys(missing, ended_badly(trace.outcome, "before the case"))
        self._enter(results, trace, way)

    def _narrow(self, lesson: Lesson | None = None) -> None:
        """From now on, one process at a time."""
        self._pool.limits = replace(self._pool.limits, width=1)
        self._subject.memory.lesson = self._subject.memory.lesson or lesson

    def _hold_back(self, results: dict[str, Attempt], trace: Trace, way: Way, asked: int) -> None:
        """Takes out the results that this process cannot vouch for, and runs those cases again."""
        unsure = [case for case in results if case in trace.unsure] if trace.unsure else []
        for case in unsure:
            self._unsure.setdefault(case, (results[case], way, trace.execution))
        again = set(unsure)
        if self._subject.program.gpus:
            # After a fault on the device, every later CUDA call of the process fails.
            odd = [c for c, attempt in results.items() if attempt.verdict is not Verdict.PASSED]
            odd = [case for case in odd if case not in trace.unstarted]
            first = next((n for n, c in enumerate(odd) if results[c].verdict in FAILING), len(odd))
            again.update(odd[first + 1 :])
            for case in odd[first + 1 :]:
                self._unsure.pop(case, None)
        if not (trace.finished or trace.problem) and self._subject.program.checks_at_exit:
            # This process did not reach the exit at which their leaks would have shown.
            again.update(c for c, attempt in results.items() if attempt.verdict is Verdict.PASSED)
        if held := [case for case in results if case in again]:
            self._pool.again(held, parts=2 if trace.finished or len(held) == asked else 1)
            for case in held:
                del results[case]

    def _absorb_false_start(
        self, asked: Sequence[str], trace: Trace, way: Way, *, only_one: bool
    ) -> None:
        """The process ended before its first case, and so would any other, but for its siblings."""
        if trace.outcome.ok and not trace.began:
            why = "the binary exited with 0 before it ran any case"
            skipped = Attempt(verdict=Verdict.SKIPPED, message=why, output=trace.outcome.output)
            self._log.add(((case, skipped) for case in asked), way, trace.execution)
            return
        death, trace.problem = trace.problem or ended_badly(trace.outcome), None
        if self._subject.is_projects_way(way) and self._subject.by_case:
            self._enter(dict.fromkeys(asked, death), trace, way)
        elif only_one:
            self._false_start = None
            cases = dict.fromkeys([*asked, *self._pool.drain()], death)
            self._enter(cases, trace, way)
        else:
            self._false_start = self._false_start or (death, trace.execution)
            self._pool.add(asked)
            self._narrow()

    def _report_false_start(self) -> None:
        """Record that a process died at its start, now that another has shown it can start."""
        if self._false_start and None not in self._log:
            death, execution = self._false_start
            self._log.add([(None, death)], Way.BATCH, execution)
        self._false_start = None

    def _enter(self, results: dict[str, Attempt], trace: Trace, way: Way) -> None:
        for case in self._unsure.keys() & results.keys() if self._unsure else ():
            earlier, its_way, execution = self._unsure.pop(case)
            if results[case].verdict is not Verdict.SKIPPED:
                self._log.add([(case, earlier)], its_way, execution)
            if results[case].verdict is Verdict.PASSED:
                del results[case]  # It had failed, and only a recheck can tell why it passes now.
        self._follow_up.enter(results, trace, way)
