"""Defines the build stage, which runs the build tool and saves what the cell's tests need."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from harness.cache import eviction, layout
from harness.cmake import (
    AFTER_STEPS,
    BuildResult,
    CellBuilder,
    audit_cuda_headers,
    audit_nested_builds,
    audit_project,
    read_sources,
    remember_environment,
    source_copy_in,
)
from harness.matrix import selector_matches
from harness.model import events
from harness.model.errors import HostError
from harness.model.matrix import Cell
from harness.model.results import CellStatus
from harness.pipeline import built_cell
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.kernel_record import recorded_kernels
from harness.pipeline.refused_downloads import unavailable_offline
from harness.pipeline.resume import input_changes
from harness.pipeline.stages import generator_choice
from harness.pipeline.stages.audit import first_mismatch
from harness.pipeline.stages.configure import configure_tree
from harness.pipeline.stages.coverage import with_coverage
from harness.pipeline.stages.host_causes import unavailable_for
from harness.pipeline.stages.steps import steps_after_configure
from harness.pipeline.test_inputs.data_files import outside_paths
from harness.pipeline.test_inputs.presets import with_test_preset
from harness.results import is_secret
from harness.scheduler.wait_clock import timed_entry
from harness.system import locks
from harness.system.files import digest

_BACK_TO_NINJA = "with Ninja, because Makefiles failed too"
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH")


class _BuildAttempt(NamedTuple):
    """One build of a cell's targets, and its result."""

    builder: CellBuilder
    result: BuildResult


def build(run: CellRun) -> CellOutcome:
    """Build the cell, audit the builds that are nested in it, and save what its tests need."""
    cmake = run.configurator
    built_cell.delete_built_cell(cmake.tree.home)
    cmake.checkpoints.drop(AFTER_STEPS)
    _lock_outside_outputs(run)
    with run.log("build") as log:
        attempt = _build_with_a_generator_that_works(run, log)
    if isinstance(attempt, CellOutcome):
        return attempt
    builder, result = attempt
    kernels = () if result.error else recorded_kernels(run, builder.checkpoint)
    run.context.emit(
        events.BuildFinished(
            cell=run.id, diagnostics=result.diagnostics, compiled=result.compiled, kernels=kernels
        )
    )
    if unavailable := unavailable_offline(run, "build"):
        return unavailable
    if result.error:
        if unavailable := unavailable_for(run, result.error, cmake.build_config, "build"):
            return unavailable
        _record_unbuilt(run, result)
    elif mismatch := first_mismatch(run, audit_cuda_headers):
        return mismatch
    return first_mismatch(run, audit_nested_builds) or adopt_build(run, _save(run, builder, result))


def adopt_build(run: CellRun, built: built_cell.BuiltCell) -> CellOutcome:
    """Give the later stages a built cell, and return the cell's status before its tests.

    The programs that a failed build did make are still tested, except under --fail-fast.
    """
    run.built = built
    if built.error:
        fail_fast = run.context.options.policy.fail_fast
        return CellOutcome(CellStatus.BUILD_FAILED, built.error, "build", is_final=fail_fast)
    return CellOutcome(CellStatus.BUILT, "tests were not asked for", is_final=False)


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
        lock = layout.outputs_lock(run.workspace.matrix.project.source)
        run.held.enter_context(locks.hold(lock, run.context.stop, on_wait=run.waits_for_tree))
        for path in outside:
            path.unlink(missing_ok=True)


def _build_with_a_generator_that_works(
    run: CellRun, log: Callable[[str], None]
) -> _BuildAttempt | CellOutcome:
    """Build the cell, and start again with Makefiles if Ninja is in the way.

    If Makefiles do no better, the cell is built with Ninja once more, so that its tree is Ninja's.
    """
    first = _build_goals(run, log)
    obstacle = first.builder.obstacle_in(first.result)
    if not obstacle or run.build_resources.was_refused_a_download():
        return first
    if not generator_choice.switch_to_makefiles(run, obstacle):
        return generator_choice.unavailable_without_make(run, obstacle, "build") or first
    log(f"The cell is built again with Makefiles, because {obstacle.reason}.")
    if not (refused := _configure_again(run, f"with Makefiles, because {obstacle.reason}")):
        attempt = first_mismatch(run, audit_project) or _build_goals(run, log)
        if isinstance(attempt, CellOutcome) or not obstacle.persists_in(attempt.result):
            generator_choice.keep_makefiles(run, obstacle)
            return attempt
        refused = CellOutcome(CellStatus.BUILD_FAILED, attempt.result.error)
    generator_choice.return_to_ninja(run, obstacle, refused.reason or "")
    log(f"The cell is built again {_BACK_TO_NINJA}.")
    return _configure_again(run, _BACK_TO_NINJA) or _build_goals(run, log)


def _configure_again(run: CellRun, how: str) -> CellOutcome | None:
    with run.log("configure") as log:
        log(f"The cell is configured again {how}.")
        outcome = configure_tree(run, log)
    return outcome or steps_after_configure(run)


def _build_goals(run: CellRun, log: Callable[[str], None]) -> _BuildAttempt:
    """Build the cell's targets with the generator that it was last configured for."""
    context, home = run.context, run.configurator.tree.home
    builder = CellBuilder(run.configurator, run.model, run.goals or ["all"])
    kind = host_code_key(run.cell) if run.configurator.source_copy else run.id
    resources = run.build_resources
    with timed_entry(resources.throttle.after_first_of_kind(kind)):
        is_trusted = context.built.get(home) == run.configurator.checkpoint.id
        result = builder.run(resources, run.observer("build", log), is_trusted=is_trusted)
    context.built[home] = run.configurator.checkpoint.id
    if run.last_progress:
        eviction.forget_size(home)
    return _BuildAttempt(builder, result)


def _record_unbuilt(run: CellRun, result: BuildResult) -> None:
    """Record the programs that a failed build did not make. No Python suite runs after one."""
    executables = run.model.executables()
    unbuilt = tuple(executables[path].name for path in sorted(result.unbuilt))
    suites = () if run.context.options.build_only else run.suites
    never_ran = tuple(s.name for s in suites if selector_matches(s.when, run.settings.facts))
    run.context.emit(events.BuildLeftIncomplete(cell=run.id, unbuilt=unbuilt, never_ran=never_ran))


def _save(run: CellRun, builder: CellBuilder, result: BuildResult) -> built_cell.BuiltCell:
    """Save the built cell in its directory, and record what `--resume` will have to compare."""
    workspace, project = run.workspace, run.workspace.matrix.project
    toolchain = input_changes.toolchain_digest(run.toolchain, run.compilers)
    # The run may have changed sources that the cell builds in.
    sources = read_sources(project, [workspace.work]).snapshot.digest() if project.in_place else ""
    fingerprint = digest([toolchain, builder.checkpoint.products, sources])
    built = _describe(run, result, fingerprint)
    built = with_test_preset(built, project.source, run.configurator.build_config)
    built = with_coverage(run, built)
    built_cell.save_built_cell(built)
    _check_prior_results(run, fingerprint, builder)
    run.context.emit(
        events.BuildSaved(
            cell=run.id,
            home=str(built.tree.home),
            build_id=built.build_id,
            fingerprint=fingerprint,
            targets=tuple(sorted(run.context.targets[run.id])),
            checkpoint=builder.checkpoint.id,
            toolchain=toolchain,
            environment=remember_environment(),
            outside_data=outside_paths(built, workspace.sources.snapshot),
        )
    )
    return built


def _describe(run: CellRun, result: BuildResult, fingerprint: str) -> built_cell.BuiltCell:
    """Collect all that the cell's tests need to know of its build."""
    matrix, cmake = run.workspace.matrix, run.configurator
    config, tree, snapshot = cmake.build_config, cmake.tree, cmake.sources.snapshot
    defines = config.defines
    targets = {
        name: replace(target, units=(), includes=frozenset(), links=())
        for name, target in run.model.targets.items()
    }
    # A failed build may not have made its Python modules.
    suites = run.suites if matrix.project.python and not result.error else ()
    ignored: tuple[str, ...] = ()
    # A run works without git. Packing asks git again, and fails if it gets no answer.
    with suppress(HostError), snapshot.lock:
        ignored = snapshot.ignored
    return built_cell.BuiltCell(
        cell=config.cell,
        facts=dict(config.facts),
        rules=matrix.tests,
        tree=replace(tree, variables={**tree.variables, **config.variables_for_tests}),
        inherited={name: os.getenv(name, "") for name in _SEARCH_PATHS if name in tree.variables},
        project=replace(run.model, targets=targets, cache={}),
        error=result.error,
        fresh=tuple(sorted(result.fresh)),
        python=matrix.project.python,
        suites=tuple(suite for suite in suites if selector_matches(suite.when, config.facts)),
        cannot_run=config.cannot_run,
        emulator=built_cell.emulator_of(defines),
        under_wine=config.compiler.system == "Windows" and os.name != "nt",
        vector_isa=config.settings.options.vector_isa,
        compilers=tuple(value for name, value in defines.items() if name.endswith("_COMPILER")),
        top=snapshot.top if matrix.project.in_place else source_copy_in(tree.home, snapshot.top),
        original=snapshot.top,
        sources=digest([snapshot.digest(), fingerprint]),
        secret_defines={name: value for name, value in defines.items() if is_secret(name, value)},
        ignored=ignored,
        steps=config.steps,
    )


def _check_prior_results(run: CellRun, fingerprint: str, builder: CellBuilder) -> None:
    """Discard an interrupted run's results, unless they are results of these same programs."""
    if not run.prior:
        return
    snapshot = run.workspace.sources.snapshot
    sources = (snapshot.top / name for name in snapshot.contents)
    files = [*builder.files_made(builder.checkpoint), *sources]
    if run.prior.build.fingerprint != fingerprint:
        run.discard_prior_results("the toolchain or the built programs have changed")
    elif input_changes.may_read_a_changed_variable(run.prior.build, files):
        run.discard_prior_results("the environment has changed")
