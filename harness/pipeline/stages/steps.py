"""Defines the three stages that run the matrix's `[[step]]` commands."""

import os
from collections.abc import Callable, Sequence

from harness.cmake import AFTER_STEPS, CellDirectory, audit_project
from harness.model import events
from harness.model.errors import HostError
from harness.model.results import CaseResult, NotRunCause, Verdict, counted
from harness.model.steps import ProjectStep, step_stage
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.stage_resources import granted
from harness.pipeline.stage_rules import StageRules, ending_for, lacks_build
from harness.pipeline.stage_tools import provide_tools
from harness.pipeline.stages.audit import first_mismatch
from harness.pipeline.step_artifacts import keep_artifacts
from harness.pipeline.step_process import run_step
from harness.scheduler.resources import SchedulerRequest
from harness.testing import sanitizer_environment
from harness.toolchains import (
    program_dirs,
    step_conda_env,
)

_TIMEOUT = 3600


def steps_after_configure(run: CellRun) -> CellOutcome | None:
    """Run the steps that follow the configure, in a tree that is as CMake left it."""
    cmake, steps = run.configurator, _steps(run.settings.steps, "configure")
    # Triage builds one tree many times, and the files of its first steps are still there.
    is_trusted = run.context.built.get(cmake.tree.home) == cmake.checkpoint.id
    if not steps or (is_trusted and not any(StageRules(run, s.name).selects(None) for s in steps)):
        return None
    with cmake.changed_by_steps():
        ending = _run_all(run, steps, cmake.tree)
    return ending or first_mismatch(run, audit_project)


def steps_after_build(run: CellRun) -> CellOutcome | None:
    """Run the steps that follow the build, and record their files, which an archive needs."""
    assert run.built
    checkpoints = run.configurator.checkpoints
    if not (steps := _steps(run.built.steps, "build")) or lacks_build(run, [s.name for s in steps]):
        return None
    ending = _run_all(run, steps, run.built.tree)
    checkpoints.save(AFTER_STEPS, checkpoints.take(AFTER_STEPS, "", {}, {}))
    return ending


def steps_after_test(run: CellRun) -> CellOutcome | None:
    """Run the selected steps that follow the tests, even if tests have failed."""
    assert run.built
    steps = [s for s in _steps(run.built.steps, "test") if StageRules(run, s.name).selects(None)]
    if not steps or lacks_build(run, [s.name for s in steps]):
        return None
    return _run_all(run, steps, run.built.tree)


def _steps(steps: Sequence[ProjectStep], after: str) -> list[ProjectStep]:
    return [step for step in steps if step.after == after]


def _run_all(run: CellRun, steps: Sequence[ProjectStep], tree: CellDirectory) -> CellOutcome | None:
    """Run the steps in order, and record their results.

    A step that the run does not select may prepare what others need, so it is run all the same,
    and is reported only if it fails.
    """
    stage = step_stage(steps[0].after)
    every = [(step, StageRules(run, step.name)) for step in steps]
    for step in (step for step, rules in every if rules.selects(None)):
        run.stage_results.announce(step.name, stage)
    with run.log(stage) as log:
        for step, rules in every:
            if run.context.options.list_only:
                if step.after != "test":  # The build or the listing may need its files.
                    _run_one(run, step, rules, tree, log)
                continue
            result = rules.applied_to(_run_one(run, step, rules, tree, log))
            if rules.selects(None) or result.is_red:
                run.stage_results.record(step.name, [result])
            if ending := ending_for(run, [result]):
                return ending
    return None


def _run_one(
    run: CellRun,
    step: ProjectStep,
    rules: StageRules,
    tree: CellDirectory,
    log: Callable[[str], None],
) -> CaseResult:
    rule, on_device = rules.of(None), run.cell.backend.has_device_code
    gpus = (1 if rules.gpus is None else rules.gpus) if on_device and step.after == "test" else 0
    if (why := _why_not_here(run, step, gpus)) or rule.skip:
        verdict, cause, stage = Verdict.NOT_RUN, NotRunCause.NO_DEVICE, step_stage(step.after)
        return CaseResult(
            binary=step.name, case=None, stage=stage, verdict=verdict, cause=cause, message=why
        )
    env = sanitizer_environment({**_environment(run, step, tree), **rule.env}, on_device=on_device)
    request = SchedulerRequest(serial=bool(rule.serial), devices=run.devices, gpus=gpus)
    with granted(run, request) as selecting:
        run.begin(f"step {step.name}")
        timeout = step.timeout or rule.timeout or _TIMEOUT
        result, diagnostics = run_step(step, {**env, **selecting}, timeout, log, run.context.stop)
    if diagnostics:
        run.context.emit(events.DiagnosticsFound(cell=run.id, diagnostics=diagnostics))
    keep_artifacts(run, step, tree.build)
    return result


def _why_not_here(run: CellRun, step: ProjectStep, gpus: int) -> str:
    """Say why this host cannot run a step that follows the tests, or return "" if it can."""
    if step.after == "test" and run.built and run.built.cannot_run:
        return run.built.cannot_run
    if gpus > len(run.devices):
        return f"needs {counted(gpus, 'GPU')}; this host has {len(run.devices) or 'none'} for it"
    return ""


def _environment(run: CellRun, step: ProjectStep, tree: CellDirectory) -> dict[str, str]:
    """Return the cell's environment, with the step's own tools at the front of its PATH."""
    context, env = run.context, tree.env
    if step.conda:
        # Only a cell from an archive has not had its install stage.
        if not provide_tools(run, tools := step_conda_env(step, context.host)):
            raise HostError(f"{tools.name} is not on this host. Run without --offline.")
        env["PATH"] = os.pathsep.join([*map(str, program_dirs(tools.prefix)), env["PATH"]])
    return env | {
        "HARNESS_CELL": run.id,
        "HARNESS_SOURCE_DIR": str(tree.source),
        "HARNESS_BUILD_DIR": str(tree.build),
        "PWD": str(tree.build),
        "MAKEFLAGS": context.jobserver.makeflags,
        "MAX_JOBS": env.get("MAX_JOBS", str(context.build_resources.share())),
    }
