"""Leases what one case needs, and lets the caller start its process in the foreground."""

import os
import re
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from harness.model.errors import UsageError
from harness.model.results import CaseResult
from harness.testing.execution.start_process import start_process
from harness.testing.foreground import CaseCommand, ForegroundCase
from harness.testing.not_run import reason_not_to_run
from harness.testing.process import wrappers
from harness.testing.process.launch import TestLaunch
from harness.testing.program import TestProgram
from harness.testing.scheduling.leasing import take_lease

_PASSES_ON = re.compile(r"env |cmake -E (env|chdir) ")
_NOT_A_PROGRAM = (
    "the case runs {}, which is not one of the project's programs. To debug a program that it "
    "starts, leave out the command, and start the debugger in the shell that opens."
)


async def run_in_foreground(
    program: TestProgram, case: ForegroundCase, blocker: CaseResult | None
) -> None:
    """Start the case even if the runner would not. `blocker` is a fixture's failed set-up."""
    program = replace(program, rule=program.rules.of(case.name))
    binary, reason = program.binary, reason_not_to_run(program, blocker)
    warnings = (
        [f"in a run, the case is {reason.verdict}. {reason.message}".strip()] if reason else []
    )
    if not binary.command:
        raise UsageError(*warnings)

    def start(launch: TestLaunch) -> int:
        if binary.framework and case.name is not None and not (binary.whole and binary.cases):
            launch = binary.framework.selecting(launch, case.name)
        outer: list[str] = []
        tool = launch.sanitizer.words() if launch.sanitizer else []
        command = [*tool, *launch.prefix, *launch.command]
        if case.is_debugged:
            launch = binary.framework.breaking_at_failures(launch) if binary.framework else launch
            programs = program.context.build.project.executables()
            outer, command = _split_for_debugger(launch, programs)
            if not _is_one_of(command[0], programs):
                warnings.append(_NOT_A_PROGRAM.format(Path(command[0]).name))
        return case.start(
            CaseCommand(
                outer=outer, command=command, cwd=launch.cwd, env=launch.env, warnings=warnings
            )
        )

    lease = await take_lease(program, 0.0, cases=[case.name])
    case.exit_code, _ = await start_process(program, lease, start, [case.name])


def _split_for_debugger(
    launch: TestLaunch, programs: Container[Path]
) -> tuple[list[str], list[str]]:
    """Return the words that go before a debugger, and the command that it is to debug.

    A debugger is of use around the project's program, and not around a launcher or a checker.
    """
    is_checked = wrappers.has_checker(launch.prefix) and not wrappers.is_mpi(launch.prefix)
    words = [*(() if is_checked else launch.prefix), *launch.command]
    own = (n for n, word in enumerate(words) if _is_one_of(word, programs))
    at = next(own, 0)
    passes_on = wrappers.is_mpi(words[:at]) or _PASSES_ON.match(
        " ".join([Path(words[0]).stem, *words[1:at], ""])
    )
    return (words[:at], words[at:]) if passes_on else ([], words)


def _is_one_of(word: str, programs: Container[Path]) -> bool:
    return os.path.isabs(word) and Path(os.path.realpath(word)) in programs  # noqa: PTH117
