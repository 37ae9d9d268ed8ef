"""Turns the attempts at a binary's cases into exactly one result for each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from harness.matrix.rules import CaseRules
from harness.model.results import FAILING, Attempt, CaseResult, Verdict, Way
from harness.record.state import abandoned
from harness.testing.allowance import Allowance
from harness.testing.binary import Binary
from harness.testing.budget import RUN_ENDED

Case = str | None
Report = Callable[[Sequence[CaseResult]], None]

_PASSES_RESUMED = "passes, but had failed before the run was resumed"


@dataclass
class Entry:
    """A case that has failed, and may be tried again."""

    attempts: list[Attempt] = field(default_factory=list)
    finding: str = ""
    """Set once a later attempt has made up for the failure."""
    doubt: str = ""
    """Why it is unconfirmed, while it is."""


class Ledger:
    def __init__(
        self,
        binary: Binary,
        rules: CaseRules,
        allowance: Allowance,
        report: Report,
        *,
        preview: Report,
        earlier: Mapping[Case, Attempt],
    ) -> None:
        """`earlier` has the failures that an interrupted run left unconfirmed."""
        self.entries: dict[Case, Entry] = {}
        self._name = binary.name
        self._labels = tuple(binary.listed("LABELS"))
        self._rules = rules
        self._allowance = allowance
        self._report = report
        self._preview = preview
        self._earlier = earlier

    def add(self, attempts: Iterable[tuple[Case, Attempt]], way: Way) -> None:
        """What has never failed is reported at once."""
        done, failed = [], []
        for case, attempt in attempts:
            attempt = self._allowance.trim(attempt)
            if case in self.entries:
                self.entries[case].attempts.append(replace(attempt, way=way))
            elif attempt.verdict in FAILING:
                self.entries[case] = Entry([replace(attempt, way=way)])
                failed.append(self._settled(case, Entry([attempt], doubt=RUN_ENDED)))
            elif case in self._earlier and attempt.verdict is Verdict.PASSED:
                both = [self._earlier[case], replace(attempt, way=way)]
                self.entries[case] = Entry(both, finding=_PASSES_RESUMED)
            else:
                done.append(self._plain(case, attempt))
        self._preview(failed)
        self._report(done)

    def accuse(self, case: Case, failure: Attempt, way: Way, *, doubt: str) -> None:
        """Adds a failure that nothing has made up for."""
        self.add([(case, failure)], way)
        self.entries[case].finding, self.entries[case].doubt = "", doubt

    def excuse(self, case: Case, finding: str) -> None:
        """For a failure of the whole binary that its further processes did not repeat."""
        self.add([(case, Attempt(verdict=Verdict.PASSED))], Way.BATCH)
        self.entries[case].finding = finding

    def failing(self) -> list[Case]:
        """Those that another attempt could still help."""
        return [
            case
            for case, entry in self.entries.items()
            if not entry.finding and not self._rules.of(case).known_failure
        ]

    def close(self) -> None:
        entries, self.entries = self.entries, {}
        self._report([self._settled(case, entry) for case, entry in entries.items()])

    def preview(self, attempts: Mapping[str, Attempt]) -> list[Case]:
        """Shows passes as they will be unless their process ends badly. Gives those shown."""
        spotless = attempts.keys() - self.entries.keys() - self._earlier.keys()
        results = (self._plain(case, attempts[case]) for case in spotless)
        self._preview(passes := [result for result in results if result.verdict is Verdict.PASSED])
        return [result.case for result in passes]

    def retract(self, cases: Iterable[Case]) -> None:
        """Takes back a preview."""
        self._preview([abandoned(self._name, case) for case in cases])

    def _plain(self, case: Case, attempt: Attempt) -> CaseResult:
        verdict, message = attempt.verdict, attempt.message
        if known := self._rules.of(case).known_failure:
            if verdict is Verdict.PASSED:
                verdict = Verdict.UNEXPECTED_PASS
                message = f"it passes, but is a known failure ({known}). Remove or narrow the rule."
            elif verdict in FAILING:
                verdict, message = Verdict.EXPECTED_FAILURE, f"known failure: {known}\n{message}"
        return CaseResult(
            binary=self._name,
            case=case,
            verdict=verdict,
            seconds=round(attempt.seconds, 4),
            message=message,
            output=attempt.output,
            labels=self._labels,
        )

    def _settled(self, case: Case, entry: Entry) -> CaseResult:
        attempts = entry.attempts
        failures = [attempt for attempt in attempts if attempt.verdict in FAILING]
        # Alone, nothing else can have changed its verdict or mixed with its output.
        alone = [attempt for attempt in failures if attempt.way is Way.ALONE]
        shown = failures[0] if entry.finding else (alone or failures)[0]
        result = self._plain(case, shown)
        if attempts[1:]:
            result = replace(result, attempts=tuple(attempts))
        if result.verdict is Verdict.EXPECTED_FAILURE:
            return result
        if entry.finding:
            flaky = attempts[-1].verdict is Verdict.PASSED
            return replace(
                result,
                verdict=Verdict.FLAKY if flaky else attempts[-1].verdict,
                message=f"{entry.finding}\n{shown.message}".strip(),
                forbidden=flaky and self._rules.of(case).allow_flaky is False,
            )
        if entry.doubt:
            message = f"{shown.message}\nunconfirmed: {entry.doubt}".strip()
            return replace(result, message=message, unconfirmed=True)
        return result
