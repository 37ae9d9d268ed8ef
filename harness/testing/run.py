"""Runs the tests of one built cell, from finding them to the cell's status."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from threading import Event

from harness.cache import layout
from harness.matrix import CaseRules, unmatched_binary_notes, unmatched_case_notes
from harness.model.device_faults import device_sanitizer_in
from harness.model.errors import RunStopped
from harness.model.events import DevicesFound, SplitSavingEstimated
from harness.model.matrix import Cell
from harness.model.results import CellStatus, GpuDevice, NoCasesReason, NotRunCause
from harness.results import CellCaseResults
from harness.system.tempdirs import scratch_dir
from harness.testing.batching.split_estimate import split_saving
from harness.testing.batching.timing_cache import cached_timings
from harness.testing.binary import Binary, InvalidTestRegistration
from harness.testing.context import BuildUnderTest, CellTestContext, CellTestRequest
from harness.testing.ctest import tests
from harness.testing.device_sanitizer.tool import DeviceSanitizer, provide_sanitizer
from harness.testing.device_sanitizer.verdicts import if_never_attached, unchecked_notes
from harness.testing.discovery.discover import discover_binaries
from harness.testing.discovery.pytest_suites import pytest_binary
from harness.testing.execution.cell_runner import CellTestRunner
from harness.testing.files.snapshot import FileSnapshot
from harness.testing.files.temporary import TEMPORARY, SharedTempDirectory
from harness.testing.process import sanitizers
from harness.testing.program import inheritable_variables
from harness.testing.recheck.conflicts import KnownTestConflicts
from harness.testing.scheduling.locks import CTestFixtureLock, RecheckLock
from harness.toolchains import backend_toolchain

_NEEDS_BUILD_TOOLS = "names a compiler or a build tool, and archives have neither"
_BUILDERS = ("ninja", "make", "gmake")
_BUILDING = ("--build", "--build-and-test", "--install", "--workflow", "-S", "-B", "-G")
_Ending = tuple[CellStatus, str | None]
"""This is the status of a cell, and the reason for it."""


def run_cell_tests(build: BuildUnderTest, request: CellTestRequest) -> _Ending:
    """Find and run the tests of a build. Return the cell's status, and the reason for it."""
    with ExitStack() as held:
        context = _context(build, request, held)
        try:
            with request.jobserver.hold():
                request.on_registered(tests := _registered(build, context.stop))
                found, notes = discover_binaries(tests, build, keep_order=not context.policy.split)
                context.files.take()
                context.temporary.begin(context.files.newest)
            timings = held.enter_context(cached_timings(context.source, context.cell))
            binaries = [*found, *_suites(build, taken={binary.name for binary in found})]
            if build.libraries:
                binaries = [_unpacked(binary, build) for binary in binaries]
                refused = (b.name for b in binaries if b.cannot_run and not build.cannot_run)
                context.need_build_tools[context.cell] = set(refused)
            names = [*(binary.name for binary in binaries), *request.other_binaries]
            names = [] if build.built.error else names
            notes += build.test_preset.notes([test.name for test in tests if test.is_left_out])
            for text in [*notes, *unmatched_binary_notes(build.rules, build.facts, names)]:
                context.note(text)
            return _run(CellTestRunner(context, timings), binaries)
        except InvalidTestRegistration as error:
            if why := context.backend.missing_driver(str(error)):
                return CellStatus.BUILT, f"CTest cannot list the tests, since a program {why}"
            return CellStatus.FAILED, str(error)


def _context(build: BuildUnderTest, request: CellTestRequest, held: ExitStack) -> CellTestContext:
    """Find the cell's devices, and make the directories and locks, which last as long as `held`."""
    cell, tree = build.cell, build.tree
    env = tree.env_over(inheritable_variables(os.environ))
    backend = backend_toolchain(cell.backend_kind)
    visible = backend.devices(env, request.host)
    devices = tuple(device for device in visible if backend.can_run(cell, device))
    if on_device := cell.backend_kind != "cpu":
        request.emit(DevicesFound(cell=cell.id, devices=devices))
    if devices and not request.list_only:
        held.enter_context(
            request.gpu_meter.following(partial(backend.follow, visible), len(visible))
        )
    scratch = held.enter_context(scratch_dir())
    # What `--resume` needs to know of the last run's files outlasts a listing or a debugger.
    is_a_run = not (request.list_only or request.foreground)
    temporary = SharedTempDirectory(scratch / TEMPORARY, tree.home if is_a_run else scratch)
    # The user's own sources are never restored, only the cell's copy of them.
    copy = [build.top] if build.top.is_relative_to(tree.home) else []
    watched = [] if request.list_only else [tree.build, temporary.path, *copy]
    files = FileSnapshot(watched, request.lister)
    artifacts = [each.artifact for each in build.project.targets.values() if each.artifact]
    context = CellTestContext(
        **vars(request),
        cell=cell.id,
        build=build,
        env=env,
        devices=devices if on_device else None,
        why_no_device=_why_no_device(cell, visible, devices),
        backend=backend,
        rules=cache(partial(CaseRules, build.rules, build.facts)),
        scratch=scratch,
        temporary=temporary,
        files=files,
        gate=(gate := RecheckLock()),
        fixtures=held.enter_context(closing(CTestFixtureLock(request.scheduler, files, gate))),
        is_sanitized=cache(lambda: any(map(sanitizers.has_sanitizer, artifacts))),
        device_sanitizer=_device_sanitizer(build, request, env) if devices else None,
        conflicts=KnownTestConflicts(layout.conflicts(request.source)),
    )
    held.callback(context.mark.kill_all)
    return context


def _device_sanitizer(
    build: BuildUnderTest, request: CellTestRequest, env: Mapping[str, str]
) -> DeviceSanitizer | None:
    if request.list_only or not (tool := device_sanitizer_in(build.cell.value("sanitizer"))):
        return None
    cuda, path = build.facts["cuda"].version, env.get("PATH", "")
    return provide_sanitizer(tool, cuda, path, request.host, request.install, request.note)


def _run(runner: CellTestRunner, binaries: Sequence[Binary]) -> _Ending:
    """Run the binaries, add the notes that need all results, and return the cell's status."""
    context, build, selection = runner.context, runner.context.build, runner.context.selection
    context.gpu_meter.wait_for_readings()
    try:
        case_groups = context.scheduler.run(runner.run(binaries))
    except RunStopped:
        if not (context.policy.fail_fast and runner.has_red):
            raise
    else:
        if context.device_sanitizer:
            runner.report(if_never_attached(list(runner.results), context.rules))
            for text in unchecked_notes(runner.results):
                context.note(text)
        if saving := split_saving(context, case_groups):
            context.emit(SplitSavingEstimated(cell=context.cell, saving=round(saving, 2)))
        names_cases = any("case" in rule.when for rule in build.rules)
        if names_cases and not (selection.is_narrow or context.list_only or build.built.error):
            known = _listed(runner.results)
            listed = {binary.name: known.get(binary.name) for binary in binaries}
            for text in unmatched_case_notes(build.rules, build.facts, listed):
                context.note(text)
    narrow = NoCasesReason.NO_MATCH if selection.globs else NoCasesReason.NONE_SELECTED
    return runner.results.status(narrow if selection.is_narrow else "no test was found")


def _listed(results: CellCaseResults) -> dict[str, dict[str, None]]:
    """Return the cases of each binary, but leave out one that this host could not even ask."""
    known: dict[str, dict[str, None]] = {}
    for result in results:
        if result.case or result.cause is not NotRunCause.NO_DEVICE:
            known.setdefault(result.binary, {}).update({result.case: None} if result.case else {})
    return known


def _registered(build: BuildUnderTest, stop: Event) -> list[tests.RegisteredTest]:
    try:
        return tests.registered_tests(
            build.tree, build.project, build.built, stop, build.test_preset
        )
    except InvalidTestRegistration:
        if not build.cannot_run:
            raise
        return []  # CTest has tried to run a binary, to discover its cases.


def _suites(build: BuildUnderTest, taken: set[str]) -> list[Binary]:
    """Return the binaries of the pytest suites, under names that are not `taken`."""
    python = build.python
    suites = (pytest_binary(suite, python, build) for suite in build.suites if python)
    return [replace(s, name=f"{s.name} (suite)") if s.name in taken else s for s in suites]


def _unpacked(binary: Binary, build: BuildUnderTest) -> Binary:
    """Adapt a binary that came from an archive, which has its own libraries and no compiler.

    A test that compiles is not run, since it would fail, and under WILL_FAIL wrongly pass.
    """
    program = Path("".join(binary.command[:1])).stem
    words = {word.rpartition("=")[2] for word in binary.command}
    configures = program in ("cmake", "ctest") and not words.isdisjoint(_BUILDING)
    if program in _BUILDERS or configures or not words.isdisjoint(build.compilers):
        return replace(binary, cannot_run=_NEEDS_BUILD_TOOLS)
    if any(each.startswith("LD_LIBRARY_PATH=") for each in binary.listed("ENVIRONMENT")):
        changes = binary.listed("ENVIRONMENT_MODIFICATION")
        changes.append(f"LD_LIBRARY_PATH=path_list_append:{build.libraries}")
        properties = {**binary.properties, "ENVIRONMENT_MODIFICATION": changes}
        return replace(binary, properties=properties)
    return binary


def _why_no_device(cell: Cell, visible: Sequence[GpuDevice], suitable: Sequence[GpuDevice]) -> str:
    if suitable:
        return f"this host has {len(suitable)}"
    if visible:
        named = (f"{d.name} ({d.architecture or f'sm{d.capability}'})" for d in visible)
        names = ", ".join(dict.fromkeys(named))
        return f"{names} cannot run {cell.value('backend')}"
    return "none is visible on this host"
