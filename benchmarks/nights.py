"""Made-up runs of any size, each with the 14 nights before it."""

import random
from dataclasses import dataclass
from itertools import islice, product

from harness.model.changes import PastCell, PastRun, RunChange, RunChanges
from harness.model.results import (
    CaseResult,
    CellResult,
    CellStatus,
    Run,
    SourceRevision,
    StageSpan,
    Verdict,
)

_NIGHTS = 14
_DAY = 86_400
_STARTED = 1_800_000_000
_COMPILERS = [*(f"gcc{n}" for n in range(11, 16)), *(f"clang{n}" for n in range(17, 22))]
_BACKENDS = ["cpu", "cuda-sm80", "cuda-sm90", "cuda-sm100", "hip-gfx942"]


@dataclass(frozen=True)
class Shape:
    cells: int
    cases: int
    """Of each cell."""
    failures: int
    """Of all cells together."""


def made_up(shape: Shape) -> tuple[Run, list[PastRun]]:
    chance = random.Random(0)
    axes = islice(product(_COMPILERS, _BACKENDS, (14, 17, 20, 23)), shape.cells)
    cells = tuple(_cell(*each, shape, chance) for each in axes)
    new = tuple(
        RunChange(cell=cell.id, binary=r.binary, case=r.case, before="passed", after=r.verdict)
        for cell in cells
        for r in cell.tests
        if r.is_red
    )
    run = Run(
        folder="run",
        source=SourceRevision(path="/src/project"),
        command=("harness", "run", "matrix.toml"),
        started=_STARTED,
        seconds=3600,
        strict=False,
        build_only=False,
        narrowed=False,
        shard=None,
        exit_code=1,
        errors=(),
        changes=RunChanges(since=_STARTED - _DAY, new_failures=new),
        fail_on_new=False,
        cells=cells,
    )
    # As a history gives them: the same list of cases is one object, with strings of its own.
    cases = tuple(_name(number) for number in range(shape.cases))
    green = PastCell(status="passed", cases=cases, verdicts=bytes(shape.cases))
    earlier = {cell.id: green for cell in cells}
    nights = range(_STARTED - _NIGHTS * _DAY, _STARTED, _DAY)
    return run, [PastRun(started=night, commit=None, cells=earlier) for night in nights]


def _name(number: int) -> tuple[str, str]:
    return f"test_{number // 500}", f"Suite{number // 20}.HandlesShape/{number}"


def _cell(compiler: str, backend: str, std: int, shape: Shape, chance: random.Random) -> CellResult:
    share = shape.failures / shape.cells / shape.cases
    tests = tuple(_result(n, chance.random() < share, chance) for n in range(shape.cases))
    start = chance.uniform(0, 3000)
    stages = [("configure", 0, 20), ("build", 20, 400), ("test", 420, 180)]
    return CellResult(
        id=f"{compiler}-cxx{std}-{backend}",
        axes={"compiler": compiler, "std": std, "backend": backend},
        status=CellStatus.FAILED if any(test.is_red for test in tests) else CellStatus.PASSED,
        seconds=600,
        stages=tuple(StageSpan(stage=name, start=start + at, seconds=s) for name, at, s in stages),
        tests=tests,
    )


def _result(number: int, fails: bool, chance: random.Random) -> CaseResult:
    binary, case = _name(number)
    seconds = round(chance.expovariate(50), 3)
    if not fails:
        return CaseResult(binary=binary, case=case, verdict=Verdict.PASSED, seconds=seconds)
    message = (
        f"/src/project/tests/{binary}.cpp:{number // 20 % 25 + 10}\n"
        f"Expected equality of these values:\n  run(shape)\n    Which is: {chance.random()}\n  0"
    )
    output = f"[ RUN      ] {case}\n{message}\n[  FAILED  ] {case}\n"
    verdict = Verdict.FAILED
    return CaseResult(
        binary=binary, case=case, verdict=verdict, seconds=seconds, message=message, output=output
    )
