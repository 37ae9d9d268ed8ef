"""What every report says of one failure: the evidence, and the command that repeats it."""

import glob
import re
import sys
from collections.abc import Sequence

from harness.model.results import CaseResult, CellResult, Run, Status
from harness.report.causes import Fault
from harness.report.complaints import complaining_lines, is_failed_check
from harness.report.text import one_line, printable
from harness.system.process import command_line

_EXCERPT_LINES = 20
_CHECKS_SHOWN = 3
_NAMED = 40
_LONGEST_EXCERPT = 4000
_SANITIZER = re.compile(r"Sanitizer:|: runtime error: ")
# What reports do not print as it is; and on Windows, what cmd or PowerShell obeys within quotes or
# for want of them.
_OBEYED = "\"'`$%!^&|<>;(){}@\u2018-\u201e" if sys.platform == "win32" else ""
_UNCOPYABLE = re.compile(rf"[\x00-\x1f\x7f-\x9f{_OBEYED}]|(?<=#)#")


def evidence(result: CaseResult, most_lines: int) -> str:
    """The framework's own message; where there is only an exit status, the output too."""
    message, lines = result.own_message, result.output.strip().splitlines()
    report = next((n for n, line in enumerate(lines) if _SANITIZER.search(line)), None)
    if report is not None:
        return "\n".join([message, *lines[report:]])
    if "\n" in message:
        return message
    last = lines[-most_lines:]
    checks = filter(is_failed_check, complaining_lines(result)[:_CHECKS_SHOWN])
    if len(lines) > most_lines and (earlier := [line for line in checks if line not in last]):
        last = [*earlier, "...", *last[len(earlier) + 1 :]]
    return "\n".join([message, *last])


def excerpt(fault: Fault, cell: CellResult) -> str:
    """What the compiler or the test said, in that cell."""
    if results := fault.cells[cell.id]:
        text = evidence(results[0], _EXCERPT_LINES)
    else:
        errors = (each for each in cell.diagnostics if each.severity == "error")
        same = (e.text for e in errors if e.line == fault.line and e.message[:40] in fault.title)
        text = next(same, "") or cell.reason or ""
    lines = printable(text[:_LONGEST_EXCERPT]).strip().split("\n")
    if len(lines) > _EXCERPT_LINES or len(text) > _LONGEST_EXCERPT:
        lines = [*lines[:_EXCERPT_LINES], "..."]
    return "\n".join(lines) or fault.title


def left_out(cell: CellResult) -> dict[str, str]:
    """Say what a failed build has kept from running, by a label for each kind."""
    if cell.status is not Status.BUILD_FAILED:
        return {}
    programs = [name for name in cell.unbuilt if name not in cell.never_ran]
    lists = {"never ran": cell.never_ran, "not built": programs}
    said = {label: _listed(names) for label, names in lists.items() if names}
    return said or ({} if cell.tests else {"never ran": "all of its tests"})


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if names[_NAMED:] else ""
    return one_line(", ".join(names[:_NAMED]) + more)


def reproduction(run: Run, cell: CellResult, result: CaseResult | None = None) -> str | None:
    """None for a cell from foreign JUnit, which the harness did not run."""
    own = run.command if cell.command is None else cell.command
    if not cell.axes or not own:
        return None
    command = one_line(command_line([*own, "-k", cell.id]))
    return (
        f"{command} {case_option(result.binary, result.case, result.fails_after)}"
        if result
        else command
    )


def case_option(binary: str, case: str | None, fails_after: tuple[str, ...]) -> str:
    """Return the flags that narrow a cell's command to one case, and to what it takes to fail."""
    names = (_UNCOPYABLE.sub("?", glob.escape(name)) for name in fails_after or [case or binary])
    flags = [word for name in names for word in ("--filter", name)]
    # Only on one core do several tests run in CTest's order.
    in_order = ["-j", "1"] if fails_after else []
    return one_line(command_line([*flags, *in_order]))
