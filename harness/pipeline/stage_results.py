"""Records the results of a cell's checks and steps, beside those of its tests."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from harness.model.events import CasesFinished, CasesListed, Emit
from harness.model.results import CaseResult, NotRunCause, Verdict, counted
from harness.model.steps import CHECKS
from harness.results import interrupted_result

_OF_A_STEP = " (step)"


class StageResults:
    """The results that checks and steps have given one cell, by binary."""

    def __init__(self, cell: str, emit: Emit) -> None:
        self._cell, self._emit = cell, emit
        self._by_binary: dict[str, Sequence[CaseResult]] = {}
        self._test_binaries: set[str] = set()
        self.tests_lack_device = False
        """If true, some of the cell's own tests could not run on this host."""

    def __iter__(self) -> Iterator[CaseResult]:
        return (result for results in self._by_binary.values() for result in results)

    def announce(self, name: str, stage: str) -> None:
        """Record that a result is owed, so that an interrupted run shows what it did not finish."""
        owed = structs.replace(interrupted_result(self._binary(name), None), stage=stage)
        self._emit(CasesFinished(cell=self._cell, results=(owed,), provisional=True))

    def record(self, name: str, results: Sequence[CaseResult]) -> None:
        """Record all results of one check or step, in place of any that it had."""
        binary = self._binary(name)
        renamed = tuple(structs.replace(result, binary=binary) for result in results)
        self._by_binary[binary] = renamed
        self._emit(CasesListed(cell=self._cell, binary=binary, cases=(), afresh=True))
        self._emit(CasesFinished(cell=self._cell, results=renamed))

    def adopt(self, results: Sequence[CaseResult]) -> None:
        """Record the results that the cell got on the machine that built it."""
        for binary in dict.fromkeys(result.binary for result in results):
            self.record(binary, [result for result in results if result.binary == binary])

    def observe_tests(self, event: CasesListed | CasesFinished) -> None:
        """Take note of a test's event before it is recorded. A step of that name makes way."""
        if isinstance(event, CasesFinished):
            self.tests_lack_device |= any(r.cause is NotRunCause.NO_DEVICE for r in event.results)
        elif event.binary not in self._test_binaries:
            self._test_binaries.add(event.binary)
            if (results := self._by_binary.pop(event.binary, None)) is not None:
                self._emit(CasesListed(cell=self._cell, binary=event.binary, cases=(), afresh=True))
                self.record(event.binary, results)

    def failures(self) -> list[str]:
        """Describe each check and step that failed, as a cell's reason does."""
        texts = []
        for binary, results in self._by_binary.items():
            if not (red := [result for result in results if result.is_red]):
                continue
            if red[0].stage in CHECKS:
                texts.append(f"{counted(len(red), 'case')} of the {red[0].stage} check failed")
            else:
                ending = "failed" if red[0].verdict is Verdict.FAILED else f"is {red[0].verdict}"
                texts.append(f"the step {step_name(binary)} {ending}")
        return texts

    def _binary(self, name: str) -> str:
        return name + _OF_A_STEP if name in self._test_binaries else name


def step_name(binary: str) -> str:
    """Return the name of the step whose result has this binary."""
    return binary.removesuffix(_OF_A_STEP)
