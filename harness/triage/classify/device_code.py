"""Decides whether ptxas is why a case fails on the GPU, by swapping it and nothing else."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.model.findings import FindingKind
from harness.model.results import counted
from harness.triage.bisect.assemblers import AssemblerSearch
from harness.triage.bisect.kernels import bisect_kernels, kernels_that_differ, name_kernels
from harness.triage.bisect.search import BAD, GOOD, UNKNOWN, BisectVerdict, minimal_subset
from harness.triage.confirm import confirm_pass
from harness.triage.experiments import ptx
from harness.triage.experiments.device_compile import DeviceCompile, PtxasStep
from harness.triage.experiments.experiment import ObjectSwap, PtxasChoice
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.gpus import architectures_that_run
from harness.triage.reduce.ptx_report import write_ptx_report

_UNFUSED = ("--fmad=false",)
# Without a rounding mode, ptxas is free to fuse a product with a sum.
_MAY_FUSE = re.compile(r"\bmul(\.ftz|\.sat)*\.b?f\d")
# PTX bounds the error of the first, and leaves the order of the second open.
_INEXACT = re.compile(
    r"\b(?:div\.full|(?:div|rcp|r?sqrt)\.approx|(?:atom|red)\.\S*add\S*\.b?f\d+)[\w.]*"
)
_UNSET = re.compile(r'variable "[^"\n]*" is used before its value is set')


def examine_device_code(triage: TriageContext, failure: TriagedFailure) -> bool:
    """Swap ptxas in the suspect CUDA sources. Return whether that changes the case's result."""
    cell, runner = failure.example, triage.runner
    names = failure.isolation.own if failure.isolation else runner.objects(cell, failure.binaries)
    compiles = {name: each for name in names if (each := runner.device_compile(cell, name))}
    built = (step.architecture for each in compiles.values() for step in each.steps)
    if not (architectures := architectures_that_run(built, triage.host)):
        if compiles:
            why = "this GPU's machine code is made by the driver or at link time"
            triage.note(failure, f"ptxas was not swapped, because {why}.")
        return False
    return _PtxasSwap(triage, failure, compiles, architectures).examine()


@dataclass
class _PtxasSwap:
    """The experiments of one failure in which the same PTX is given to another ptxas."""

    triage: TriageContext
    failure: TriagedFailure
    compiles: dict[str, DeviceCompile]
    """These are the compiles of the suspect objects, by the object's name."""
    architectures: tuple[str, ...]
    _doubts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._names = [name for name in self.compiles if self._steps(name)]

    def examine(self) -> bool:
        """Try the levels and releases of ptxas, and record what follows from them."""
        triage, failure = self.triage, self.failure
        if self._judge(PtxasChoice()) is not BAD:
            self._note("ptxas was not swapped: compiled step by step, the case does not fail.")
            return False
        search = AssemblerSearch(triage, failure, self._steps(self._names[-1])[-1], self._judge)
        level = search.passing_level()
        release = search.passing_release(is_thorough=bool(level))
        if not (good := release or level):
            self._record_front_end(search)
            return False
        swap = self._swap(dict.fromkeys(self._names, good))
        passed = failure.experiment(failure.example, mix=swap)
        if confirm_pass(triage, failure, passed, f"The build with {good}") is not GOOD:
            return False
        # If an earlier triage ran the experiments, the PTX has yet to be made.
        if not all(self.compiles[name].first_pass()[1].ok for name in self._names):
            return False
        failure.is_in_ptxas = True
        name = self._find_object(good)
        kernels = self._find_kernels(name, [*filter(None, (level, release))]) if name else []
        if not self._depends_on_fusing(good):
            self._conclude(name, kernels, release, search.own_version)
        return True

    def _conclude(
        self, name: str | None, kernels: Sequence[str], release: PtxasChoice | None, version: str
    ) -> None:
        """Record a miscompilation of this object, unless any doubt about the project remains."""
        failure = self.failure
        subject = " in ".join(filter(None, [failure.kernel, failure.file])) or "the device code"
        if not release:
            self._doubts.append("no other release of ptxas passes on the same PTX")
        if not name:
            self._doubts.append("no single source accounts for the failure")
        else:
            self._gather_doubts(name, kernels)
        if name and release:
            self._note_relabelling(name, release)
        if self._doubts or not name:
            failure.explanation = f"the result of {subject} depends on how ptxas assembles it"
            self._note(f"A fault in the project is not ruled out: {'; '.join(self._doubts)}.")
            return
        failure.kind, failure.cause = FindingKind.WRONG_CODE, (failure.file, *kernels)
        failure.explanation = f"ptxas {version} miscompiles {subject}"
        compile, step = self.compiles[name], self._steps(name)[-1]
        write_ptx_report(self.triage, failure, compile, step, kernels, release)

    def _steps(self, name: str) -> list[PtxasStep]:
        """Return the ptxas steps of an object whose code a GPU of this host runs."""
        return [s for s in self.compiles[name].steps if s.architecture in self.architectures]

    def _swap(self, choices: dict[str, PtxasChoice]) -> ObjectSwap:
        aimed = ((n, replace(c, architectures=self.architectures)) for n, c in choices.items())
        return replace(self.failure.isolation or ObjectSwap(), assembled=tuple(aimed))

    def _ask(self, choices: dict[str, PtxasChoice]) -> BisectVerdict:
        return self.triage.ask(self.failure, self.failure.example, mix=self._swap(choices))

    def _judge(self, choice: PtxasChoice) -> BisectVerdict:
        """Return whether the failure occurs when all suspect objects have the chosen ptxas."""
        return self._ask(dict.fromkeys(self._names, choice))

    def _record_front_end(self, search: AssemblerSearch) -> None:
        """Record that a toolkit passes although its ptxas alone does not, if that was seen."""
        failure = self.failure
        if same := [
            name for name in failure.good_toolkits or () if search.verdicts.get(name) is BAD
        ]:
            subject = failure.file or "the result"
            failure.explanation = f"{subject} differs between releases of CUDA, but not by ptxas"
            self._note(
                f"CUDA {same[-1]} passes, but its ptxas alone does not. So the difference is in "
                "the front end, the headers or the libraries, and not in ptxas."
            )

    def _find_object(self, good: PtxasChoice) -> str | None:
        """Return the object that has to keep the cell's ptxas for the case to fail."""

        def fail(usual: Sequence[str]) -> bool | None:
            answer = self._ask({name: good for name in self._names if name not in usual})
            return None if answer is UNKNOWN else answer is BAD

        found = minimal_subset(self._names, fail) if self._names[1:] else self._names
        if not found or found[1:]:
            return None
        source = self.triage.runner.objects(self.failure.example)[found[0]]
        self.failure.file = self.triage.files.name(source)
        return found[0]

    def _find_kernels(self, name: str, goods: Sequence[PtxasChoice]) -> list[str]:
        """Find and record the kernels of an object that fail with the cell's own ptxas."""
        compile, step = self.compiles[name], self._steps(name)[-1]
        total = len([*ptx.kernels_in(step.text)])
        suspects = min((kernels_that_differ(compile, step, good) for good in goods), key=len)
        if len(suspects) == 1:
            name_kernels(self.failure, compile, suspects)
            if total > 1:
                self._note(f"Of {total} kernels, only {self.failure.kernel} gets other code.")
            return suspects

        def judge(mix: PtxasChoice) -> BisectVerdict:
            others = dict.fromkeys(self._names, replace(mix, kernels_as_usual=None))
            return self._ask(others | {name: mix})

        for good in goods if suspects else ():
            found = bisect_kernels(suspects, good, judge)
            if found:
                name_kernels(self.failure, compile, found)
                self._note(
                    f"The case passes with {counted(total, 'kernel')} from {good}, and fails "
                    f"when only {self.failure.kernel} is assembled as usual."
                )
                return found
        if suspects:
            self._note(f"None was singled out among {counted(len(suspects), 'kernel')}.")
        return []

    def _depends_on_fusing(self, good: PtxasChoice) -> bool:
        """Record a legitimate difference and return True, if it vanishes once nothing is fused."""
        steps = (step for name in self._names for step in self._steps(name))
        if not any(_MAY_FUSE.search(step.text) for step in steps):
            return False
        own = self._judge(PtxasChoice(flags=_UNFUSED))
        other = self._judge(replace(good, flags=(*good.flags, *_UNFUSED)))
        if (own, other) == (BAD, GOOD):
            self._note(f"That stays so with {_UNFUSED[0]}, so fused arithmetic is not the cause.")
        elif own is other and own in (GOOD, BAD):
            failure, how = self.failure, "passes" if own is GOOD else "fails"
            self._note(f"With {_UNFUSED[0]}, the case {how} with either ptxas.")
            if not failure.is_intermittent:
                failure.kind = FindingKind.BEHAVIOUR_DIFFERS
                subject = failure.kernel or failure.file or "the device code"
                failure.explanation = f"{subject} relies on which operations ptxas fuses"
            return True
        else:
            self._doubts.append("fused arithmetic could not be ruled out")
        return False

    def _gather_doubts(self, name: str, kernels: Sequence[str]) -> None:
        """List the reasons why two correct assemblers might disagree on these kernels."""
        compile, text = self.compiles[name], self._steps(name)[-1].text
        if not self.failure.device_is_clean:
            self._doubts.append("not all four tools of compute-sanitizer ran and found nothing")
        if self.failure.is_intermittent:
            self._doubts.append("the failure is intermittent, and other timing can hide a race")
        if inexact := _INEXACT.search(ptx.with_only(text, kernels) if kernels else text):
            self._doubts.append(f"the PTX has {inexact[0]}, whose result is not exactly defined")
        if unset := _UNSET.search(compile.first_pass()[1].output):
            self._doubts.append(f"nvcc warns that {unset[0]}")

    def _note_relabelling(self, name: str, release: PtxasChoice) -> None:
        """Say so if the other release got the PTX under another version."""
        if version := self.compiles[name].assemble(self._steps(name)[-1], release).relabelled:
            self._note(f"For {release}, only the PTX's .version was lowered, to {version}.")

    def _note(self, evidence: str) -> None:
        self.triage.note(self.failure, evidence)
