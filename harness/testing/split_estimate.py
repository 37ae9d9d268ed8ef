"""Estimates how much sooner a cell's tests would have ended with --split."""

from collections.abc import Sequence

from harness.testing.subject import Subject
from harness.testing.timeline import Execution, Timeline


def split_saving(cell: str, subjects: Sequence[Subject], timeline: Timeline, cores: int) -> float:
    """Return the seconds, from the times of this run's processes and cases."""
    unsplit = {
        subject.program.binary.name: subject
        for subject in subjects
        if subject.can_split and not subject.is_split and len(subject.cases) > 1
    }
    own = timeline.of_cell(cell)
    if not (unsplit and own):
        return 0.0
    start, end = own[0].start, max(each.end for each in own)
    longest = max((each.seconds for each in own if each.binary not in unsplit), default=0.0)
    work = sum(min(each.end, end) - max(each.start, start) for each in timeline.during(start, end))
    processes: dict[str, list[Execution]] = {name: [] for name in unsplit}
    for each in own:
        if each.cases and each.binary in unsplit:
            processes[each.binary].append(each)
    gains = 0.0
    for name, subject in unsplit.items():
        if ran := processes[name]:
            seconds, its_work = _when_split(subject)
            longest = max(longest, seconds)
            work += its_work - sum(each.seconds for each in ran)
            gains += max(max(each.end for each in ran) - ran[0].start - seconds, 0.0)
    return max(min(end - start - max(longest, work / cores), gains), 0.0)


def _when_split(subject: Subject) -> tuple[float, float]:
    """Return the least time that a binary takes in batches, and the work of all of them."""
    memory = subject.memory
    startup = (memory.startup or 0.0) + memory.warmup
    times = [memory.cases.get(case, 0.0) for case in subject.cases]
    width = min(subject.program.width, len(times))
    return startup + max(max(times), sum(times) / width), width * startup + sum(times)
