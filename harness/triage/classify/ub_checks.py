"""The checks for undefined behaviour. Each records what it found, or what it has ruled out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from harness.matrix import vary_cell
from harness.model.findings import FindingKind
from harness.model.matrix import Cell
from harness.triage.bisect.search import BAD, GOOD, OTHER
from harness.triage.classify import ub_flags
from harness.triage.classify.odr import find_odr_violation
from harness.triage.confirm import confirm_pass
from harness.triage.experiments.compile_command import CONSERVATIVE_FLAGS, UNOPTIMISED
from harness.triage.experiments.experiment import Experiment, ObjectSwap
from harness.triage.experiments.sanitizers import reports_in
from harness.triage.failure import TriageContext, TriagedFailure

_UB = FindingKind.UNDEFINED_BEHAVIOUR
_SANITIZERS = {"undefined": "UBSan", "address": "ASan", "thread": "TSan"}
_LOCATION = re.compile(r"([^\s:()]+\.\w+):(\d+)")
_DETAIL = re.compile(r"==\d+==\w+: | on (unknown )?address .*| \(pid=.*| 0x[\da-f]+ \(.*")
_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|c\+\+|cu)")
_ASSERTION = re.compile(r"/c\+\+/.*: Assertion (.*)")
_NOT_UB = re.compile(r"LeakSanitizer|stack-overflow|allocation.size|out.of.memory|thread leak")
_PATTERN = "-ftrivial-auto-var-init=pattern"
_WARNINGS = ("-O2", "-Wall", "-Wextra", "-Wno-unknown-warning-option")
# No sanitizer detects what these warnings point at, so they count as evidence by themselves.
_UNCHECKED = re.compile(
    r"-W(uninitialized|sometimes-uninit|sequence-point|unsequenced|strict-aliasing|dangling(?!-else|-ref)"
    r"|return-local-addr|return-stack-address|nonnull-compare|.*undefined-(compare|bool)|restrict)"
)
# A sanitizer would have reported these had they happened, so they count only if it could not run.
_CHECKED = re.compile(
    r"-W(return-type|array-bounds|aggressive-loop|use-after-free|shift-count|stringop-over)"
)
_DOUBTFUL = re.compile(r"-W(maybe-uninitialized|dangling-ref|clobbered)")


@dataclass
class UndefinedBehaviourChecks:
    """The checks for undefined behaviour in one failure.

    A check that finds the cause records it in the failure, and returns True.
    """

    triage: TriageContext
    failure: TriagedFailure
    cell: Cell
    other_family: Cell
    """This is the same cell with a compiler of another family."""
    clean: list[str] = field(default_factory=list)
    """These checks were run, and found nothing."""
    doubts: list[str] = field(default_factory=list)
    """These are the reasons why a fault in the project is still not ruled out."""
    hidden_by_sanitizer: bool = False
    clang_has_looked: bool = False
    """If true, clang's UBSan has run. Unlike gcc's, it detects every signed overflow."""
    _have_run: set[str] = field(default_factory=set)

    def own_report(self) -> bool:
        """Take the sanitizer report in the case's own output as the cause, if there is one."""
        reports = [each for result in self.failure.results for each in reports_in(result.output)]
        for report in reports[:1]:
            if not self._accept_report(report, "The cell's own sanitizer"):
                self.failure.kind = FindingKind.UNKNOWN
        return bool(reports)

    def sanitizer(self, name: str, cells: Sequence[Cell]) -> bool:
        """Run the cases under a sanitizer, in the first of the cells in which it works."""
        title = _SANITIZERS[name]
        for cell in cells:
            seen = self.triage.observe(self.failure, self._sanitizer_experiment(name, cell))
            who, answer = f"{title} with {cell.compiler.name}", self.failure.judge(seen)
            if seen.reports or answer in (GOOD, BAD):
                self._have_run.add(title)
            if any(self._accept_report(report, who) for report in seen.reports):
                return True
            if check := _ASSERTION.search("\n".join(each.output for each in seen.results)):
                words = f"check of the standard library fails: {check[1]}"
                return self._found(_UB, f"a {words}", f"A {words}")
            if answer in (GOOD, BAD):
                if not seen.reports:
                    self.clean.append(who)
                is_clang = bool(seen.toolchain and "clang" in seen.toolchain.compiler)
                self.clang_has_looked |= is_clang and name == "undefined"
                self.hidden_by_sanitizer |= cell == self.cell and answer is GOOD
                return False
        if title not in self._have_run:
            self.doubts.append(f"{title} could not be run")
        return False

    def _sanitizer_experiment(self, sanitizer: str, cell: Cell) -> Experiment:
        """Return a sanitizer experiment of only this failure's cases, so any report is theirs."""
        failure, swap = self.failure, None
        if failure.isolation:
            # An optimiser may remove the very access that is wrong.
            more = ["-fsanitize=float-cast-overflow"] * (sanitizer == "undefined")
            flags = (*UNOPTIMISED, "-D_GLIBCXX_ASSERTIONS", *more)
            swap = ObjectSwap(own=failure.isolation.own, flags=flags)
        cell = vary_cell(cell, {"sanitizer": sanitizer})
        return failure.experiment(cell, mix=swap, cases=failure.own_cases, instrumented=True)

    def _accept_report(self, report: str, who: str) -> bool:
        """Record a report as the cause and return True, or note why it is not the cause."""
        files, failure = self.triage.files, self.failure
        headline = _DETAIL.sub("", report.partition("\n")[0])
        named = ((files.own_or_generated(file), int(n)) for file, n in _LOCATION.findall(report))
        places = [(file, line) for file, line in named if file]
        fault = headline.rpartition("runtime error: ")[2]
        words = f"{who} reports {fault}"
        words += f", at {places[0][0]}:{places[0][1]}" if places else ""
        if _NOT_UB.search(headline):
            self._note_unrelated(f"{words}. That is not undefined behaviour.")
            if "Leak" not in headline:
                self.doubts.append("a sanitizer stopped early, at an unrelated report")
            if places and not failure.file:
                failure.file, failure.line = places[0]
            return False
        # One undefined operation cannot affect the code of another file, but a memory error can.
        is_local = ": runtime error: " in headline and places and _SOURCE.fullmatch(places[0][0])
        is_elsewhere = is_local and failure.isolation and failure.file not in dict(places)
        if is_elsewhere or ("signed integer overflow" in headline and self._differs_with_fwrapv()):
            self._note_unrelated(f"{words}. That is a fault too, but not this failure's cause.")
            return False
        if places:
            in_suspect = (place for place in places[:3] if place[0] == failure.file)
            failure.file, failure.line = next(in_suspect, places[0])
            failure.cause = places[0]
        return self._found(_UB, fault, f"{words}.")

    def _note_unrelated(self, evidence: str) -> None:
        """Note a report that is not the cause, unless another sanitizer has reported it too."""
        ending = evidence.partition(", at ")[2] or evidence
        if not any(each.endswith(ending) for each in self.failure.evidence):
            self.triage.note(self.failure, evidence)

    def _differs_with_fwrapv(self) -> bool:
        """Return whether the red cell fails and another passes even when overflow is defined."""
        triage, failure, swap = self.triage, self.failure, self.failure.isolation
        if failure.fails_unoptimised:
            objects = tuple(triage.runner.objects(self.other_family, failure.binaries))
            return triage.ask(failure, self.other_family, mix=ObjectSwap(others=objects)) is GOOD
        if not (swap and swap.donor and triage.with_flags(failure, ["-fwrapv"]) is BAD):
            return False
        wrapping = ObjectSwap(own=swap.own, flags=("-fwrapv",))
        return triage.ask(failure, swap.donor, mix=wrapping) is GOOD

    def warnings(self, cells: Sequence[Cell]) -> bool:
        """Look for undefined behaviour in the suspect sources, with more compiler warnings."""
        assert self.failure.isolation
        has_run = not self.doubts
        for cell, name in product(cells, self.failure.isolation.own):
            step = self.triage.runner.compile(cell, name, _WARNINGS)
            for each in step.diagnostics("warning"):
                if not (each.flag and (file := self.triage.files.own(each.file))):
                    continue
                words = f"{cell.compiler.name} warns at {file}:{each.line}: {each.message}"
                words += f" [{each.flag}]"
                if _UNCHECKED.match(each.flag) or (_CHECKED.match(each.flag) and not has_run):
                    self.failure.line = each.line if file == self.failure.file else None
                    return self._found(_UB, each.message, f"{words}.")
                if _DOUBTFUL.match(each.flag):
                    self.doubts.append(words)
            if step.code == 0:
                self.clean.append(f"the warnings of {cell.compiler.name}")
        return False

    def try_flags(self) -> bool:
        """Try each diagnostic flag on the suspect sources, to find what the code relies on."""
        triage, failure = self.triage, self.failure
        assert failure.isolation
        if not (command := triage.command_of(failure)):
            self.doubts.append("no diagnostic flags could be tried with this compiler")
            return False
        text = ub_flags.text_of(triage, failure, command)
        known = ub_flags.for_command(command, text)
        swaps = [replace(failure.isolation, flags=(each.flag,)) for each in known]
        triage.runner.prepare([failure.experiment(self.cell, mix=swap) for swap in swaps])
        for each in known:
            flag = each.flag
            if (answer := triage.with_flags(failure, [flag])) is BAD:
                self.clean.append(flag)
            elif answer is OTHER:
                self.doubts.append(f"the case fails in another way with {flag}")
            elif answer is GOOD and each.is_seen_by_ubsan and self.clang_has_looked:
                self.doubts.append(f"{flag} fixes the case, though UBSan reports nothing")
            elif answer is GOOD and not re.search(each.shown_by, text):
                self.doubts.append(f"{flag} fixes the case, though the source shows no reason")
            elif answer is GOOD:
                words = f"The case passes with {flag}, so the code relies on {each.relies_on}."
                return self._found(each.kind, f"{failure.file} relies on {each.relies_on}", words)
        return False

    def odr(self) -> bool:
        """Look for an inline function that breaks the one-definition rule."""
        if twice := find_odr_violation(self.triage, self.failure):
            return self._found(_UB, twice, f"The one-definition rule is broken: {twice}.")
        return False

    def stack(self) -> bool:
        """Fill the stack variables of a passing build, to expose reads of uninitialised ones."""
        triage, failure, swap = self.triage, self.failure, self.failure.isolation
        assert swap
        if swap.donor:
            who, filled = swap.donor.id, ObjectSwap(own=swap.own, flags=(_PATTERN,))
            answer = triage.ask(failure, swap.donor, mix=filled)
        else:
            who = "The unoptimised build"
            answer = triage.with_flags(failure, [*CONSERVATIVE_FLAGS, _PATTERN])
        if answer in (BAD, OTHER):
            cause = f"{failure.file} reads an uninitialised variable"
            return self._found(_UB, cause, f"{who} fails too with {_PATTERN}, so {cause}.")
        if answer is GOOD:
            self.clean.append(_PATTERN)
        return False

    def heap(self) -> bool:
        """Have glibc fill new heap memory in a passing cell, where it may be zero by luck."""
        if not (good := next(self.triage.neighbours(self.failure, self.cell), None)):
            return False
        answer = self.triage.ask(self.failure, good, env=(("MALLOC_PERTURB_", "165"),))
        plain = self.failure.experiment(good)
        if (
            answer in (BAD, OTHER)
            and confirm_pass(self.triage, self.failure, plain, good.id) is GOOD
        ):
            cause = f"{self.failure.file or 'the program'} reads uninitialised heap memory"
            return self._found(_UB, cause, f"{good.id} fails too under MALLOC_PERTURB_: {cause}.")
        return False

    def _found(self, kind: FindingKind, cause: str, evidence: str) -> bool:
        self.failure.kind, self.failure.explanation = kind, cause
        self.triage.note(self.failure, evidence)
        return True
