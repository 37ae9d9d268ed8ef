"""The test stage of one cell: from its build to its status."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from harness.cmake.build import Built
from harness.cmake.fileapi import Configured
from harness.cmake.tree import Tree
from harness.engine import secret_sources
from harness.engine.context import Bench
from harness.engine.kit import Kit
from harness.matrix import idle
from harness.matrix.rules import CaseRules
from harness.model.errors import Stopped
from harness.model.events import DevicesFound, SplitEstimated
from harness.model.matrix import Cell
from harness.model.results import NO_MATCH, NO_SELECTED, Cause, Device, Status
from harness.record.case_results import CaseResults, Progress
from harness.system.scratch import scratch_folder
from harness.system.strays import Mark
from harness.testing import ctest, sanitizers
from harness.testing.binary import BadRegistration, Binary
from harness.testing.conflicts import Conflicts
from harness.testing.discover import discover
from harness.testing.fixtures import FixtureGuard
from harness.testing.gate import Gate
from harness.testing.memory import remembering, timings_folder
from harness.testing.process_folders import TEMPORARY
from harness.testing.program import inheritable
from harness.testing.recheck.files import FileSnapshot
from harness.testing.recheck.recheck import FailureRecheck
from harness.testing.runner import Runner
from harness.testing.split_estimate import split_saving
from harness.testing.stage import Stage
from harness.testing.suites import pytest_binary
from harness.testing.temporary import TemporaryFolder
from harness.toolchains.backends import backend_toolchain

COMPILES = "names a compiler or a build tool, and archives have neither"
_BUILDERS = ("ninja", "make", "gmake")
_BUILDING = ("--build", "--build-and-test", "--install", "--workflow", "-S", "-B", "-G")


def run_tests(
    bench: Bench, kit: Kit, note: Callable[[str], None], earlier: Mapping[str, Progress]
) -> tuple[Status, str | None]:
    cell, tree, project, built, options = kit.cell, kit.tree, kit.project, kit.built, bench.options
    env, backend = tree.env_over(inheritable(os.environ)), backend_toolchain(cell.backend_kind)
    visible = backend.devices(env, bench.host)
    devices = tuple(device for device in visible if backend.can_run(cell, device))
    if on_device := cell.backend_kind != "cpu":
        bench.emit(DevicesFound(cell=cell.id, devices=devices))
    selection = replace(options.selection, named=(options.named or {}).get(cell.id))
    with ExitStack() as held:
        scratch = held.enter_context(scratch_folder())
        temporary = TemporaryFolder(scratch / TEMPORARY, tree.home)
        files = FileSnapshot([] if options.list_only else _writable(kit, temporary))
        stage = Stage(
            cell=cell.id,
            env=env,
            devices=devices if on_device else None,
            why_no_device=_why_no_device(cell, visible, devices),
            selecting=backend.selecting,
            cannot_run=kit.cannot_run,
            emulator=kit.emulator,
            rules=cache(partial(CaseRules, kit.rules, kit.facts)),
            policy=options.policy,
            scratch=scratch,
            temporary=temporary,
            files=files,
            mark=Mark(),
            gate=(gate := Gate()),
            fixtures=held.enter_context(closing(FixtureGuard(bench.turns, files, gate))),
            is_sanitized=cache(partial(_is_sanitized, kit)),
            conflicts=Conflicts(timings_folder(bench.source) / "conflicts.json"),
            note=note,
            turns=bench.turns,
            resources=bench.resources,
            timeline=bench.timeline,
            load=bench.load,
            allowance=bench.allowance,
            stop=bench.stop,
        )
        held.callback(stage.mark.sweep)
        try:
            with bench.slots.hold():
                tests = _registered(tree, project, built, stage)
                bench.folder.mask.learn(secret_sources.of_tests(tests, kit.rules))
                found = discover(tests, project, built, keep_order=not options.policy.split)
                files.take()
                temporary.begin(files.newest)
            runner = Runner(
                stage=stage,
                selection=selection,
                memories=held.enter_context(remembering(bench.source, cell.id)),
                recheck=FailureRecheck(stage, tree.home),
                emit=bench.emit,
                on_red=bench.on_red,
                earlier=defaultdict(Progress, earlier),
            )
            binaries = _with_distinct_names(found.binaries, _suites(kit))
            binaries = [_unpacked(each, kit) for each in binaries] if kit.libraries else binaries
            names = [] if built.error else [binary.name for binary in binaries]
            for text in [*found.notes, *idle.binaries(kit.rules, kit.facts, names)]:
                note(text)
            return _run(runner, binaries, kit, list_only=options.list_only)
        except BadRegistration as error:
            return Status.FAILED, str(error)


def _run(
    runner: Runner, binaries: Sequence[Binary], kit: Kit, *, list_only: bool
) -> tuple[Status, str | None]:
    stage, selection = runner.stage, runner.selection
    try:
        stage.turns.run(runner.run(binaries, list_only=list_only))
    except Stopped:
        if not (stage.policy.fail_fast and runner.has_red):
            raise
    else:
        if saving := split_saving(stage.cell, runner.subjects, stage.timeline, stage.turns.jobs):
            runner.emit(SplitEstimated(cell=stage.cell, saving=round(saving, 2)))
        names_cases = any("case" in rule.when for rule in kit.rules)
        if names_cases and not (selection.is_narrow or list_only or kit.error):
            for text in idle.cases(kit.rules, kit.facts, _listed(runner.results, binaries)):
                stage.note(text)
    narrow = NO_MATCH if selection.globs else NO_SELECTED
    return runner.results.status(narrow if selection.is_narrow else "no test was found")


def _listed(results: CaseResults, binaries: Sequence[Binary]) -> dict[str, dict[str, None] | None]:
    """Return the cases of each binary, or None for one that this host could not even ask."""
    known: dict[str, dict[str, None]] = {}
    for result in results:
        if result.case or result.cause is not Cause.NO_DEVICE:
            known.setdefault(result.binary, {}).update({result.case: None} if result.case else {})
    return {binary.name: known.get(binary.name) for binary in binaries}


def _writable(kit: Kit, temporary: TemporaryFolder) -> list[Path]:
    """Return the folders of the harness's own in which the cell's tests may leave files."""
    view = [kit.top] if kit.top.is_relative_to(kit.tree.home) else []
    return [kit.tree.build, temporary.path, *view]


def _is_sanitized(kit: Kit) -> bool:
    artifacts = (target.artifact for target in kit.project.targets.values())
    return any(sanitizers.is_in(artifact) for artifact in artifacts if artifact)


def _registered(tree: Tree, project: Configured, built: Built, stage: Stage) -> list[ctest.Test]:
    try:
        return ctest.registered_tests(tree, project.config, built, stage.stop)
    except BadRegistration:
        if not stage.cannot_run:
            raise
        return []  # CTest has tried to run a binary, for its cases.


def _suites(kit: Kit) -> list[Binary]:
    python = kit.python
    return [pytest_binary(each, python, kit.tree, kit.project) for each in kit.suites if python]


def _unpacked(binary: Binary, kit: Kit) -> Binary:
    """A test that compiles would fail here for want of the means, and under WILL_FAIL pass."""
    program = Path("".join(binary.command[:1])).stem
    words = {word.rpartition("=")[2] for word in binary.command}
    configures = program in ("cmake", "ctest") and not words.isdisjoint(_BUILDING)
    if program in _BUILDERS or configures or not words.isdisjoint(kit.compilers):
        return replace(binary, cannot_run=COMPILES)
    if any(each.startswith("LD_LIBRARY_PATH=") for each in binary.listed("ENVIRONMENT")):
        changes = binary.listed("ENVIRONMENT_MODIFICATION")
        changes.append(f"LD_LIBRARY_PATH=path_list_append:{kit.libraries}")
        return replace(
            binary, properties={**binary.properties, "ENVIRONMENT_MODIFICATION": changes}
        )
    return binary


def _with_distinct_names(binaries: Sequence[Binary], suites: Iterable[Binary]) -> list[Binary]:
    taken = {binary.name for binary in binaries}
    renamed = (replace(s, name=f"{s.name} (suite)") if s.name in taken else s for s in suites)
    return [*binaries, *renamed]


def _why_no_device(cell: Cell, visible: Sequence[Device], suitable: Sequence[Device]) -> str:
    if suitable:
        return f"this host has {len(suitable)}"
    if visible:
        named = (f"{d.name} ({d.architecture or f'sm{d.capability}'})" for d in visible)
        names = ", ".join(dict.fromkeys(named))
        return f"{names} cannot run {cell.value('backend')}"
    return "none is visible on this host"
