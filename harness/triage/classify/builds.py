"""Classifies a build failure as a compiler crash, a new warning or a rejected source."""

import re

from msgspec import structs

from harness.cmake import PROJECT_SUFFIX
from harness.model.findings import FindingKind
from harness.triage.bisect.search import BAD
from harness.triage.experiments.failed_steps import NO_COMMANDS, BuildStepResult
from harness.triage.failure import TriageContext, TriagedFailure

_SYMBOLS = re.compile(
    r"(?i)undefined (reference|symbol)|multiple definition|duplicate symbol|unresolved"
)
_OPTION = re.compile(r"(?i)(unrecogni[sz]ed|unknown|unsupported)[\w -]* (option|argument)")


def classify_build_failure(triage: TriageContext, failure: TriagedFailure) -> None:
    """Compile the failing source again without -Werror, and classify the failure by the result."""
    cell, step = failure.example, failure.step
    assert step
    if step.output.endswith(PROJECT_SUFFIX):
        return triage.note(failure, f"No source was compiled again. {NO_COMMANDS}")
    if not step.source:
        return _classify_link(triage, failure)
    # Compile again, because the compiler cache may have hidden a signal. This omits -Werror.
    again = triage.runner.compile(cell, step.output, ())
    if again.code is None:
        return triage.note(failure, "The failing compile could not be run outside the build.")
    if again.crash:
        failure.kind, failure.title = FindingKind.COMPILER_CRASH, again.crash
        failure.step = again
        return triage.note(failure, f"Compiling {failure.file} by itself crashes: {again.crash}")
    seen = structs.replace(triage.seen[cell.id], jobs=(again,))
    if step.crash:
        return triage.note(failure, "Run by itself, the compiler does not crash.")
    if again.code == 0 or failure.judge(seen) is not BAD:
        return _record_warning(triage, failure, again)
    errors = again.diagnostics()
    if errors and not errors[0].file and _OPTION.search(errors[0].message):
        failure.kind, failure.file = FindingKind.UNKNOWN, None
        return triage.note(failure, "The compiler rejects a flag of the build, and not the source.")
    return _record_rejection(triage, failure, (errors[0].flag or "") if errors else "")


def _record_rejection(triage: TriageContext, failure: TriagedFailure, flag: str) -> None:
    """Record that the compiler rejects the source. `flag` is the one that its error names."""
    assert failure.step
    failure.kind = FindingKind.REJECTED_SOURCE
    triage.note(failure, "The source is rejected without -Werror too.")
    if flag.startswith(("-W", "-f")):
        waiver = f"-Wno-{flag[2:]}" if flag.startswith("-W") else flag
        if triage.runner.compile(failure.example, failure.step.output, [waiver]).code == 0:
            so = "so this is a rule that the compiler enforces by default"
            triage.note(failure, f"The source compiles with {waiver}, {so}.")


def _record_warning(triage: TriageContext, failure: TriagedFailure, again: BuildStepResult) -> None:
    """Record a new warning, if the error was only a warning that -Werror made fatal."""
    assert failure.step
    words = {each.message for each in failure.step.diagnostics()}
    warnings = [each for each in again.diagnostics("warning") if each.message in words]
    if warning := min(warnings, key=lambda each: each.line != failure.line, default=None):
        failure.kind = FindingKind.NEW_WARNING
        failure.cause = warning.flag and (warning.flag, *failure.cells)
        flag = f" ({warning.flag})" if warning.flag else ""
        triage.note(failure, f"Without -Werror, the error is only a warning{flag}.")
    elif again.code == 0 and "-Werror" in failure.step.text:
        failure.kind = FindingKind.NEW_WARNING
        triage.note(failure, "The source compiles without -Werror.")
    else:
        triage.note(failure, "Run by itself, the compiler does not give this error.")


def _classify_link(triage: TriageContext, failure: TriagedFailure) -> None:
    """Classify the failure of a step that compiles no source, such as a link."""
    assert failure.step
    if failure.step.crash:
        failure.kind = FindingKind.COMPILER_CRASH
    elif any(_SYMBOLS.search(each.message) for each in failure.step.diagnostics()):
        failure.kind = FindingKind.REJECTED_SOURCE
        triage.note(failure, f"The sources compile, but {failure.step.output} does not link.")
    else:
        triage.note(failure, f"The step that makes {failure.step.output} compiles no source.")
