"""The searches for undefined behaviour. Each says what it found, or what it has ruled out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.matrix.axes import varied
from harness.model.findings import Kind
from harness.model.matrix import Cell
from harness.triage.bisect.passes import command_of, with_flags
from harness.triage.blame.definitions import defined_twice
from harness.triage.lab.experiment import UNOPTIMISED, Experiment, Mix
from harness.triage.lab.sanitizers import reports_in
from harness.triage.lead import Inquiry, Lead
from harness.triage.symptoms import Answer

_UB, _DIFFERS = Kind.UNDEFINED_BEHAVIOUR, Kind.BEHAVIOUR_DIFFERS
_SANITIZERS = {"undefined": "UBSan", "address": "ASan", "thread": "TSan"}
_PLACE = re.compile(r"([^\s:()]+\.\w+):(\d+)")
_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|c\+\+|cu)")
_ASSERTION = re.compile(r"/c\+\+/.*: Assertion (.*)")
_NOT_UNDEFINED = re.compile(
    r"LeakSanitizer|stack-overflow|allocation-size|out.of.memory|thread leak"
)
# Each with what it tells of the source, if it makes the failure go away.
_CURES = {
    "-fwrapv": (_UB, "signed overflow"),
    "-fno-strict-aliasing": (_UB, "reading an object through a pointer of another type"),
    "-fno-delete-null-pointer-checks": (_UB, "a null pointer that has been used, or is `this`"),
    "-fno-strict-overflow": (_UB, "a pointer that overflows"),
    "-fno-lifetime-dse": (_UB, "an object's memory before or after its lifetime"),
    "-fno-finite-loops": (_UB, "a loop that makes no progress"),
    "-ftrivial-auto-var-init=zero": (_UB, "a variable that has no value yet"),
    "-ffp-contract=off": (_DIFFERS, "floating-point operations not being fused"),
    "-fno-fast-math": (_DIFFERS, "exact floating point, which -ffast-math gives up"),
    "-fno-char8_t": (_DIFFERS, "u8 literals being of char, as they were before C++20"),
}
_WRAPPING = ("-fwrapv", "-fno-strict-overflow")
_DEVICE_CURES = {"--fmad=false": _CURES["-ffp-contract=off"]}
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

    def own_report(self) -> bool:
        """In a cell that has a sanitizer."""
        reports = [each for result in self.lead.results for each in reports_in(result.output)]
        return any(self._accept(report, "The cell's own sanitizer") for report in reports[:1])

    def sanitizer(self, name: str, cells: Sequence[Cell]) -> bool:
        """With the first of the cells in which it works."""
        title = _SANITIZERS[name]
        for cell in cells:
            seen = self.inquiry.lab.observe(self._under(name, cell))
            who = f"{title} with {cell.compiler.name}"
            if any(self._accept(report, who) for report in seen.reports):
                return True
            if check := _ASSERTION.search("\n".join(each.output for each in seen.results)):
                return self._found(_UB, f"A check of the standard library fails: {check[1]}")
            if (answer := self.lead.judge(seen)) in (Answer.GOOD, Answer.BAD):
                self.clean.append(who)
                is_clang = bool(seen.toolchain and "clang" in seen.toolchain.compiler)
                self.clang_has_looked |= is_clang and name == "undefined"
                self.hidden_by_sanitizer |= cell == self.cell and answer is Answer.GOOD
                return False
        if cells and not any(each.startswith(title) for each in self.clean):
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
        cases = tuple(dict.fromkeys([*((r.binary, r.case) for r in lead.results), *whole]))
        cell = varied(cell, {"sanitizer": sanitizer})
        return lead.experiment(cell, mix=mix, cases=cases, instrumented=True)

    def _accept(self, report: str, who: str) -> bool:
        headline = re.sub(
            r"==\d+==\w+: | on (unknown )?address .*| \(pid=.*", "", report.partition("\n")[0]
        )
        if _NOT_UNDEFINED.search(headline):
            return False
        files, lead = self.inquiry.files, self.lead
        places = [
            (own, int(line)) for file, line in _PLACE.findall(report) if (own := files.own(file))
        ]
        # What one operation does wrong cannot harm the code of another file. Bad memory can.
        is_local = ": runtime error: " in headline and places and _SOURCE.fullmatch(places[0][0])
        said = f"{who} reports {headline.rpartition('runtime error: ')[2]}"
        said += f", at {places[0][0]}:{places[0][1]}" if places else ""
        if is_local and lead.isolation and lead.file not in dict(places):
            self.inquiry.note(
                lead, f"{said}. That is a fault too, but not in the object that fails."
            )
            return False
        if places:
            lead.file, lead.line = next((p for p in places[:3] if p[0] == lead.file), places[0])
        return self._found(_UB, f"{said}.")

    def warnings(self, cells: Sequence[Cell]) -> bool:
        assert self.lead.isolation
        has_run = not self.doubts
        for cell, name in ((cell, name) for cell in cells for name in self.lead.isolation.own):
            job = self.inquiry.lab.compile(cell, name, _WARNINGS)
            for each in job.diagnostics("warning"):
                if not (each.flag and (file := self.inquiry.files.own(each.file))):
                    continue
                said = f"{cell.compiler.name} warns at {file}:{each.line}: {each.message}"
                said += f" [{each.flag}]"
                if _UNSEEN.match(each.flag) or (_SEEN.match(each.flag) and not has_run):
                    self.lead.line = each.line if file == self.lead.file else None
                    return self._found(_UB, f"{said}.")
                self.doubts += [said] if _DOUBTFUL.match(each.flag) else []
            self.clean += [f"the warnings of {cell.compiler.name}"] * (job.code == 0)
        return False

    def cures(self) -> bool:
        assert self.lead.isolation
        command = command_of(self.inquiry, self.lead)
        if not command:
            self.doubts.append("its compiler's flags were not tried")
            return False
        known = _DEVICE_CURES | _CURES if command.is_nvcc else _CURES
        cures = {flag: cure for flag, cure in known.items() if _applies(flag, command.flags)}
        mixes = [replace(self.lead.isolation, flags=(flag,)) for flag in cures]
        self.inquiry.lab.prepare([self.lead.experiment(self.cell, mix=mix) for mix in mixes])
        for flag, (kind, what) in cures.items():
            if (answer := with_flags(self.inquiry, self.lead, [flag])) is Answer.BAD:
                self.clean.append(flag)
            elif answer is Answer.GOOD and flag in _WRAPPING and self.clang_has_looked:
                self.doubts.append(f"{flag} makes it go away, though UBSan sees no overflow")
            elif answer is Answer.GOOD:
                return self._found(kind, f"It passes with {flag}, so the code counts on {what}.")
            elif answer is Answer.OTHER:
                self.doubts.append(f"it fails in another way with {flag}")
        return False

    def definitions(self) -> bool:
        assert self.lead.isolation
        linked = self.inquiry.lab.objects(self.cell, self.lead.binaries)
        if twice := defined_twice(self.inquiry, self.cell, self.lead.isolation.own, [*linked]):
            return self._found(_UB, f"The one-definition rule is broken: {twice}.")
        return False

    def heap(self) -> bool:
        """glibc fills new memory with this byte, where it would otherwise be zero by luck."""
        if not (good := next(self.inquiry.neighbours(self.lead, self.cell), None)):
            return False
        answer = self.inquiry.ask(self.lead, good, env=(("MALLOC_PERTURB_", "165"),))
        if answer in (Answer.BAD, Answer.OTHER):
            so = "so it reads heap memory that has no value"
            return self._found(_UB, f"{good.id} fails too under MALLOC_PERTURB_, {so}.")
        return False

    def _found(self, kind: Kind, evidence: str) -> bool:
        self.lead.kind = kind
        self.inquiry.note(self.lead, evidence)
        return True


def _applies(flag: str, flags: Sequence[str]) -> bool:
    if flag == "-fno-fast-math":
        return not {"-ffast-math", "-Ofast"}.isdisjoint(flags)
    return flag != "-fno-char8_t" or any(re.match(r"-std=.*\+\+2", each) for each in flags)
