"""Puts a run's coverage into words, which every report shows alike."""

import time

from harness.model.results import Run, counted


def describe_coverage(run: Run) -> str:
    """Return the total with its change. A total that is not complete says so first."""
    if not (total := run.coverage):
        return ""
    if total.percent is None:
        return "not measured"
    cells = counted(len(total.cells), "cell")
    figures = f"{total.percent:.2f}% of lines ({total.covered} of {total.lines}, in {cells})"
    if not total.complete:
        return f"incomplete; the part that was measured has {figures}"
    if not (change := total.change):
        return f"{figures}, and no earlier run measured these cells" if run.changes else figures
    day = time.strftime("%Y-%m-%d", time.gmtime(change.since))
    earlier = f"the run of {day}" + (f" at {change.commit[:10]}" if change.commit else "")
    if (change.covered, change.lines) == (total.covered, total.lines):
        return f"{figures}, unchanged since {earlier}"
    before = f"{change.covered} of {change.lines}"
    return f"{figures}, {change.points:+.2f} points since {earlier} ({before})"
