"""The test stage of a cell, which hands its build and the run's settings to `testing`."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from harness.engine import secret_sources
from harness.engine.context import Bench
from harness.engine.kit import Kit
from harness.model.results import Status
from harness.record.case_results import Progress
from harness.testing.run import COMPILES, run_cell_tests
from harness.testing.stage import CellTestRequest

__all__ = ["COMPILES", "run_tests"]


def run_tests(
    bench: Bench, kit: Kit, note: Callable[[str], None], earlier: Mapping[str, Progress]
) -> tuple[Status, str | None]:
    """Run the tests of a built cell. Return its status, and the reason for that."""
    options, mask = bench.options, bench.folder.mask
    request = CellTestRequest(
        **vars(bench.tests),
        policy=options.policy,
        selection=replace(options.selection, named=(options.named or {}).get(kit.cell.id)),
        list_only=options.list_only,
        earlier=earlier,
        source=bench.source,
        host=bench.host,
        slots=bench.slots,
        scheduler=bench.turns,
        stop=bench.stop,
        emit=bench.emit,
        note=note,
        on_red=bench.on_red,
        on_registered=lambda tests: mask.learn(secret_sources.of_tests(tests, kit.rules)),
    )
    return run_cell_tests(kit, request)
