"""The searches for undefined behaviour. Each says what it found, or what it has ruled out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from harness.matrix.axes import varied
from harness.model.findings import Kind
from harness.model.matrix import Cell
from harness.triage.blame import cures
from harness.triage.blame.definitions import defined_twice
from harness.triage.lab.experiment import TAME, UNOPTIMISED, Experiment, Mix, case_of
from harness.triage.lab.sanitizers import reports_in
from harness.triage.lead import Inquiry, Lead
from harness.triage.symptoms import Answer

_UB = Kind.UNDEFINED_BEHAVIOUR
_SANITIZERS = {"undefined": "UBSan", "address": "ASan", "thread": "TSan"}
_PLACE = re.compile(r"([^\s:()]+\.\w+):(\d+)")
_DETAIL = re.compile(r"==\d+==\w+: | on (unknown )?address .*| \(pid=.*| 0x[\da-f]+ \(.*")
_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|c\+\+|cu)")
_ASSERTION = re.compile(r"/c\+\+/.*: Assertion (.*)")
_NOT_UNDEFINED = re.compile(
    r"LeakSanitizer|stack-overflow|allocation.size|out.of.memory|thread leak"
)
_PATTERN = "-ftrivial-auto-var-init=pattern"
_WARNINGS = ("-O2", "-Wall", "-Wextra", "-Wno-unknown-warning-option")
# No sanitizer sees these. What the rest point at, one would have met if it had happened.
_UNSEEN = re.compile(
    r"-W(uninitialized|sometimes-uninit|sequence-point|unsequenced|strict-aliasing|dangling(?!-else|-ref)"
    r"|return-local-addr|return-stack-address|nonnull-compare|.*undefined-(compare|bool)|restrict)"
)
_SEEN = re.compile(
    r"-W(return-type|array-bounds|aggressive-loop|use-after-free|shift-count|stringop-over)"
)
_DOUBTFUL = re.compile(r"-W(maybe-uninitialized|dangling-ref|clobbered)")


@dataclass
class Checks:
    """Each method is True if it has found the cause, which is then in the lead."""

    inquiry: Inquiry
    lead: Lead
    cell: Cell
    second: Cell
    """The same, with a compiler of another family."""
    clean: list[str] = field(default_factory=list)
    """What was tried, and showed nothing."""
    doubts: list[str] = field(default_factory=list)
    """Why the project is not cleared, even so."""
    hidden_by_sanitizer: bool = False
    clang_has_looked: bool = False
    """With its UBSan, which sees every signed overflow."""
    _have_run: set[str] = field(default_factory=set)

    def own_report(self) -> bool:
        """In a cell that has a sanitizer, its report is the failure."""
        reports = [each for result in self.lead.results for each in reports_in(result.output)]
        for report in reports[:1]:
            if not self._accept(report, "The cell's own sanitizer"):
                self.lead.kind = Kind.UNKNOWN
        return bool(reports)

    def sanitizer(self, name: str, cells: Sequence[Cell]) -> bool:
        """With the first of the cells in which it works."""
        title = _SANITIZERS[name]
        for cell in cells:
            seen = self.inquiry.lab.observe(self._under(name, cell))
            who, answer = f"{title} with {cell.compiler.name}", self.lead.judge(seen)
            if seen.reports or answer in (Answer.GOOD, Answer.BAD):
                self._have_run.add(title)
            if any(self._accept(report, who) for report in seen.reports):
                return True
            if check := _ASSERTION.search("\n".join(each.output for each in seen.results)):
                said = f"check of the standard library fails: {check[1]}"
                return self._found(_UB, f"a {said}", f"A {said}")
            if answer in (Answer.GOOD, Answer.BAD):
                if not seen.reports:
                    self.clean.append(who)
                is_clang = bool(seen.toolchain and "clang" in seen.toolchain.compiler)
                self.clang_has_looked |= is_clang and name == "undefined"
                self.hidden_by_sanitizer |= cell == self.cell and answer is Answer.GOOD
                return False
        if title not in self._have_run:
            self.doubts.append(f"{title} could not be run")
        return False

    def _under(self, sanitizer: str, cell: Cell) -> Experiment:
        """With the lead's cases alone, so that no other's report is taken for theirs."""
        lead, mix = self.lead, None
        if lead.isolation:
            # An optimiser may remove the very access that is wrong.
            more = ["-fsanitize=float-cast-overflow"] * (sanitizer == "undefined")
            mix = Mix(own=lead.isolation.own, flags=(*UNOPTIMISED, "-D_GLIBCXX_ASSERTIONS", *more))
        whole = [case for case in lead.cases if case[0] in lead.binaries and case[1] is None]
        cases = tuple(dict.fromkeys([*(case_of(r) for r in lead.results), *whole]))
        cell = varied(cell, {"sanitizer": sanitizer})
        return lead.experiment(cell, mix=mix, cases=cases, instrumented=True)

    def _accept(self, report: str, who: str) -> bool:
        files, lead = self.inquiry.files, self.lead
        headline = _DETAIL.sub("", report.partition("\n")[0])
        named = ((files.own_or_generated(file), int(n)) for file, n in _PLACE.findall(report))
        places = [(file, line) for file, line in named if file]
        fault = headline.rpartition("runtime error: ")[2]
        said = f"{who} reports {fault}"
        said += f", at {places[0][0]}:{places[0][1]}" if places else ""
        if _NOT_UNDEFINED.search(headline):
            self._aside(f"{said}. That is not undefined behaviour.")
            if "Leak" not in headline:
                self.doubts.append("a sanitizer did not get past that")
            if places and not lead.file:
                lead.file, lead.line = places[0]
            return False
        # What one operation does wrong cannot harm the code of another file. Bad memory can.
        is_local = ": runtime error: " in headline and places and _SOURCE.fullmatch(places[0][0])
        is_elsewhere = is_local and lead.isolation and lead.file not in dict(places)
        if is_elsewhere or ("signed integer overflow" in headline and self._differs_wrapping()):
            self._aside(f"{said}. That is a fault too, but not this failure's cause.")
            return False
        if places:
            lead.file, lead.line = next((p for p in places[:3] if p[0] == lead.file), places[0])
            lead.cause = places[0]
        return self._found(_UB, fault, f"{said}.")

    def _aside(self, evidence: str) -> None:
        """Once, though another sanitizer may report it too."""
        ending = evidence.partition(", at ")[2] or evidence
        if not any(each.endswith(ending) for each in self.lead.evidence):
            self.inquiry.note(self.lead, evidence)

    def _differs_wrapping(self) -> bool:
        """Whether the red cell fails, and another passes, even where overflow is defined."""
        inquiry, lead, mix = self.inquiry, self.lead, self.lead.isolation
        if lead.resists:
            tame = Mix(others=tuple(inquiry.lab.objects(self.second, lead.binaries)))
            return inquiry.ask(lead, self.second, mix=tame) is Answer.GOOD
        if not (mix and mix.donor and inquiry.with_flags(lead, ["-fwrapv"]) is Answer.BAD):
            return False
        return inquiry.ask(lead, mix.donor, mix=Mix(own=mix.own, flags=("-fwrapv",))) is Answer.GOOD

    def warnings(self, cells: Sequence[Cell]) -> bool:
        assert self.lead.isolation
        has_run = not self.doubts
        for cell, name in product(cells, self.lead.isolation.own):
            job = self.inquiry.lab.compile(cell, name, _WARNINGS)
            for each in job.diagnostics("warning"):
                if not (each.flag and (file := self.inquiry.files.own(each.file))):
                    continue
                said = f"{cell.compiler.name} warns at {file}:{each.line}: {each.message}"
                said += f" [{each.flag}]"
                if _UNSEEN.match(each.flag) or (_SEEN.match(each.flag) and not has_run):
                    self.lead.line = each.line if file == self.lead.file else None
                    return self._found(_UB, each.message, f"{said}.")
                if _DOUBTFUL.match(each.flag):
                    self.doubts.append(said)
            if job.code == 0:
                self.clean.append(f"the warnings of {cell.compiler.name}")
        return False

    def cures(self) -> bool:
        inquiry, lead = self.inquiry, self.lead
        assert lead.isolation
        if not (command := inquiry.command_of(lead)):
            self.doubts.append("its compiler's flags were not tried")
            return False
        text = cures.text_of(inquiry, lead, command)
        known = cures.for_command(command, text)
        mixes = [replace(lead.isolation, flags=(cure.flag,)) for cure in known]
        inquiry.lab.prepare([lead.experiment(self.cell, mix=mix) for mix in mixes])
        for cure in known:
            flag = cure.flag
            if (answer := inquiry.with_flags(lead, [flag])) is Answer.BAD:
                self.clean.append(flag)
            elif answer is Answer.OTHER:
                self.doubts.append(f"it fails in another way with {flag}")
            elif answer is Answer.GOOD and cure.is_seen_by_ubsan and self.clang_has_looked:
                self.doubts.append(f"{flag} makes it go away, though UBSan sees no reason")
            elif answer is Answer.GOOD and not re.search(cure.shown_by, text):
                self.doubts.append(f"{flag} makes it go away, though the source shows no reason")
            elif answer is Answer.GOOD:
                said = f"It passes with {flag}, so the code counts on {cure.counts_on}."
                return self._found(cure.kind, f"{lead.file} counts on {cure.counts_on}", said)
        return False

    def definitions(self) -> bool:
        assert self.lead.isolation
        linked = self.inquiry.lab.objects(self.cell, self.lead.binaries)
        if twice := defined_twice(self.inquiry, self.cell, self.lead.isolation.own, [*linked]):
            return self._found(_UB, twice, f"The one-definition rule is broken: {twice}.")
        return False

    def stack(self) -> bool:
        """A build that passes has its variables filled, where they may have been right by luck."""
        inquiry, lead, mix = self.inquiry, self.lead, self.lead.isolation
        assert mix
        if mix.donor:
            who, filled = mix.donor.id, Mix(own=mix.own, flags=(_PATTERN,))
            answer = inquiry.ask(lead, mix.donor, mix=filled)
        else:
            who, answer = "Its unoptimised build", inquiry.with_flags(lead, [*TAME, _PATTERN])
        if answer in (Answer.BAD, Answer.OTHER):
            so = "so it reads a variable that has no value"
            cause = f"{lead.file} reads a variable that has no value"
            return self._found(_UB, cause, f"{who} fails too with {_PATTERN}, {so}.")
        if answer is Answer.GOOD:
            self.clean.append(_PATTERN)
        return False

    def heap(self) -> bool:
        """glibc fills new memory with this byte, where it would otherwise be zero by luck."""
        if not (good := next(self.inquiry.neighbours(self.lead, self.cell), None)):
            return False
        answer = self.inquiry.ask(self.lead, good, env=(("MALLOC_PERTURB_", "165"),))
        if answer in (Answer.BAD, Answer.OTHER):
            so = "so it reads heap memory that has no value"
            cause = f"{self.lead.file or 'the program'} reads heap memory that has no value"
            return self._found(_UB, cause, f"{good.id} fails too under MALLOC_PERTURB_, {so}.")
        return False

    def _found(self, kind: Kind, cause: str, evidence: str) -> bool:
        self.lead.kind, self.lead.explanation = kind, cause
        self.inquiry.note(self.lead, evidence)
        return True
