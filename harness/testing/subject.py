"""Cases of one binary that may share a process, and the running of any few of them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from harness.model.errors import Stopped
from harness.model.results import Attempt, Verdict, Way
from harness.testing import sanitizers
from harness.testing.frameworks.base import Framework
from harness.testing.lease import Lease
from harness.testing.leasing import Apart, take_lease
from harness.testing.memory import Memory
from harness.testing.program import Program
from harness.testing.starting import start_process
from harness.testing.trace import Trace
from harness.testing.witness import Batch


@dataclass(kw_only=True)
class Subject:
    program: Program
    framework: Framework
    cases: Sequence[str]
    listed: Sequence[str] | None
    """All that the binary runs without a filter. None if that is not known."""
    memory: Memory
    deaf: bool = False
    """Its main() ignores a filter."""

    @property
    def by_case(self) -> bool:
        """Whether the project gives each case a process, and not all of them one."""
        return bool(self.program.binary.cases)

    @property
    def can_split(self) -> bool:
        """Tell whether nothing that is known of the binary speaks against splitting it."""
        if self.program.is_mpi or self.deaf:
            return False
        split = self.program.rule.split
        return not self.memory.lesson if split is None else split

    @property
    def is_split(self) -> bool:
        """Tell whether the harness, and not the project, decides which cases share a process."""
        return self.can_split and self.program.wants_split

    @property
    def is_sequential(self) -> bool:
        """Tell whether it has only one process at a time."""
        if not self.by_case:
            return not self.is_split
        program = self.program
        in_order = program.stage.conflicts.runs_in_order(program.binary.name)
        return in_order or program.is_mpi or self.deaf or program.rule.split is False

    @property
    def selects_by_shard(self) -> bool:
        return self.deaf and self.framework.can_shard and bool(self.listed)

    @property
    def complete(self) -> bool:
        return self.listed is not None and len(self.cases) == len(self.listed)

    def way(self, cases: Sequence[str], workers: int = 0) -> Way:
        if not workers and not self.by_case and len(cases) == len(self.cases):
            return Way.WHOLE
        return Way.ALONE if len(cases) == 1 and not workers else Way.BATCH

    def is_projects_way(self, way: Way) -> bool:
        return way is (Way.ALONE if self.by_case else Way.WHOLE)

    def expected(self, cases: Sequence[str]) -> float:
        timed = self.memory.cases
        return (self.memory.startup or 0.0) + sum(timed.get(case, 0.0) for case in cases)

    async def try_out(
        self, cases: Sequence[str], apart: Apart, patience: float = math.inf
    ) -> Trace:
        """Wait for a lease, and run these cases in one process."""
        lease = await take_lease(self.program, self.expected(cases), apart, cases=cases)
        trace = await self.run(self.selecting(Batch(cases)), lease, patience=patience)
        if trace.ending.abandoned and self.program.stage.stop.is_set():
            raise Stopped
        return trace

    async def run(
        self,
        batch: Batch,
        lease: Lease,
        *,
        patience: float = math.inf,
        progress: Callable[[Mapping[str, Attempt]], None] | None = None,
    ) -> Trace:
        trace, execution = await start_process(
            self.program,
            lease,
            lambda launch: self.framework.run(launch, batch),
            batch.cases,
            patience=patience,
            progress=progress,
        )
        trace.execution = execution
        self._check_extras(batch, trace)
        self._check_limits(trace)
        self._check_reports(trace)
        return trace

    def selecting(self, batch: Batch) -> Batch:
        """The batch, with the surest way to ask for it."""
        if self.complete and len(batch.cases) == len(self.cases):
            return Batch(batch.cases, everything=True)
        if self.selects_by_shard and len(batch.cases) <= 1:
            total = len(self.listed or ()) + 1
            index = self._positions[batch.cases[0]] if batch.cases else total - 1
            return Batch(batch.cases, shard=(index, total))
        return batch

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {case: index for index, case in enumerate(self.listed or ())}

    def _check_extras(self, batch: Batch, trace: Trace) -> None:
        """Cases that ran unasked show that main() has a selection of its own."""
        if trace.garbled or not (extras := trace.ended.keys() - batch.cases):
            return
        missing = [case for case in batch.cases if case not in trace.ended]
        if batch.everything and trace.finished and len(missing) == len(extras):
            # Names that hold a time or an address differ in each process, but keep their places.
            listed_as = dict(zip((c for c in trace.ended if c in extras), missing, strict=True))
            trace.ended = {listed_as.get(case, case): a for case, a in trace.ended.items()}
            return
        if not (batch.everything or batch.shard):
            # Names that a filter cannot spell are sent as wildcards, which may match others.
            loose = [re.sub(r"[^\w./]", "*", case).lower() for case in batch.cases]
            self.deaf |= any(
                not any(fnmatchcase(extra.lower(), pattern) for pattern in loose)
                for extra in islice(extras, 3)
            )
        for case in sorted(extras - self._positions.keys() if self.listed else ()):
            attempt = trace.ended[case]
            if attempt.verdict not in (Verdict.PASSED, Verdict.SKIPPED) and not trace.complaint:
                message = f"{case} is not in its list, but ran and {attempt.verdict}"
                trace.complaint = replace(attempt, message=f"{message}\n{attempt.message}")

    def _check_reports(self, trace: Trace) -> None:
        """A sanitizer may report without failing the process, as it does for a forked child."""
        if not (trace.ending.report and trace.outcome.ok and self.program.is_checked):
            return
        reports = {case: sanitizers.report_in(each.output) for case, each in trace.ended.items()}
        for case in (guilty := [case for case, report in reports.items() if report]):
            trace.ended[case] = sanitizers.failed_by(reports[case], trace.ended[case])
        if not (guilty or trace.problem):
            passed = Attempt(verdict=Verdict.PASSED, output=trace.outcome.output)
            trace.problem = sanitizers.failed_by(trace.ending.report, passed)

    def _check_limits(self, trace: Trace) -> None:
        """While another rank or worker makes progress, a case can overstay unnoticed."""
        if self.program.is_mpi or self.framework.spreads_itself:
            for case, attempt in trace.ended.items():
                if attempt.seconds > self.program.limit(case) and attempt.verdict is Verdict.PASSED:
                    message = f"it took {attempt.seconds:.0f} s, which is over its limit"
                    trace.ended[case] = replace(attempt, verdict=Verdict.TIMED_OUT, message=message)
