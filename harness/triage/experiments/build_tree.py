"""Lists the objects in a cell's build tree, and compiles them again outside ninja."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from harness.cmake import OBJECT_SUFFIXES, NinjaStep, ninja_inputs, ninja_steps
from harness.pipeline import BuiltCell, RunContext
from harness.results import SecretRedactor
from harness.system import disk_space, process
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.failed_steps import BuildStepResult

_MAX_BYTES = 2**24


class ExperimentBuildTree:
    """A cell's build tree, with its objects and the command that compiles each."""

    def __init__(self, built_cell: BuiltCell, bench: RunContext, redactor: SecretRedactor) -> None:
        self.built_cell, self.directory, self.redactor = built_cell, built_cell.tree.build, redactor
        self.env = {**built_cell.tree.env, "LANGUAGE": "C"}
        self._bench = bench

    @cached_property
    def _steps(self) -> dict[str, NinjaStep]:
        steps = ninja_steps(self.directory)
        return {s.output: s for s in steps if s.output.endswith(OBJECT_SUFFIXES) and s.file}

    def objects(self, binaries: Collection[str] = ()) -> list[str]:
        """List the objects that were compiled from a source.

        If every one of `binaries` is a target, list only the objects that those need.
        """
        names = [
            name for name, step in self._steps.items() if not step.file.endswith(OBJECT_SUFFIXES)
        ]
        if binaries and all(binary in self.built_cell.project.targets for binary in binaries):
            needed = ninja_inputs(self.built_cell.tree, sorted(binaries))
            names = [name for name in names if name in needed]
        return sorted(name for name in names if (self.directory / name).is_file())

    def command(self, name: str) -> CompileCommand | None:
        """Return the command that compiles an object, or None if the build has no such object."""
        step = self._steps.get(name)
        compilers = {
            spelt for each in self.built_cell.compilers for spelt in (each, str(Path(each)))
        }
        return CompileCommand.of(step.command, step.file, compilers) if step else None

    def run_tool(self, words: list[str], directory: Path | None = None) -> process.CommandResult:
        """Run a program in the build's environment, by default in the build directory."""
        cwd = directory or self.directory
        with self._bench.jobserver.hold():
            done = process.run_process(
                words, cwd=cwd, env=self.env, stop=self._bench.stop, keep=_MAX_BYTES
            )
        if not done.ok:
            disk_space.check([cwd], done.output)
        return done

    def compile(self, name: str, command: CompileCommand, output: Path) -> BuildStepResult:
        """Compile the object `name` with another command, and write it to `output`."""
        done = self.run_tool(command.words(str(output)))
        source, text = self.redactor.text(command.source), self.redactor.text(done.output)
        return BuildStepResult(output=name, source=source, code=done.code, text=text)
