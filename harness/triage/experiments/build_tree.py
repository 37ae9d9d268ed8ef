"""Lists the objects in a cell's build tree, compiles them outside the build, and replaces them."""

import os
import shutil
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from harness.cmake import (
    OBJECT_SUFFIXES,
    PROJECT_SUFFIX,
    NinjaStep,
    files_made_from,
    ninja_inputs,
    ninja_steps,
)
from harness.pipeline import BuiltCell, RunContext
from harness.results import SecretRedactor
from harness.system import disk_space, process
from harness.system.files import digest, replacing
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.failed_steps import BuildStepResult

_MAX_BYTES = 2**24


class ExperimentBuildTree:
    """A cell's build tree, with its objects and the command that compiles each."""

    def __init__(self, built: BuiltCell, context: RunContext, redactor: SecretRedactor) -> None:
        self.built_cell, self.directory, self.redactor = built, built.tree.build, redactor
        self.env = {**built.tree.env, "LANGUAGE": "C"}
        self._context = context
        self._swapped: dict[str, Path] = {}
        self._backups: dict[str, Path] = {}

    @cached_property
    def _steps(self) -> dict[str, NinjaStep]:
        steps = ninja_steps(self.directory)
        return {s.output: s for s in steps if s.output.endswith(OBJECT_SUFFIXES) and s.file}

    @property
    def is_built_by_msbuild(self) -> bool:
        """Say whether MSBuild built the tree, whose objects can be neither listed nor swapped."""
        return (self.directory / f"ALL_BUILD{PROJECT_SUFFIX}").exists()

    def objects(self, binaries: Collection[str] = ()) -> list[str]:
        """List the objects that were compiled from a source.

        If every one of `binaries` is a target, list only the objects that those need.
        """
        names = [name for name, s in self._steps.items() if not s.file.endswith(OBJECT_SUFFIXES)]
        if binaries and all(binary in self.built_cell.project.targets for binary in binaries):
            needed = ninja_inputs(self.built_cell.tree, sorted(binaries))
            names = [name for name in names if name in needed]
        return sorted(name for name in names if (self.directory / name).is_file())

    def command(self, name: str) -> CompileCommand | None:
        """Return the command that compiles an object, or None if the build has no such object."""
        step = self._steps.get(name)
        compilers = self.built_cell.compilers
        spellings = {*compilers, *(str(Path(each)) for each in compilers)}
        return CompileCommand.parse(step.command, step.file, spellings) if step else None

    def run_tool(
        self, words: list[str], directory: Path | None = None, env: Mapping[str, str] | None = None
    ) -> process.CommandResult:
        """Run a program, by default in the build's directory and environment."""
        cwd, env, stop = directory or self.directory, env or self.env, self._context.stop
        with self._context.jobserver.hold():
            done = process.run_process(words, cwd=cwd, env=env, stop=stop, keep=_MAX_BYTES)
        if not done.ok:
            disk_space.check([cwd], done.output)
        return done

    def compile(self, name: str, command: CompileCommand, output: Path) -> BuildStepResult:
        """Compile the object `name` with another command, and write it to `output`."""
        done = self.run_tool(command.words(str(output)))
        source, text = self.redactor.text(command.source), self.redactor.text(done.output)
        return BuildStepResult(output=name, source=source, code=done.code, text=text)

    def swap_objects(self, files: Mapping[str, Path], scratch: Path) -> None:
        """Have the build link these files instead of the named objects, and restore all others.

        The tree's own objects are backed up in `scratch`.
        """
        changed = [n for n in {*files, *self._swapped} if files.get(n) != self._swapped.get(n)]
        for name in (name for name in changed if name not in self._backups):
            self._backups[name] = scratch / digest([self.directory, name])
            shutil.copyfile(self.directory / name, self._backups[name])
        for made in files_made_from(self.built_cell.tree, sorted(changed)):
            (self.directory / made).unlink(missing_ok=True)
        for name in changed:
            # With a new time, ninja would think the object's header list stale, and recompile it.
            status = (self.directory / name).stat()
            with replacing(self.directory / name) as draft:
                shutil.copyfile(files.get(name, self._backups[name]), draft)
                os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        self._swapped = dict(files)
