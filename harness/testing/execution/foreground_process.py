"""Leases what one case needs, and lets the caller start its process in the foreground."""

from dataclasses import replace

from harness.model.errors import UsageError
from harness.model.results import CaseResult
from harness.testing.execution.start_process import start_process
from harness.testing.foreground import CaseCommand, ForegroundCase
from harness.testing.process import wrappers
from harness.testing.process.launch import TestLaunch
from harness.testing.program import TestProgram, reason_not_to_run
from harness.testing.scheduling.leasing import take_lease


async def run_in_foreground(
    program: TestProgram, case: ForegroundCase, blocker: CaseResult | None
) -> None:
    """Start the case even if the runner would not. `blocker` is a fixture's failed set-up."""
    program = replace(program, rule=program.rules.of(case.name))
    binary, reason = program.binary, reason_not_to_run(program, blocker)
    warning = f"in a run, the case is {reason.verdict}. {reason.message}".strip() if reason else ""
    if not binary.command:
        raise UsageError(warning)

    def start(launch: TestLaunch) -> int:
        prefix = launch.prefix
        if binary.framework and case.name is not None and not (binary.whole and binary.cases):
            launch = binary.framework.selecting(launch, case.name)
        if binary.framework and case.is_debugged:
            launch = binary.framework.breaking_at_failures(launch)
        # A debugger is of use around each rank's program, and not around a launcher or a checker.
        outer = prefix if case.is_debugged and wrappers.is_mpi(prefix) else ()
        is_replaced = outer or (case.is_debugged and wrappers.has_checker(prefix))
        command = [*(() if is_replaced else prefix), *launch.command]
        return case.start(
            CaseCommand(
                outer=outer, command=command, cwd=launch.cwd, env=launch.env, warning=warning
            )
        )

    lease = await take_lease(program, 0.0, cases=[case.name])
    case.exit_code, _ = await start_process(program, lease, start, [case.name])
