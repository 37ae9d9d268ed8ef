"""Estimates how much sooner a cell's tests would have ended with --split."""

from collections.abc import Sequence

from harness.testing.context import CellTestContext
from harness.testing.execution.case_group import CaseGroup
from harness.testing.scheduling.timeline import TestProcessRecord


def split_saving(context: CellTestContext, case_groups: Sequence[CaseGroup]) -> float:
    """Return the seconds that --split would have saved, from the times of this run."""
    splittable = (g for g in case_groups if g.can_split and not g.is_split and len(g.cases) > 1)
    unsplit = {group.program.binary.name: group for group in splittable}
    timeline, own = context.timeline, context.timeline.of_cell(context.cell)
    if not (unsplit and own):
        return 0.0
    start, end = own[0].start, max(each.end for each in own)
    longest = max((each.seconds for each in own if each.binary not in unsplit), default=0.0)
    work = sum(min(each.end, end) - max(each.start, start) for each in timeline.during(start, end))
    processes: dict[str, list[TestProcessRecord]] = {name: [] for name in unsplit}
    for each in own:
        if each.cases and each.binary in unsplit:
            processes[each.binary].append(each)
    gains = 0.0
    for name, group in unsplit.items():
        if ran := processes[name]:
            seconds, its_work = _when_split(group)
            longest = max(longest, seconds)
            work += its_work - sum(each.seconds for each in ran)
            gains += max(max(each.end for each in ran) - ran[0].start - seconds, 0.0)
    return max(min(end - start - max(longest, work / context.scheduler.jobs), gains), 0.0)


def _when_split(group: CaseGroup) -> tuple[float, float]:
    """Return the least time that a binary takes in batches, and the work of all of them."""
    timings = group.timings
    startup = (timings.startup or 0.0) + timings.warmup
    times = [timings.cases.get(case, 0.0) for case in group.cases]
    width = min(group.program.width, len(times))
    return startup + max(max(times), sum(times) / width), width * startup + sum(times)
