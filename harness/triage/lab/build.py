"""Lists the objects in a cell's build tree, and compiles them again outside ninja."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from harness.cmake import graph
from harness.cmake.graph import OBJECTS
from harness.engine.context import Bench
from harness.engine.kit import Kit
from harness.record.masking import Mask
from harness.system import process, room
from harness.triage.lab.command import Command
from harness.triage.lab.jobs import Job

_MAX_BYTES = 2**24


class Build:
    """A cell's build tree, with its objects and the command that compiles each."""

    def __init__(self, kit: Kit, bench: Bench, mask: Mask) -> None:
        self.kit, self.folder, self.mask = kit, kit.tree.build, mask
        self.env = {**kit.tree.env, "LANGUAGE": "C"}
        self._bench = bench

    @cached_property
    def _steps(self) -> dict[str, graph.Step]:
        steps = graph.steps(self.folder)
        return {s.output: s for s in steps if s.output.endswith(OBJECTS) and s.file}

    def objects(self, binaries: Collection[str] = ()) -> list[str]:
        """List the objects that were compiled from a source.

        If every one of `binaries` is a target, list only the objects that those need.
        """
        names = [name for name, step in self._steps.items() if not step.file.endswith(OBJECTS)]
        if binaries and all(binary in self.kit.project.targets for binary in binaries):
            needed = graph.needed_for(self.kit.tree, sorted(binaries))
            names = [name for name in names if name in needed]
        return sorted(name for name in names if (self.folder / name).is_file())

    def command(self, name: str) -> Command | None:
        """Return the command that compiles an object, or None if the build has no such object."""
        step = self._steps.get(name)
        compilers = {spelt for each in self.kit.compilers for spelt in (each, str(Path(each)))}
        return Command.of(step.command, step.file, compilers) if step else None

    def run_tool(self, words: list[str], folder: Path | None = None) -> process.Outcome:
        """Run a program in the build's environment, by default in the build directory."""
        cwd = folder or self.folder
        with self._bench.slots.hold():
            done = process.run(words, cwd=cwd, env=self.env, stop=self._bench.stop, keep=_MAX_BYTES)
        if not done.ok:
            room.check([cwd], done.output)
        return done

    def compile(self, name: str, command: Command, output: Path) -> Job:
        """Compile the object `name` with another command, and write it to `output`."""
        done = self.run_tool(command.words(str(output)))
        source, text = self.mask.text(command.source), self.mask.text(done.output)
        return Job(output=name, source=source, code=done.code, text=text)
