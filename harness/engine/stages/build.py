"""The build stage."""

from harness.cmake import environment
from harness.cmake.audit import audit_nested
from harness.cmake.build import Built
from harness.cmake.rebuilding import CellBuild
from harness.cmake.sources import read_sources
from harness.engine import kit, outside_data, standing
from harness.engine.cell_run import CellOutcome, CellRun
from harness.engine.stages.audit import first_mismatch
from harness.engine.stages.host_causes import unavailable_for
from harness.matrix.selectors import matches
from harness.model import events
from harness.model.matrix import Cell
from harness.model.results import Status
from harness.system import cache_layout, locks, usage
from harness.system.files import digest
from harness.system.waiting import awaited


def build(run: CellRun) -> CellOutcome:
    """Build the cell, audit the builds that are nested in it, and save what its tests need."""
    cmake = run.configurator
    kit.forget(cmake.tree.home)
    _lock_outside_outputs(run)
    result = _run_ninja(run, builder := CellBuild(cmake, run.model, run.goals or ["all"]))
    if result.error:
        if unavailable := unavailable_for(run, result.error, cmake.recipe, "build"):
            return unavailable
        _record_unbuilt(run, result)
    return first_mismatch(run, audit_nested) or adopt_build(run, _save(run, builder, result))


def adopt_build(run: CellRun, built: kit.Kit) -> CellOutcome:
    """Give the later stages a built cell, and return the cell's status before its tests.

    The programs that a failed build did make are still tested, except under --fail-fast.
    """
    run.built = built
    if built.error:
        fail_fast = run.context.options.policy.fail_fast
        return CellOutcome(Status.BUILD_FAILED, built.error, "build", is_final=fail_fast)
    return CellOutcome(Status.BUILT, "tests were not asked for", is_final=False)


def host_code_key(cell: Cell) -> tuple[str, ...]:
    """Return a key that is equal for cells which may compile many of their sources alike."""
    return tuple(map(cell.value, ("compiler", "std", "config", "sanitizer", "stdlib")))


def _lock_outside_outputs(run: CellRun) -> None:
    """Make cells take turns, and link afresh, if the project links outside the cell's directory.

    Every cell then links to the same files, so one would test what another had built.
    """
    artifacts = (target.artifact for target in run.model.targets.values())
    home = run.configurator.tree.home
    if outside := [path for path in artifacts if path and not path.is_relative_to(home)]:
        run.note(f"the project builds into {outside[0].parent}, so its cells take turns")
        lock = cache_layout.outputs_lock(run.workspace.matrix.project.source)
        run.held.enter_context(locks.hold(lock, run.context.stop, on_wait=run.waits_for_tree))
        for path in outside:
            path.unlink(missing_ok=True)


def _run_ninja(run: CellRun, builder: CellBuild) -> Built:
    context, home = run.context, run.configurator.tree.home
    kind = host_code_key(run.cell) if builder.may_share else run.id
    with awaited(context.workshop.crowd.after_first_of_kind(kind)), run.log("build") as log:
        is_trusted = context.built.get(home) == run.configurator.checkpoint.id
        result = builder.run(context.workshop, run.observer("build", log), is_trusted=is_trusted)
    context.built[home] = run.configurator.checkpoint.id
    context.emit(
        events.BuildFinished(cell=run.id, diagnostics=result.diagnostics, compiled=result.compiled)
    )
    if run.last_progress:
        usage.changed(home)
    return result


def _record_unbuilt(run: CellRun, result: Built) -> None:
    """Record the programs that a failed build did not make. No Python suite runs after one."""
    executables = run.model.executables()
    unbuilt = tuple(executables[path].name for path in sorted(result.unbuilt))
    suites = () if run.context.options.build_only else run.suites
    never_ran = tuple(suite.name for suite in suites if matches(suite.when, run.settings.facts))
    run.context.emit(events.BuildFellShort(cell=run.id, unbuilt=unbuilt, never_ran=never_ran))


def _save(run: CellRun, builder: CellBuild, result: Built) -> kit.Kit:
    """Save the built cell in its directory, and record what `--resume` will have to compare."""
    workspace, project = run.workspace, run.workspace.matrix.project
    toolchain = standing.toolchain_digest(run.toolchain, run.compilers)
    # The run may have changed sources that the cell builds in.
    sources = read_sources(project, [workspace.work]).snapshot.digest() if project.in_place else ""
    fingerprint = digest([toolchain, builder.checkpoint.products, sources])
    built = kit.assemble(
        workspace.matrix, run.configurator, run.model, result, run.suites, fingerprint
    )
    kit.keep(built)
    _check_prior_results(run, fingerprint, builder)
    run.context.emit(
        events.KitKept(
            cell=run.id,
            home=str(built.tree.home),
            seal=built.seal,
            fingerprint=fingerprint,
            targets=tuple(sorted(run.context.targets[run.id])),
            checkpoint=builder.checkpoint.id,
            toolchain=toolchain,
            environment=environment.remember(),
            outside_data=outside_data.named_paths(built, workspace.sources.snapshot),
        )
    )
    return built


def _check_prior_results(run: CellRun, fingerprint: str, builder: CellBuild) -> None:
    """Discard an interrupted run's results, unless they are results of these same programs."""
    if not run.prior:
        return
    snapshot = run.workspace.sources.snapshot
    files = [
        *builder.files_made(builder.checkpoint),
        *(snapshot.top / n for n in snapshot.contents),
    ]
    if run.prior.build.fingerprint != fingerprint:
        run.discard_prior_results("its toolchain or what it builds has changed")
    elif standing.may_read_a_changed_variable(run.prior.build, files):
        run.discard_prior_results("the environment has changed")
