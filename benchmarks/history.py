"""Measures a history of generated nights, each of 200 cells and 500,000 results."""

import random
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from harness.model import events
from harness.model.results import (
    CaseResult,
    CellStatus,
    CompilerDiagnostic,
    PlannedCell,
    Run,
    SourceRevision,
    Verdict,
)
from harness.pipeline.update_history import add_to_history
from harness.results.run_state import RunState

CELLS, CASES, OBJECTS, WARNINGS, NIGHTS = 200, 2500, 300, 50, 35


def night(number: int, usual_seconds: Mapping[str, float]) -> Run:
    cells = tuple(
        PlannedCell(id=f"cell{n}", axes={}, status=CellStatus.READY) for n in range(CELLS)
    )
    started = events.RunStarted(
        at=number * 86_401.0,
        source=SourceRevision(path="/source"),
        command=(),
        jobs=1,
        strict=False,
        build_only=False,
        cells=cells,
    )
    warnings = tuple(
        CompilerDiagnostic(
            severity="warning", file=f"/source/{n}.cpp", message=f"unused variable 'x{n}'"
        )
        for n in range(WARNINGS)
    )
    state = RunState(started, Path())
    for cell in cells:
        compiled = {f"CMakeFiles/a.dir/{n}.cpp.o": random.uniform(5, 6) for n in range(OBJECTS)}
        results = tuple(result(case, seconds) for case, seconds in usual_seconds.items())
        state.apply(events.BuildFinished(cell=cell.id, diagnostics=warnings, compiled=compiled))
        state.apply(events.CasesFinished(cell=cell.id, results=results))
        state.apply(events.CellFinished(cell=cell.id, status=CellStatus.FAILED))
    state.apply(events.RunFinished())
    return state.result()


def result(case: str, usual_seconds: float) -> CaseResult:
    verdict = Verdict.FAILED if random.random() < 0.002 else Verdict.PASSED
    seconds = usual_seconds * random.uniform(0.85, 1.15)
    return CaseResult(binary="test", case=case, verdict=verdict, seconds=seconds)


def new_case() -> tuple[str, float]:
    return f"Suite.Case{random.getrandbits(40):x}", random.lognormvariate(-3, 2)


def main() -> None:
    random.seed(1)
    cases = [new_case() for _ in range(CASES)]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "history.sqlite")
        for number in range(1, NIGHTS + 1):
            cases[random.randrange(CASES)] = new_case()
            run = night(number, dict(cases))
            start = time.perf_counter()
            add_to_history(run, file, 30)
            seconds = time.perf_counter() - start
            print(f"night {number}: {seconds:.1f} s, {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
