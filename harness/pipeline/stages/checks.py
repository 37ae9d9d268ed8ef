"""Defines the stages of the header check and of the package check."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from harness.checks import CheckContext, check_headers, check_package
from harness.cmake import FIRST_WITH_PROBES
from harness.model.errors import HostError
from harness.model.results import CaseResult, Verdict
from harness.model.steps import HEADERS, INSTALL_CASE, PACKAGE, check_binary
from harness.pipeline.cell_run import CellOutcome, CellRun
from harness.pipeline.stage_resources import core_and_gpu_for
from harness.pipeline.stage_rules import StageRules, ending_for, lacks_build
from harness.pipeline.stage_tools import provide_tools
from harness.system.files import remove_tree
from harness.toolchains import program_in

_SCRATCH = ".harness-checks"
_Check = Callable[[CheckContext], Sequence[CaseResult]]


def header_check(run: CellRun) -> CellOutcome | None:
    """Compile each of the project's public headers alone, if the cell has this check."""
    return _run_check(run, HEADERS, check_headers)


def package_check(run: CellRun) -> CellOutcome | None:
    """Install the cell and build programs against its package, if the cell has this check."""
    return _run_check(run, PACKAGE, check_package)


def _run_check(run: CellRun, name: str, check: _Check) -> CellOutcome | None:
    assert run.built
    binary, scratch = check_binary(name), run.built.tree.home / _SCRATCH
    if name not in run.settings.settings.checks.enabled:
        return None
    if not (rules := StageRules(run, binary)).may_select_a_case:
        return None
    if lacks_build(run, [binary]):
        return None
    run.stage_results.announce(binary, name)
    if run.context.options.list_only:
        return None
    run.begin(name)
    remove_tree(scratch)
    scratch.mkdir()
    try:
        with run.log(name) as log:
            context = _context(run, name, rules, scratch, log)
            found = _without_running(run, context, rules) or check(context)
    finally:
        remove_tree(scratch)
    # A check that could not get as far as its cases has failed for every one of them.
    blocking = [r for r in found if r.is_red and r.case in (None, INSTALL_CASE)]
    chosen = (result for result in found if rules.selects(result.case) or result in blocking)
    run.stage_results.record(binary, results := [*map(rules.applied_to, chosen)])
    return ending_for(run, results)


def _without_running(run: CellRun, context: CheckContext, rules: StageRules) -> list[CaseResult]:
    """Return the result of a check that cannot or need not run in this cell, if that is so."""
    cmake = context.config.cmake
    if rules.skips_all:
        return [context.result(None, Verdict.SKIPPED)]
    if not cmake.is_at_least(FIRST_WITH_PROBES):
        why = f"the {context.name} check needs CMake {FIRST_WITH_PROBES}, not {cmake.version}"
        run.note(why)
        return [context.result(None, Verdict.SKIPPED, why)]
    if error := run.configurator.error_with_probes:
        why = "CMake fails once a target links to each library, as a user's target would"
        return [context.result(None, Verdict.FAILED, f"{error}\n{why}")]
    if not context.libraries:
        run.note(why := f"the {context.name} check needs the project to enable C or C++")
        return [context.result(None, Verdict.SKIPPED, why)]
    return []


def _context(
    run: CellRun, name: str, rules: StageRules, scratch: Path, log: Callable[[str], None]
) -> CheckContext:
    built, cmake = run.built, run.configurator
    assert built
    return CheckContext(
        name=name,
        tree=built.tree,
        top=built.top,
        original_source=run.workspace.matrix.project.source,
        config=cmake.build_config,
        model=run.model,
        owner=cmake.owner,
        scratch=scratch,
        resources=run.build_resources,
        timeout=rules.of(None).timeout or run.context.options.policy.timeout,
        emulator=built.emulator,
        pkg_config=partial(_provide_pkg_config, run),
        hold_core_and_gpu=partial(core_and_gpu_for, run),
        wants=lambda case: rules.selects(case) and not rules.of(case).skip,
        log=log,
        note=run.note,
    )


def _provide_pkg_config(run: CellRun) -> Path:
    """Return the host's pkg-config, or else conda-forge's. No plan knows that it is needed."""
    assert run.built
    for name in ("pkg-config", "pkgconf"):
        if found := shutil.which(name, path=run.built.tree.env["PATH"]):
            return Path(found)
    conda_env = run.context.host.conda_env("pkg-config", "pkg-config")
    if not (
        provide_tools(run, conda_env) and (program := program_in(conda_env.prefix, "pkg-config"))
    ):
        raise HostError("the package check needs pkg-config. Install it, or drop --offline.")
    return program
