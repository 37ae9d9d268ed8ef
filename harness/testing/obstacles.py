"""Finds the reasons why a binary's cases get a verdict without running."""

from dataclasses import dataclass

from harness.model.results import CaseResult, Cause, Verdict, counted
from harness.testing import properties
from harness.testing.binary import BadRegistration
from harness.testing.program import Program
from harness.testing.resources import ERROR_ACTION

_NOT_BUILT = (
    "the test's program was not built, or does not exist. If the build leaves its target out, "
    'write targets = ["all", "that_target"] under [project].'
)


@dataclass(frozen=True)
class Obstacle:
    """The reason why some cases cannot run, and the verdict that they get for it."""

    verdict: Verdict
    message: str = ""
    cause: Cause | None = None


def obstacle_to(program: Program, blocker: CaseResult | None) -> Obstacle | None:
    """Return why the program cannot run, or None. `blocker` is a fixture's failed set-up."""
    binary = program.binary
    if binary.properties.get("DISABLED"):
        return Obstacle(Verdict.DISABLED)
    if binary.left_out_of_ctest and not program.rule.run:
        why = (
            "CTest knows other binaries, but not this one. To run it, add a [[tests]] rule "
            f'with when = {{ binary = "{binary.name}" }} and run = true.'
        )
        return Obstacle(Verdict.NOT_RUN, why, Cause.UNREGISTERED)
    if binary.command and (why := program.context.cannot_run or binary.cannot_run):
        return Obstacle(Verdict.NOT_RUN, why, Cause.NO_DEVICE)
    if binary.command and not program.has_devices:
        why = f"needs {counted(program.gpus, 'GPU')}; {program.context.why_no_device}"
        return Obstacle(Verdict.NOT_RUN, why, Cause.NO_DEVICE)
    if blocker:
        why = f"the test's fixture set-up, {blocker.binary}, has the verdict {blocker.verdict}"
        return Obstacle(Verdict.NOT_RUN, why, blocker.cause or Cause.FIXTURE)
    if not binary.command:
        return Obstacle(Verdict.FAILED, _NOT_BUILT)
    try:
        properties.environment(binary, {})
        shortage = program.resources and program.resources.shortage()
    except BadRegistration as error:
        return Obstacle(Verdict.FAILED, str(error))
    if shortage:
        skips = binary.properties.get(ERROR_ACTION) == "SKIP"
        return Obstacle(Verdict.SKIPPED if skips else Verdict.FAILED, shortage)
    missing = None if program.runs_whole else properties.missing_file(binary)
    return Obstacle(Verdict.FAILED, missing) if missing else None
