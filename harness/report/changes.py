"""What has changed since an earlier run, for the terminal."""

import time
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from harness.model.changes import Change, Changes
from harness.model.results import Run, counted, first_few
from harness.report.change_groups import Group, cells_of, grouped
from harness.report.text import case_name, one_line, quoted
from harness.report.verdict import excuse

# A list's name in `Changes`, its title, its style, and whether the end of a run spells it out.
_LISTS = (
    ("new_failures", "new failures", "bold red", True),
    ("fixed", "fixed", "green", True),
    ("still_failing", "still failing", "red", False),
    ("unresolved", "failed before, not shown to be fixed", "yellow", False),
    ("newly_flaky", "newly flaky", "yellow", True),
    ("vanished", "vanished", "yellow", True),
    ("new_warnings", "new warnings", "yellow", True),
    ("slower_builds", "slower builds", "yellow", True),
    ("slower_cases", "slower cases", "yellow", True),
    ("toolchains", "toolchains that changed", "cyan", True),
)
# In these the message tells which thing has changed. In the others it is evidence.
_NAMED_BY_MESSAGE = ("new_warnings", "slower_builds", "toolchains")
_SHOWN_AFTER_A_RUN = 3
_SHOWN_IN_A_DIFF = 50


def news(run: Run) -> list[Text]:
    """For the end of a run that has a history."""
    if not (changes := run.changes):
        return []
    lines = []
    if changes.since is not None:
        lists = list(_lists(changes, in_full=False))
        heading = f"since {_run_name(changes.since, changes.commit)}:"
        lines += [Text(heading if lists else f"{heading} {_no_change(run)}", "bold"), *lists]
    elif run.fail_on_new and changes.new_failures:
        lines.append(Text("the history has no earlier run of these cells, so every failure is new"))
    if not changes.new_failures and (excused := excuse(run)):
        lines.append(Text(excused, "bold yellow"))
    return lines


def print_diff(console: Console, old: Run, new: Run, changes: Changes) -> None:
    for label, run in (("old", old), ("new", new)):
        name = f"{run.folder}, {_run_name(run.started, run.source.commit)}{_limits(run)}"
        console.print(Text.assemble((f"{label}: ", "bold"), one_line(name)))
    asked = {cell.id for cell in new.cells}
    if dropped := [cell.id for cell in old.cells if cell.id not in asked]:
        console.print(Text(one_line(f"cells of the old run only: {first_few(dropped)}")))
    console.print()
    console.print(*list(_lists(changes, in_full=True)) or [Text(_no_change(old, new))], sep="\n")


def _no_change(*runs: Run) -> str:
    return "no change in what was run" if any(map(_limits, runs)) else "no change"


def _limits(run: Run) -> str:
    limits = {
        "only some cases": run.narrowed,
        "no tests": run.build_only,
        "one shard": run.shard,
        "incomplete": run.cut_short,
    }
    return "".join(f"; {limit}" for limit, applies in limits.items() if applies)


def _run_name(started: float, commit: str | None) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(started))
    return f"the run of {when}" + (f" at {one_line(commit[:10])}" if commit else "")


def _lists(changes: Changes, *, in_full: bool) -> Iterator[Text]:
    lists = grouped(changes)
    for name, title, style, spelt_out in _LISTS:
        if not (groups := lists.get(name)):
            continue
        cells = cells_of(*groups)
        yield Text.assemble((title, style), f": {len(groups)}, in {counted(len(cells), 'cell')}")
        if not (in_full or spelt_out):
            continue
        most = _SHOWN_IN_A_DIFF if in_full else _SHOWN_AFTER_A_RUN
        for group in groups[:most]:
            yield from _described(name, group, in_full=in_full)
        if len(groups) > most:
            command = "--json has" if in_full else "`harness show RUN --json` has"
            yield Text(f"  and {len(groups) - most} more, which {command}", "dim")
    if changes.first_seen:
        yield Text(one_line(f"cells with nothing to compare with: {first_few(changes.first_seen)}"))


def _described(name: str, group: Group, *, in_full: bool) -> Iterator[Text]:
    first, by_message = group[0], name in _NAMED_BY_MESSAGE
    case = case_name(first) if first.binary else "the cell"
    parts = [first.message if by_message else case, _step(first)]
    yield quoted(one_line(": ".join(filter(None, parts))))
    # Above, a broken cell is shown with its first error, which need not be the new one.
    if (in_full or not first.binary) and first.message and not by_message:
        yield quoted(one_line(first.message), indent="  ")
    cells = cells_of(group)
    count = f"{len(cells)} cells: " if cells[5:] else ""
    yield Text(one_line(f"      in {count}{first_few(cells)}"), "dim")


def _step(change: Change) -> str:
    if change.before and change.after and change.before != change.after:
        return f"{change.before} -> {change.after}"
    if change.before:
        return change.after or f"was {change.before}"
    return f"{change.after}, with no earlier result" if change.after else ""
