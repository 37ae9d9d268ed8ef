"""Writes the `harness shell` command that takes the user from a failed case to a debugger."""

import sys
from collections import Counter
from collections.abc import Container, Iterable

from harness.model.results import CaseResult, CellResult, Run
from harness.report.analysis.evidence import copyable_glob, is_copyable, reproduce_command
from harness.report.text import one_line
from harness.system.process import command_line

_DEBUGGER = {"darwin": "lldb --", "win32": "devenv /debugexe"}.get(sys.platform, "gdb --args")


def shell_command(run: Run, cell: CellResult, directory: str | None) -> str | None:
    """Return the command that opens a shell in a cell, or None if the harness did not build it.

    Without the run's `directory`, and for a cell that was built elsewhere, the command is for the
    latest run, and so has to follow the one that reproduces the failure.
    """
    is_from_archive = (cell.command or run.command)[:2] == ("harness", "test")
    if is_from_archive or not reproduce_command(run, cell):
        return None
    report = ["--report", directory] if directory and is_built_here(cell) else []
    return one_line(command_line(["harness", "shell", cell.id, *report]))


def is_built_here(cell: CellResult) -> bool:
    """Say whether the machine that wrote a cell's results has also built the cell."""
    return not cell.machines and cell.command is None


def names_in_several_binaries(results: Iterable[CaseResult]) -> set[str]:
    """Return the names of the cases that are red in more than one binary."""
    red = {(result.binary, result.case) for result in results if result.is_red}
    return {case for case, n in Counter(case for _, case in red).items() if case and n > 1}


def debugger_flags(result: CaseResult, ambiguous: Container[str]) -> str:
    """Return the rest of a shell command, which starts the debugger on a case.

    The result of a check or a step has no case to debug, and gets an empty string.
    """
    if result.stage:
        return ""
    # A case that passes alone has to be debugged with the cases before it.
    name = result.binary if result.fails_after else result.case or result.binary
    flags = ["--case", name, *(["--binary", result.binary] if name in ambiguous else [])]
    words = [word if is_copyable(word) else copyable_glob(word) for word in flags]
    return f"{one_line(command_line(words))} -- {_DEBUGGER}"


def debug_command(
    run: Run, cell: CellResult, result: CaseResult, directory: str | None
) -> str | None:
    """Return the command that starts a debugger on a case. `directory` is as in `shell_command`."""
    command = None if result.stage else shell_command(run, cell, directory)
    return command and f"{command} {debugger_flags(result, names_in_several_binaries(cell.tests))}"
