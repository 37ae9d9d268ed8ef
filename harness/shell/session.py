"""Takes `harness shell` from a run directory to a process in one of its cells."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.cmake import SHELL_VARIABLE
from harness.matrix import CaseRules, select_by_globs
from harness.model.errors import RunStopped, UsageError
from harness.model.events import BuildSaved, RunInvocation
from harness.model.results import CellResult, Run, first_few
from harness.report import reproduce_command
from harness.results import RunState, read_events
from harness.shell import debuggers
from harness.shell.cases import CellCases
from harness.shell.debug_build import build_for_debugging
from harness.shell.locked_build import LockedBuild, lock_build
from harness.system.foreground import ForegroundProcess
from harness.system.process import command_line
from harness.system.signals import interrupts_to
from harness.system.tempdirs import scratch_dir
from harness.testing import CaseCommand, ForegroundCase, sanitizer_environment


@dataclass(frozen=True, kw_only=True)
class ShellOptions:
    """The arguments of `harness shell`."""

    report: Path
    cell: str
    case: str | None
    binary: str | None
    debug_info: bool | None
    """If this is None, a cell without debug information is built with it only for a debugger."""
    defines: Mapping[str, str]
    """These are the secret defines that the run did not record."""
    command: Sequence[str]


def open_shell(options: ShellOptions, note: Callable[[str], None]) -> int:
    """Run the user's command or shell in a cell, and return its exit status."""
    started, journal = read_events(options.report)
    state = RunState(started, options.report)
    for event in journal:
        state.apply(event)
    run = state.result()
    cell = _chosen_cell(run, options.cell)
    saved = next((each for each in state.saved_builds() if each.cell == cell.id), None)
    session = _ShellSession(options, run, cell, note)
    try:
        with interrupts_to(session.interrupt), session.held:
            return session.enter(session.build(saved, started.origin))
    except RunStopped:
        return 128 + session.signal


def _chosen_cell(run: Run, glob: str) -> CellResult:
    try:
        cell, *others = select_by_globs(run.cells, [glob])
    except UsageError as error:
        raise UsageError(f"in {run.folder}, {str(error).removeprefix('-k ')}") from None
    if others:
        names = first_few([each.id for each in (cell, *others)])
        raise UsageError(f"'{glob}' matches several cells: {names}. Name one.")
    return cell


class _ShellSession:
    """One use of a cell in the foreground, with the locks and files that it holds meanwhile."""

    def __init__(
        self, options: ShellOptions, run: Run, cell: CellResult, note: Callable[[str], None]
    ) -> None:
        self._options, self._run, self._cell, self._note = options, run, cell, note
        self._stop, self._process = Event(), ForegroundProcess()
        self._is_debugged = debuggers.is_debugger(options.command)
        self.held = ExitStack()
        self.signal = 2

    def interrupt(self, number: int) -> None:
        """Stop at a signal, unless the user's own process is there to handle it."""
        if not self._process.takes(number):
            self.signal = number
            self._stop.set()

    def build(self, saved: BuildSaved | None, origin: RunInvocation | None) -> LockedBuild:
        """Lock the run's build of the cell, or one with debug information if that is wanted."""
        options, asked = self._options, self._options.debug_info
        build = self._locked(saved)
        if not (self._is_debugged if asked is None else asked) or build.has_debug_information:
            return build
        if options.case is not None:
            # A misspelt name should not cost a build.
            cases = CellCases(build.cell, self._stop, self._note)
            cases.find(options.case, options.binary, self._cell.tests)
        flags = build.compile_flags()
        self.held.close()  # The new build may have to link to the files that cells share.
        try:
            return self._debug_build(origin, flags)
        except UsageError as error:
            if asked:
                raise
            self._note(f"this is the run's own build, which has no source lines: {error}")
        self.held.close()
        return self._locked(saved)

    def _locked(self, saved: BuildSaved | None) -> LockedBuild:
        if saved and (build := lock_build(saved, self.held, self._stop, self._note)):
            return build
        raise UsageError(self._why_no_build(was_built=bool(saved)))

    def _debug_build(
        self, origin: RunInvocation | None, flags: Mapping[str, set[str]]
    ) -> LockedBuild:
        """Build the cell with debug information, and check that it has the run's other `flags`."""
        defines = self._options.defines
        build = self._locked(
            build_for_debugging(self._run, origin, self._cell, defines, self._note)
        )
        now = build.compile_flags()
        if changed := {flag for name in flags.keys() & now for flag in flags[name] ^ now[name]}:
            names = first_few(sorted({flag.partition("=")[0] for flag in changed}))
            raise UsageError(
                f"a new build has other flags than that run's ({names}). Use the run's environment "
                "variables and matrix, or run the cell again."
            )
        return build

    def _why_no_build(self, *, was_built: bool) -> str:
        cell, command = self._cell, reproduce_command(self._run, self._cell)
        if was_built or cell.tests:
            advice = (
                f"Run the cell here first: {command}" if command else "Run the cell here first."
            )
            return (
                f"the build of {cell.id} from {self._run.folder} is not on this machine. {advice}"
            )
        why = f"`{command_line(['harness', 'show', self._run.folder])}` says why"
        return f"{cell.id} has no build, since it is {cell.status} in that run. {why}."

    def enter(self, build: LockedBuild) -> int:
        """Run the command or the shell in the build directory, or as the case would run."""
        options, cell = self._options, build.cell
        settings = debuggers.DebuggerSettings(build, self.held.enter_context(scratch_dir()))
        own = {"HARNESS_CELL": self._cell.id, "HARNESS_BUILD_DIR": str(cell.tree.build)}
        own[SHELL_VARIABLE] = str(cell.tree.home)
        if self._is_debugged and build.is_stripped and build.has_debug_information:
            self._note("the project strips its programs. Run the cell with --axis config=Debug")

        def start(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> int:
            if self._is_debugged:
                env = debuggers.stopping_at_sanitizer_reports(env)
            else:
                env = settings.on_path_of(env)
            return self._process.run(command, cwd, {**env, **own, "PWD": str(cwd)})

        def start_case(case: CaseCommand) -> int:
            for warning in case.warnings:
                self._note(warning)
            if not options.command:
                self._note(f"the case's command is: {command_line(case.behind([]))}")
                return start(self._shell(build), case.cwd, case.env)
            program, *arguments = settings.added_to(options.command)
            # A launcher would look for the program on the case's PATH, which may lack it.
            found = shutil.which(program) if case.outer and os.sep not in program else None
            command = case.behind([found or program, *arguments])
            return start(command, case.cwd, case.env)

        if options.case is not None:
            cases = CellCases(cell, self._stop, self._note)
            binary, name = cases.find(options.case, options.binary, self._cell.tests)
            return cases.open(ForegroundCase(binary, name, self._is_debugged, start_case))
        for_any_test = [rule for rule in cell.rules if "binary" not in rule.when]
        env = {
            **cell.tree.env_over(os.environ),
            **CaseRules(for_any_test, cell.facts, "").common.env,
        }
        env = sanitizer_environment(env, on_device=cell.cell.backend.has_device_code)
        command = settings.added_to(options.command) if options.command else self._shell(build)
        return start(command, cell.tree.build, env)

    def _shell(self, build: LockedBuild) -> list[str]:
        """Return the user's shell, and say what to know before using it."""
        if not build.has_debug_information:
            self._note("the cell has no debug information. With --debug-info, it is built with it")
        self._note(f"this is a shell in {self._cell.id}. A run of the cell waits until you exit")
        if sys.platform == "win32":
            return [os.getenv("COMSPEC", "cmd.exe")]
        return [os.getenv("SHELL") or "/bin/sh"]
