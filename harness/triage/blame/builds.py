"""Classifies a build failure as a compiler crash, a new warning or a rejected source."""

import re

from msgspec import structs

from harness.model.findings import Kind
from harness.triage.lab.jobs import Job
from harness.triage.lead import Inquiry, Lead
from harness.triage.symptoms import Answer

_SYMBOLS = re.compile(
    r"(?i)undefined (reference|symbol)|multiple definition|duplicate symbol|unresolved"
)
_OPTION = re.compile(r"(?i)(unrecogni[sz]ed|unknown|unsupported)[\w -]* (option|argument)")


def blame_build(inquiry: Inquiry, lead: Lead) -> None:
    """Compile the failing source again without -Werror, and classify the failure by the result."""
    cell, job = lead.example, lead.job
    assert job
    if not job.source:
        return _classify_link(inquiry, lead)
    # Compile again, because the compiler cache may have hidden a signal. This omits -Werror.
    again = inquiry.lab.compile(cell, job.output, ())
    if again.code is None:
        return inquiry.note(lead, "The failing compile could not be run outside the build.")
    if again.crash:
        lead.kind, lead.title = Kind.COMPILER_CRASH, again.crash
        lead.job = again
        return inquiry.note(lead, f"Run by itself on {lead.file}, the compiler crashes: {again.crash}")
    seen = structs.replace(inquiry.seen[cell.id], jobs=(again,))
    if job.crash:
        return inquiry.note(lead, "Run by itself, the compiler does not crash.")
    if again.code == 0 or lead.judge(seen) is not Answer.BAD:
        return _classify_warning(inquiry, lead, again)
    errors = again.diagnostics()
    if errors and not errors[0].file and _OPTION.search(errors[0].message):
        lead.kind, lead.file = Kind.UNKNOWN, None
        return inquiry.note(lead, "The compiler rejects a flag of the build, and not the source.")
    return _classify_rejection(inquiry, lead, (errors[0].flag or "") if errors else "")


def _classify_rejection(inquiry: Inquiry, lead: Lead, flag: str) -> None:
    """Record that the compiler rejects the source. `flag` is the one that its error names."""
    assert lead.job
    lead.kind = Kind.REJECTED_SOURCE
    inquiry.note(lead, "The source is rejected without -Werror too.")
    if flag.startswith(("-W", "-f")):
        waiver = f"-Wno-{flag[2:]}" if flag.startswith("-W") else flag
        if inquiry.lab.compile(lead.example, lead.job.output, [waiver]).code == 0:
            so = "so this is a rule that the compiler enforces by default"
            inquiry.note(lead, f"The source compiles with {waiver}, {so}.")


def _classify_warning(inquiry: Inquiry, lead: Lead, again: Job) -> None:
    """Record a new warning, if the error was only a warning that -Werror made fatal."""
    assert lead.job
    words = {each.message for each in lead.job.diagnostics()}
    warnings = [each for each in again.diagnostics("warning") if each.message in words]
    if warning := min(warnings, key=lambda each: each.line != lead.line, default=None):
        lead.kind = Kind.NEW_WARNING
        lead.cause = warning.flag and (warning.flag, *lead.cells)
        flag = f" ({warning.flag})" if warning.flag else ""
        inquiry.note(lead, f"Without -Werror, the error is only a warning{flag}.")
    elif again.code == 0 and "-Werror" in lead.job.text:
        lead.kind = Kind.NEW_WARNING
        inquiry.note(lead, "The source compiles without -Werror.")
    else:
        inquiry.note(lead, "Run by itself, the compiler does not give this error.")


def _classify_link(inquiry: Inquiry, lead: Lead) -> None:
    """Classify the failure of a step that compiles no source, such as a link."""
    assert lead.job
    if lead.job.crash:
        lead.kind = Kind.COMPILER_CRASH
    elif any(_SYMBOLS.search(each.message) for each in lead.job.diagnostics()):
        lead.kind = Kind.REJECTED_SOURCE
        inquiry.note(lead, f"The sources compile, but the linker cannot make {lead.job.output}.")
    else:
        inquiry.note(lead, f"The step that makes {lead.job.output} compiles no source.")
