"""Says why a test binary is not run at all."""

from dataclasses import dataclass

from harness.model.results import CaseResult, NotRunCause, Verdict, counted
from harness.testing.binary import InvalidTestRegistration
from harness.testing.ctest import properties
from harness.testing.ctest.resources import ERROR_ACTION
from harness.testing.device_sanitizer.tool import MISSING_TOOL
from harness.testing.program import TestProgram

_NOT_BUILT = (
    "the test's program was not built, or does not exist. If the build leaves its target out, "
    'write targets = ["all", "that_target"] under [project].'
)
_TAKES_NO_ARGS = (
    "a rule gives this test args, but another test builds its program, so CTest withholds its "
    'command. Narrow the rule, or write targets = ["all", "that_target"] under [project].'
)


@dataclass(frozen=True)
class NotRunReason:
    """The reason why some cases cannot run, and the verdict that they get for it."""

    verdict: Verdict
    message: str = ""
    cause: NotRunCause | None = None


def reason_not_to_run(program: TestProgram, blocker: CaseResult | None) -> NotRunReason | None:
    """Return why the program cannot run, or None. `blocker` is a fixture's failed set-up."""
    binary = program.binary
    if binary.properties.get("DISABLED"):
        return NotRunReason(Verdict.DISABLED)
    if program.rule.skip:
        return NotRunReason(Verdict.SKIPPED, f"skipped by a rule: {program.rule.skip}")
    if binary.left_out_of_ctest and not program.rule.run:
        why = (
            "CTest does not know this binary. To run it, add a [[tests]] rule "
            f'with when = {{ binary = "{binary.name}" }} and run = true.'
        )
        return NotRunReason(Verdict.NOT_RUN, why, NotRunCause.UNREGISTERED)
    if binary.command and (why := program.context.build.cannot_run or binary.cannot_run):
        return NotRunReason(Verdict.NOT_RUN, why, NotRunCause.NO_DEVICE)
    if binary.command and not program.has_devices:
        why = f"needs {counted(program.gpus, 'GPU')}; {program.usable_devices[1]}"
        return NotRunReason(Verdict.NOT_RUN, why, NotRunCause.NO_DEVICE)
    sanitizer = program.context.device_sanitizer
    if binary.command and program.gpus and sanitizer and not sanitizer.program:
        return NotRunReason(Verdict.NOT_RUN, MISSING_TOOL, NotRunCause.NO_DEVICE)
    if blocker:
        why = f"the test's fixture set-up, {blocker.binary}, has the verdict {blocker.verdict}"
        return NotRunReason(Verdict.NOT_RUN, why, blocker.cause or NotRunCause.FIXTURE)
    if not binary.command:
        return NotRunReason(Verdict.FAILED, _NOT_BUILT)
    if binary.runs_through_ctest and program.rule.args:
        return NotRunReason(Verdict.FAILED, _TAKES_NO_ARGS)
    try:
        properties.environment(binary, {})
        shortage = program.resources and program.resources.shortage()
    except InvalidTestRegistration as error:
        return NotRunReason(Verdict.FAILED, str(error))
    if program.missing_driver:
        return NotRunReason(Verdict.NOT_RUN, program.missing_driver, NotRunCause.NO_DEVICE)
    if shortage:
        skips = binary.properties.get(ERROR_ACTION) == "SKIP"
        return NotRunReason(Verdict.SKIPPED if skips else Verdict.FAILED, shortage)
    missing = None if program.runs_whole else properties.missing_file(binary)
    return NotRunReason(Verdict.FAILED, missing) if missing else None
