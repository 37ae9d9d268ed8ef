"""Tells whether a CUDA source fails to compile in the front end or in ptxas, and at what kernel."""

import re
from pathlib import Path

from harness.model.findings import FindingKind
from harness.system.process import CommandResult
from harness.triage.bisect.assemblers import AssemblerSearch
from harness.triage.bisect.kernels import kernels_that_break, name_kernels
from harness.triage.bisect.search import BAD, GOOD, OTHER, UNKNOWN, BisectVerdict
from harness.triage.experiments.device_compile import PtxasStep
from harness.triage.experiments.experiment import PtxasChoice
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.reduce.ptx_report import write_ptx_report
from harness.triage.signatures import normalise

_ERROR = re.compile(r"^ptxas.*? (?:error|fatal) +: (.*)", re.MULTILINE)
_TOO_OLD = re.compile(r"requires PTX ISA|is not defined for option|Unknown option")


def examine_device_build(triage: TriageContext, failure: TriagedFailure) -> None:
    """Find the tool at which a CUDA compile stops. If it is ptxas, try its levels and releases."""
    assert failure.step
    if not (compile := triage.runner.device_compile(failure.example, failure.step.output)):
        return None
    words, own = compile.first_pass()
    if own.ok or own.code is None:
        return None
    if not (step := PtxasStep.parse(words)):
        tool = Path(words[0]).name
        return triage.note(failure, f"The compile stops in {tool}, and not in ptxas.")
    # Two failures may share one source. The compile ends at the first, which may be the other.
    if "ptxas" not in failure.step.text:
        return None
    target = f"sm_{step.architecture}"
    triage.note(failure, f"The front end writes the PTX for {target}, and ptxas stops at it.")

    def judge(choice: PtxasChoice) -> BisectVerdict:
        done = compile.assemble(step, choice).result
        if done.ok or _ending(done) == _ending(own):
            return GOOD if done.ok else BAD
        return UNKNOWN if _TOO_OLD.search(done.output) else OTHER

    is_crash = failure.kind is FindingKind.COMPILER_CRASH
    kernels = kernels_that_break(step, own.output, judge)
    name_kernels(failure, compile, kernels)
    search = AssemblerSearch(triage, failure, step, judge)
    search.passing_level()
    good = search.passing_release(is_thorough=is_crash)
    failure.is_in_ptxas = True
    return write_ptx_report(triage, failure, compile, step, kernels, good) if is_crash else None


def _ending(done: CommandResult) -> tuple[int | None, str]:
    """Return the exit status of ptxas with its first error, which identify how it failed."""
    return done.code, normalise("".join(_ERROR.findall(done.output)[:1]))
