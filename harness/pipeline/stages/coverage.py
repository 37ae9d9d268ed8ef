"""Defines the coverage stage, which reads the counts that the cell's programs have left.

Programs add their counts to the build tree, as they do in a plain build. None is left from an
earlier run, since a tree is only ever reused as its build left it.
"""

import uuid

from msgspec import structs

from harness.backends import DEVICE_LANGUAGES
from harness.cache import eviction
from harness.coverage import (
    CoverageError,
    coverage_setup,
    encode_counts,
    keep_counts_of_build,
    line_totals,
    measure_cell,
    move_notes,
    packed_gcov,
)
from harness.model import events
from harness.model.coverage import CoverageMeasurement
from harness.model.errors import HostError
from harness.model.results import RED, first_few
from harness.pipeline.built_cell import BuiltCell
from harness.pipeline.cell_run import CellRun
from harness.pipeline.stage_tools import provide_tools
from harness.toolchains import GcovRelease


def coverage(run: CellRun) -> None:
    """Measure a cell that was built for coverage, and hand its counts back to the run."""
    context, built = run.context, run.built
    if not (built and built.coverage) or context.options.list_only:
        return
    if context.options.policy.fail_fast and run.outcome.status in RED:
        return  # The run is stopping, which must not take this cell's status from it.
    run.begin("coverage")
    try:
        counts = measure_cell(
            built.coverage, built.tree, built.top, context.jobserver, context.stop, run.note
        )
    except CoverageError as error:
        measurement = CoverageMeasurement(problem=str(error))
    else:
        # By this name, a merge knows a measurement that it is given twice.
        run.hand_back(name := f"coverage-{uuid.uuid4().hex[:16]}.json", encode_counts(counts))
        covered, lines = line_totals(counts.values())
        measurement = CoverageMeasurement(
            artifact=name, lines=lines, covered=covered, narrowed=context.options.narrowed
        )
    context.emit(events.CoverageMeasured(cell=run.id, measurement=measurement))


def with_coverage(run: CellRun, built: BuiltCell) -> BuiltCell:
    """Return a cell that was just built, with what measuring it will need."""
    if setup := coverage_setup(run.configurator, run.model, built.top, built.ignored):
        keep_counts_of_build(built.tree)
        run.discard_prior_results("coverage counts do not outlast an interruption")
        _note_unmeasured_device_sources(run)
    return structs.replace(built, coverage=setup)


def _note_unmeasured_device_sources(run: CellRun) -> None:
    """Name the device sources that the flag has not reached. The audit checks the other sources."""
    units = (unit for target in run.model.targets.values() for unit in target.units)
    own = (u for u in units if u.language in DEVICE_LANGUAGES and run.configurator.owner.owns(u))
    if names := sorted({unit.path.name for unit in own if "--coverage" not in unit.flags}):
        run.note(f"coverage leaves out the host code in {first_few(names)}, which lacks --coverage")


def with_unpacked_coverage(run: CellRun, packed: BuiltCell, built: BuiltCell) -> BuiltCell:
    """Return a cell from an archive, ready to be measured on a host that may have no compiler."""
    if not (setup := built.coverage):
        return built
    release, host = GcovRelease(setup.tool, setup.version), run.context.host
    problem = f"{release} is not on this host. Put it on PATH"
    eviction.use((conda_env := release.conda_env(host)).prefix, run.held, run.context.stop)
    program = release.find(host, [packed_gcov(built.tree), setup.program])
    if not program:
        try:
            program = release.find(host) if provide_tools(run, conda_env) else None
        except HostError as error:
            problem = str(error)
    if not move_notes(built.tree.build, {packed.tree.home: built.tree.home, packed.top: built.top}):
        program, problem = None, "the programs write their counts to the paths of another machine"
    setup = structs.replace(
        setup, program=program or setup.program, problem="" if program else problem
    )
    return structs.replace(built, coverage=setup)
