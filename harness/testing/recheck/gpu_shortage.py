"""Finds the evidence that a case failed because its GPU was too small for all that shared it.

Two processes that compete for memory collide only if their allocations overlap, which a rerun may
never repeat. A measurement shows the conflict without having to hit it.
"""

import math
import re
from dataclasses import dataclass, field

from harness.model.results import CaseAttempt, Verdict
from harness.scheduler.resources import await_all
from harness.testing.binary import CaseName
from harness.testing.files.snapshot import FileSnapshot
from harness.testing.recheck import trials
from harness.testing.recheck.circumstances import CellTestRunOrder
from harness.testing.recheck.trials import CaseUnderRecheck
from harness.testing.scheduling.leasing import TestIsolation, take_lease
from harness.testing.scheduling.timeline import TestProcessRecord

# The last of these is how GoogleTest prints cudaErrorMemoryAllocation.
_OUT_OF_MEMORY = re.compile(
    r"(?i:out of memory)|OutOfMemoryError|ErrorOutOfMemory|ERROR_OUT_OF_\w*MEMORY"
    r"|ErrorMemoryAllocation|_ALLOC_FAILED"
    r"|\b(?:cudaMalloc|cuMemAlloc).*\n\s*Which is: 2\b"
)
_LOCATION = re.compile(r"(?<!\S)\S{1,4096}\.\w{1,4}[:(]\d+")
_END_OF_OUTPUT = 2000
_MOSTLY = 0.5
_CONFLICT = "fails when it shares its GPU"


def reports_lack_of_memory(failure: CaseAttempt, case: CaseName) -> bool:
    """Say whether a failure reports it, other than in the name of its case or its source file."""
    text = f"{failure.message}\n{failure.output[-_END_OF_OUTPUT:]}"
    return bool(_OUT_OF_MEMORY.search(_LOCATION.sub("", text.replace(case, "") if case else text)))


@dataclass
class GpuShortageCheck:
    """The check of the cases that failed on a shared GPU and have passed on a GPU of their own."""

    history: CellTestRunOrder
    files: FileSnapshot
    _peaks_of_others: dict[TestProcessRecord, int] = field(default_factory=dict)

    async def check(
        self, suspect: CaseUnderRecheck, passed: CaseAttempt, alone: TestProcessRecord
    ) -> None:
        """Note a shortage in the suspect's state. The attempt `passed` in the process `alone`."""
        failure, shared, own = suspect.state.attempts[0], suspect.origin.gpu_use, alone.gpu_use
        if shared and own and failure.verdict is Verdict.TIMED_OUT:
            # Each of the processes on a busy GPU gets an equal part of its time.
            slowed = passed.seconds * (1 + own.gpu_busy * (shared.most_processes - 1))
            if shared.gpu_busy > _MOSTLY and slowed >= failure.seconds > passed.seconds:
                why = f"{_CONFLICT}, which {shared.most_processes} processes kept busy"
                suspect.update(suspect.state.after_gpu_shortage(why))
                return
        if shared and own and own.peak + shared.peak > shared.available:
            others = await self._peak_of_others(suspect)
            if own.peak + others > shared.available:
                why = (
                    f"{_CONFLICT}: it takes {own.peak} MiB, the tests beside it take {others} MiB, "
                    f"and the GPU has {shared.available} MiB"
                )
                suspect.update(suspect.state.after_gpu_shortage(why))
                return
        if reports_lack_of_memory(failure, suspect.case):
            why = f"{_CONFLICT}, where it reported a lack of memory"
            suspect.update(suspect.state.after_gpu_shortage(why, is_approximate=True))

    async def _peak_of_others(self, suspect: CaseUnderRecheck) -> int:
        """Run the processes that shared the GPU again, without the suspect, and measure them."""
        origin = suspect.origin
        if origin not in self._peaks_of_others:
            neighbours = self.history.neighbours(suspect, however_long=True)
            beside = [each for each in neighbours if each.execution.uuids & origin.uuids]
            self._peaks_of_others[origin] = await self._peak(suspect, beside) if beside else 0
        return self._peaks_of_others[origin]

    async def _peak(
        self, suspect: CaseUnderRecheck, beside: list[trials.OverlappingTestProcess]
    ) -> int:
        steps = [each.step for each in beside]
        needed = self.history.needed_steps({step.test for step in steps})
        first = min(each.offset for each in beside)
        async with trials.fresh_trial(self.files, [*needed, *steps], math.inf) as trial:
            await trial.run(needed, TestIsolation.PROJECT, shares_temporary=False)
            program = suspect.test.program
            quiet = await take_lease(program, 0.0, TestIsolation.PROJECT, experiment=trial.mark)
            try:
                seen = await await_all(
                    trial.run_later(each.offset - first, each.step, each.execution)
                    for each in beside
                )
            finally:
                quiet.release()
        return max((use.peak for each in seen if (use := each.execution.gpu_use)), default=0)
