"""What every report says about one failure: the evidence, and the command that repeats it."""

import glob
import re
import sys

from harness.model.results import CaseResult, CellResult, CellStatus, Run, list_names
from harness.report.analysis.failure_groups import FailureGroup
from harness.report.text import one_line, printable
from harness.system.process import command_line

_EXCERPT_LINES = 20
_CHECKS_SHOWN = 3
_MAX_NAMES = 40
_MAX_EXCERPT = 4000
_FAILURE = re.compile(r"(?i)fail|error|mismatch|wrong|assert|abort|not ok|fatal|panic|incorrect")
_TOTAL = re.compile(r"(?i)^\W*(\d+(/| of )?\d* (\w+ )?(fail|error)|(fail\w*|errors)\W*\d*\W*$)")
_ALL_CLEAR = re.compile(r"(?i)\b(0|no) (\w+ )?(fail|error|mismatch)|\b(ok|pass(ed)?)\b(?<!not ok)")
_FAILED_CHECK = re.compile(r"(?i)^\W*(fail(ed|ure)?|not ok)\b|\bfailed\W*$")
_SANITIZER = re.compile(r"Sanitizer:|: runtime error: |^========= (?!COMPUTE)\S")
# A copied command cannot hold what reports escape. On Windows it also cannot hold what cmd or
# PowerShell interprets, inside quotes or outside them.
_SHELL_SPECIAL = "\"'`$%!^&|<>;(){}@\u2018-\u201e" if sys.platform == "win32" else ""
_UNCOPYABLE = re.compile(rf"[\x00-\x1f\x7f-\x9f{_SHELL_SPECIAL}]|(?<=#)#")


def case_output_lines(result: CaseResult) -> list[str]:
    """Return a case's own lines of output, without those of the earlier cases in its batch."""
    return result.output.rpartition(f"[ RUN      ] {result.case}\n")[2].splitlines()


def find_failure_lines(result: CaseResult) -> list[str]:
    """Return the lines of a case's output that report a failure, whatever its framework.

    Failed checks come first, because a test of error handling prints many errors on purpose.
    """
    lines = case_output_lines(result)
    found = [line for line in lines if _FAILURE.search(line) and not _ALL_CLEAR.search(line)]
    found = [line for line in found if not _TOTAL.search(line)] or found
    found = [line for line in found if "Sanitizer" in line][:1] or found
    return sorted(found, key=lambda line: not _FAILED_CHECK.search(line))


def failure_evidence(result: CaseResult, max_lines: int) -> str:
    """Return the framework's message for a failure, and the output if that message says little."""
    message, lines = result.own_message, result.output.strip().splitlines()
    report = next((n for n, line in enumerate(lines) if _SANITIZER.search(line)), None)
    if report is not None:
        return "\n".join([message, *lines[report:]])
    if "\n" in message:
        return message
    last = lines[-max_lines:]
    checks = filter(_FAILED_CHECK.search, find_failure_lines(result)[:_CHECKS_SHOWN])
    if len(lines) > max_lines and (earlier := [line for line in checks if line not in last]):
        last = [*earlier, "...", *last[len(earlier) + 1 :]]
    return "\n".join([message, *last])


def failure_excerpt(group: FailureGroup, cell: CellResult) -> str:
    """Return what the compiler or the test printed for a group of failures, in one cell."""
    if results := group.cells[cell.id]:
        text = failure_evidence(results[0], _EXCERPT_LINES)
    else:
        errors = cell.with_severity("error")
        same = (e.text for e in errors if e.line == group.line and e.message[:40] in group.title)
        text = next(same, "") or cell.reason or ""
    lines = printable(text[:_MAX_EXCERPT]).strip().split("\n")
    if len(lines) > _EXCERPT_LINES or len(text) > _MAX_EXCERPT:
        lines = [*lines[:_EXCERPT_LINES], "..."]
    return "\n".join(lines) or group.title


def describe_unbuilt(cell: CellResult) -> dict[str, str]:
    """Describe what a failed build kept from being built or run, with a label for each kind."""
    if cell.status is not CellStatus.BUILD_FAILED:
        return {}
    programs = [name for name in cell.unbuilt if name not in cell.never_ran]
    lists = {"never ran": cell.never_ran, "not built": programs}
    texts = {label: one_line(list_names(each, _MAX_NAMES)) for label, each in lists.items() if each}
    was_tested = any(result.is_test for result in cell.tests)
    return texts or ({} if was_tested else {"never ran": "all of its tests"})


def reproduce_command(run: Run, cell: CellResult, result: CaseResult | None = None) -> str | None:
    """Return the command that repeats a cell or one case of it.

    Return None for a cell from another tool's JUnit file, which the harness did not run.
    """
    own = run.command if cell.command is None else cell.command
    if not cell.axes or not own:
        return None
    command = one_line(command_line([*own, "-k", cell.id]))
    flags = result and case_flags(result.binary, result.case, result.fails_after)
    return f"{command} {flags}" if flags else command


def case_flags(binary: str, case: str | None, fails_after: tuple[str, ...]) -> str:
    """Return the flags that select one case, and the binaries that it fails after."""
    names = map(copyable_glob, fails_after or [case or binary])
    flags = [word for name in names for word in ("--filter", name)]
    # Only on one core do several tests run in CTest's order.
    in_order = ["-j", "1"] if fails_after else []
    return one_line(command_line([*flags, *in_order]))


def is_copyable(name: str) -> bool:
    """Say whether a name survives being copied from a report into a shell."""
    return not _UNCOPYABLE.search(name)


def copyable_glob(name: str) -> str:
    """Return a glob for a name, with a wildcard for each character that could not be copied."""
    return _UNCOPYABLE.sub("?", glob.escape(name))
