"""Formats the changes since an earlier run for the terminal."""

import time
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from harness.model.changes import RunChange, RunChanges
from harness.model.results import Run, counted, first_few
from harness.report.analysis.change_groups import ChangeGroup, cells_of, group_changes
from harness.report.analysis.headline import fail_on_new_note
from harness.report.text import case_name, one_line, quoted_line

# Each row has a list's field name, its title, its style, and whether a run's summary itemizes it.
_LISTS = (
    ("new_failures", "new failures", "bold red", True),
    ("fixed", "fixed", "green", True),
    ("still_failing", "still failing", "red", False),
    ("unresolved", "failed before, not shown to be fixed", "yellow", False),
    ("newly_flaky", "newly flaky", "yellow", True),
    ("vanished", "vanished", "yellow", True),
    ("new_warnings", "new warnings", "yellow", True),
    ("new_spills", "kernels that began to spill", "yellow", True),
    ("slower_builds", "slower builds", "yellow", True),
    ("slower_cases", "slower cases", "yellow", True),
    ("toolchains", "toolchains that changed", "cyan", True),
)
# In these lists the message names the thing that changed. In the others it is evidence.
_NAMED_BY_MESSAGE = ("new_warnings", "new_spills", "slower_builds", "toolchains")
_SHOWN_AFTER_A_RUN = 3
_SHOWN_IN_A_DIFF = 50


def change_summary(run: Run) -> list[Text]:
    """Return the lines about changes that end the summary of a run with a history."""
    if not (changes := run.changes):
        return []
    lines = []
    if changes.since is not None:
        lists = list(_format_lists(changes, in_full=False))
        heading = f"since {_run_name(changes.since, changes.commit)}:"
        lines += [Text(heading if lists else f"{heading} {_no_change(run)}", "bold"), *lists]
    elif run.fail_on_new and changes.new_failures:
        lines.append(Text("the history has no earlier run of these cells, so every failure is new"))
    if not changes.new_failures and (excused := fail_on_new_note(run)):
        lines.append(Text(excused, "bold yellow"))
    return lines


def print_diff(console: Console, old: Run, new: Run, changes: RunChanges) -> None:
    """Print every change between two runs."""
    for label, run in (("old", old), ("new", new)):
        name = f"{run.folder}, {_run_name(run.started, run.source.commit)}{_restrictions(run)}"
        console.print(Text.assemble((f"{label}: ", "bold"), one_line(name)))
    asked = {cell.id for cell in new.cells}
    if dropped := [cell.id for cell in old.cells if cell.id not in asked]:
        console.print(Text(one_line(f"cells that only the old run has: {first_few(dropped)}")))
    console.print()
    lines = [*_format_lists(changes, in_full=True)]
    console.print(*lines or [Text(_no_change(old, new))], sep="\n")


def _no_change(*runs: Run) -> str:
    return "no change in what was run" if any(map(_restrictions, runs)) else "no change"


def _restrictions(run: Run) -> str:
    """List the ways in which a run covered less than the whole matrix."""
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


def _format_lists(changes: RunChanges, *, in_full: bool) -> Iterator[Text]:
    lists = group_changes(changes)
    for name, title, style, itemized in _LISTS:
        if not (groups := lists.get(name)):
            continue
        cells = cells_of(*groups)
        yield Text.assemble((title, style), f": {len(groups)}, in {counted(len(cells), 'cell')}")
        if not (in_full or itemized):
            continue
        max_shown = _SHOWN_IN_A_DIFF if in_full else _SHOWN_AFTER_A_RUN
        for group in groups[:max_shown]:
            yield from _describe_group(name, group, in_full=in_full)
        if len(groups) > max_shown:
            command = "--json" if in_full else "`harness show RUN --json`"
            yield Text(f"  and {len(groups) - max_shown} more, which {command} lists", "dim")
    if changes.first_seen:
        yield Text(one_line(f"cells with no earlier result: {first_few(changes.first_seen)}"))


def _describe_group(name: str, group: ChangeGroup, *, in_full: bool) -> Iterator[Text]:
    first, by_message = group[0], name in _NAMED_BY_MESSAGE
    case = case_name(first) if first.binary else "the cell"
    parts = [first.message if by_message else case, _describe_values(first)]
    yield quoted_line(one_line(": ".join(filter(None, parts))))
    # The summary shows a broken cell's first error, which need not be the new error.
    if (in_full or not first.binary) and first.message and not by_message:
        yield quoted_line(one_line(first.message), indent="  ")
    cells = cells_of(group)
    count = f"{len(cells)} cells: " if cells[5:] else ""
    yield Text(one_line(f"      in {count}{first_few(cells)}"), "dim")


def _describe_values(change: RunChange) -> str:
    """Describe a change's old and new values."""
    if change.before and change.after and change.before != change.after:
        return f"{change.before} -> {change.after}"
    if change.before:
        return change.after or f"was {change.before}"
    return f"{change.after}, with no earlier result" if change.after else ""
