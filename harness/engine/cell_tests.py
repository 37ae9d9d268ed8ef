"""The test stage of one cell: from its build to its status."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from harness.cmake.build import Built
from harness.cmake.fileapi import Configured
from harness.cmake.tree import Tree
from harness.engine.context import Context
from harness.matrix.rules import CaseRules, idle_test_rules
from harness.matrix.selectors import matches
from harness.model.errors import Stopped
from harness.model.events import DevicesFound
from harness.model.matrix import Cell, Matrix, PytestSuite
from harness.model.results import NO_MATCH, NO_SELECTED, NOT_EXERCISED, Device, Status, counted
from harness.system.strays import Mark
from harness.testing import ctest
from harness.testing.binary import BadRegistration, Binary
from harness.testing.budget import Budget
from harness.testing.discover import discover
from harness.testing.memory import remembering
from harness.testing.program import inheritable
from harness.testing.replay import Replay
from harness.testing.runner import Runner, Tally
from harness.testing.selection import Selection
from harness.testing.stage import Stage
from harness.testing.suites import pytest_binary
from harness.toolchains.backends import BACKENDS
from harness.toolchains.recipe import Recipe

_EMULATOR = "CMAKE_CROSSCOMPILING_EMULATOR"


def run_tests(
    context: Context,
    tree: Tree,
    project: Configured,
    built: Built,
    recipe: Recipe,
    python_suites: Sequence[PytestSuite],
    note: Callable[[str], None],
) -> tuple[Status, str | None]:
    cell, options = recipe.cell, context.options
    env, backend = tree.env_over(inheritable(os.environ)), BACKENDS[cell.backend_kind]
    visible = backend.devices(env, context.host)
    devices = tuple(device for device in visible if backend.can_run(cell, device))
    if on_device := cell.backend_kind != "cpu":
        context.emit(DevicesFound(cell=cell.id, devices=devices))
    selection = replace(options.selection, named=(options.named or {}).get(cell.id))
    with ExitStack() as held:
        scratch = tempfile.TemporaryDirectory(prefix="harness-", ignore_cleanup_errors=True)
        stage = Stage(
            env=env,
            devices=devices if on_device else None,
            why_no_device=_why_no_device(cell, visible, devices),
            selecting=backend.selecting,
            cannot_run=recipe.cannot_run,
            emulator=tuple(filter(None, recipe.defines.get(_EMULATOR, "").split(";"))),
            rules=cache(partial(CaseRules, context.matrix, recipe.facts)),
            policy=options.policy,
            scratch=Path(held.enter_context(scratch)),
            mark=Mark(),
            replay=Replay(Budget(options.policy.confirm_budget).share),
            note=note,
            turns=context.turns,
            load=context.load,
            allowance=context.allowance,
            stop=context.stop,
        )
        held.callback(stage.mark.sweep)
        runner = Runner(
            cell=cell.id,
            stage=stage,
            selection=selection,
            memories=held.enter_context(remembering(context.matrix.project.source, cell.id)),
            emit=context.emit,
            on_red=context.on_red,
        )
        try:
            with context.slots.hold():
                tests = _registered(tree, project, built, stage)
                found = discover(tests, project, built)
            # What a failed build left of its modules may be from an earlier run.
            suites = (
                () if built.error else _suites(python_suites, context.matrix, recipe, tree, project)
            )
            binaries = _with_distinct_names(found.binaries, suites)
            names = [] if built.error else [binary.name for binary in binaries]
            for text in [*found.notes, *idle_test_rules(context.matrix, recipe.facts, names)]:
                note(text)
            context.turns.run(runner.run(binaries, list_only=options.list_only))
        except BadRegistration as error:
            return Status.FAILED, str(error)
        except Stopped:
            if not (options.policy.fail_fast and runner.tally.red):
                raise
    return _conclusion(runner.tally, selection)


def _registered(tree: Tree, project: Configured, built: Built, stage: Stage) -> list[ctest.Test]:
    try:
        return ctest.registered_tests(tree, project.config, built, stage.stop)
    except BadRegistration:
        if not stage.cannot_run:
            raise
        return []  # CTest has tried to run a binary, for its cases.


def _suites(
    suites: Sequence[PytestSuite], matrix: Matrix, recipe: Recipe, tree: Tree, project: Configured
) -> Iterator[Binary]:
    for suite in suites:
        if matrix.project.python and matches(suite.when, recipe.facts):
            yield pytest_binary(suite, matrix.project.python, tree, project)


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


def _conclusion(tally: Tally, selection: Selection) -> tuple[Status, str | None]:
    if tally.red:
        parts = (f"{counted(n, 'case')} {verdict}" for verdict, n in sorted(tally.red.items()))
        return Status.FAILED, ", ".join(parts)
    if stranded := tally.stranded:
        why = next(iter(stranded))
        return Status.BUILT, f"{counted(stranded.total(), 'case')} did not run: each {why}"
    if not tally.verdicts:
        narrow = NO_MATCH if selection.globs else NO_SELECTED
        return Status.BUILT, narrow if selection.is_narrow else "no test was found"
    if tally.verdicts.keys() <= NOT_EXERCISED:
        return Status.BUILT, "no case ran"
    return Status.PASSED, None
