"""Runs that are made of events alone, for the tests of history and of comparisons."""

from dataclasses import dataclass, field

from harness.model import events
from harness.model.results import (
    RED,
    CaseResult,
    CellStatus,
    NotRunCause,
    PlannedCell,
    SourceRevision,
    Toolchain,
    Verdict,
)
from harness.pipeline.options import ReportOptions
from harness.pipeline.run_lifecycle import record_run
from harness.results.redaction.redactor import SecretRedactor

DAY = 24 * 3600
ORIGIN = 1_700_000_000


@dataclass
class Cell:
    """`cases` reads `a=passed b=failed:2.5`, with seconds. The name `-` is the binary itself."""

    cases: str = ""
    status: str | None = None
    reason: str | None = None
    diagnostics: tuple = ()
    compiled: dict = field(default_factory=dict)
    devices: tuple = ()
    version: str = "13.1"
    cuda: str | None = None
    kernels: tuple = ()

    def events(self, id, at, build_only):
        results = tuple(_result(*word.split("=")) for word in self.cases.split())
        status = CellStatus(
            self.status or ("failed" if any(r.is_red for r in results) else "passed")
        )
        if (
            status in RED - {CellStatus.FAILED, CellStatus.BUILD_FAILED}
            or status is CellStatus.UNAVAILABLE
        ):
            yield events.StageStarted(cell=id, stage="configure", at=at)
        else:
            yield events.StageStarted(cell=id, stage="build", at=at)
            yield events.BuildFinished(
                cell=id,
                diagnostics=self.diagnostics,
                compiled=self.compiled,
                kernels=self.kernels,
                at=at,
            )
            if not build_only:
                yield events.StageStarted(cell=id, stage="test", at=at)
            yield events.DevicesFound(cell=id, devices=self.devices, at=at)
            yield events.CasesFinished(cell=id, results=results, at=at)
        if status is not CellStatus.INTERRUPTED:
            yield events.CellFinished(cell=id, status=status, reason=self.reason, at=at)


def _result(name, outcome):
    verdict, _, seconds = outcome.partition(":")
    return CaseResult(
        binary="t",
        case=None if name == "-" else name,
        verdict=Verdict(verdict.replace("forbidden", "flaky")),
        forbidden=verdict == "forbidden",
        cause=NotRunCause.NO_DEVICE if verdict == "not-run" else None,
        seconds=float(seconds or 0),
    )


class Nights:
    """Each call records a run, a day after the one before, with one history for all."""

    def __init__(self, directory):
        self.directory, self.history, self.day = directory, directory / "history.sqlite", 0

    def __call__(self, cells, *, day=None, source="/src", signal=None, during=None, **flags):
        cells = cells if isinstance(cells, dict) else {"c": cells}
        cells = {id: Cell(cell) if isinstance(cell, str) else cell for id, cell in cells.items()}
        self.day = day = self.day + 1 if day is None else day
        at = ORIGIN + day * DAY
        started = events.RunStarted(
            at=at - flags.pop("lead", 0),
            source=SourceRevision(path=source, commit=flags.pop("commit", f"commit{day}")),
            command=("harness", "run"),
            jobs=1,
            strict=False,
            build_only=flags.pop("build_only", False),
            narrowed=flags.pop("narrowed", False),
            cells=tuple(_planned(id, cell) for id, cell in cells.items()),
        )

        def act(directory, journal, stop):
            for id, cell in cells.items():
                for event in cell.events(id, at, started.build_only):
                    journal.emit(event)
            if during:
                during()
            return events.RunFinished(at=at + 1, signal=signal)

        reporting = ReportOptions(
            directory=self.directory / f"run{day}", history=self.history, **flags
        )
        return record_run(started, SecretRedactor([]), reporting, [], act)


def _planned(id, cell):
    axes = {"compiler": "gcc", "std": 20, "backend": "cpu"}
    toolchain = Toolchain(compiler="gcc", version=cell.version, cuda=cell.cuda)
    return PlannedCell(id=id, axes=axes, status=CellStatus.READY, toolchain=toolchain)


def news(run):
    """The lists that are not empty, each as the names of its cases, or else of its cells."""
    lists = {name: getattr(run.changes, name) for name in run.changes.__struct_fields__}
    return {
        name: " ".join(each.case or each.binary or each.cell for each in found)
        for name, found in lists.items()
        if found and name not in ("since", "commit", "first_seen")
    }


def a_week_of(cell, directory):
    """For a process of its own, beside others with the same history."""
    night = Nights(directory / cell)
    night.history = directory / "history.sqlite"
    for _ in range(7):
        assert night({cell: "a=failed"}).exit_code == 1
