"""Runs a CUDA compile step by step, so that its PTX can be given to another ptxas."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from string import Template
from threading import RLock
from typing import NamedTuple

from harness.system.process import CommandResult
from harness.triage.experiments import ptx
from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.compile_command import CompileCommand, split
from harness.triage.experiments.experiment import PtxasChoice

_ASSIGNMENT = re.compile(r"^#\$ (\w+)=(.*?)\r?$", re.MULTILINE)
_COMMAND = re.compile(r'^(?:#\$ (?!\w+=|rm |erase |-- )| (?="))(.+)', re.MULTILINE)
_LEVEL = re.compile(r"(?:^|\0)(?:-O|--opt-level)[=\0]?(\d)(?=\0|$)")
_ARCHITECTURE = re.compile(r"\bsm_(\d+[af]?)\b")
_OLDER_ISA = re.compile(r"Unsupported \.version .*current version is '([\d.]+)'")
_RELOCATABLE = {"-c", "--compile-only"}


@dataclass(frozen=True, kw_only=True)
class PtxasStep:
    """The step of a compile that turns the PTX for one architecture into machine code."""

    program: str
    flags: tuple[str, ...]
    architecture: str
    """This is a number with any suffix, such as 90a."""
    source: Path
    output: Path

    @classmethod
    def parse(cls, words: Sequence[str]) -> "PtxasStep | None":
        """Return the step that these words run, or None if they make no machine code with ptxas."""
        sources = [word for word in words if word.endswith((".ptx", ".s"))]
        at = next((n for n, word in enumerate(words) if word in ("-o", "--output-file")), 0)
        flags = tuple(word for word in (*words[1:at], *words[at + 2 :]) if word not in sources)
        target = _ARCHITECTURE.search(" ".join(flags))
        if not (Path(words[0]).stem == "ptxas" and sources and at and target):
            return None
        files = {"source": Path(sources[0]), "output": Path(words[at + 1])}
        return cls(program=words[0], flags=flags, architecture=target[1], **files)

    @property
    def level(self) -> int:
        """Return the optimisation level that takes effect."""
        default = "0" if {"-g", "--device-debug"} & {*self.flags} else "3"
        return int([default, *_LEVEL.findall("\0".join(self.flags))][-1])

    @property
    def text(self) -> str:
        """Return the PTX."""
        return self.source.read_bytes().decode("latin-1")

    def varied(self, choice: PtxasChoice) -> "PtxasStep":
        """Return the step with the chosen program and flags. A new level replaces the old one."""
        own = "\0".join(self.flags)
        own = _LEVEL.sub("", own) if _LEVEL.search("\0".join(choice.flags)) else own
        flags = (*filter(None, own.split("\0")), *choice.flags)
        return replace(self, program=choice.program or self.program, flags=flags)


class AssembledPtx(NamedTuple):
    """The result of running ptxas, and the file that it was to write."""

    result: CommandResult
    cubin: Path
    relabelled: str | None = None
    """The PTX had to declare this older version of the instruction set."""


class DeviceCompile:
    """The compile of one CUDA source. Its front end runs once, so every variant has one PTX."""

    def __init__(self, build: ExperimentBuildTree, command: CompileCommand, scratch: Path) -> None:
        """Ask nvcc or clang for the compile's steps, which will keep their files in `scratch`."""
        scratch.mkdir()
        self.build, self._scratch, self._object = build, scratch, scratch / "object.o"
        self._lock, self._numbers = RLock(), count()
        self._env = {**build.env, **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch))}
        listing = command.plus(["--dryrun" if command.device_driver else "-###"])
        text = self._run(listing.words(str(self._object))).output
        self._env |= dict(_ASSIGNMENT.findall(text))
        self._commands = [self._located(split(line)) for line in _COMMAND.findall(text)]
        parsed = enumerate(map(PtxasStep.parse, self._commands))
        self._steps = {place: step for place, step in parsed if step}

    @property
    def steps(self) -> list[PtxasStep]:
        """Return the steps that run ptxas. Their PTX exists once `first_pass` has reached them."""
        return [*self._steps.values()]

    def first_pass(self) -> tuple[Sequence[str], CommandResult]:
        """Run the steps as they are, once. Return the last that ran, with the output of all."""
        with self._lock:
            return self._first_pass

    @cached_property
    def _first_pass(self) -> tuple[Sequence[str], CommandResult]:
        return self._run_all(self._commands)

    def write_object(self, choice: PtxasChoice, file: Path) -> bool:
        """Make the object again from the same PTX with another ptxas. Say whether that worked."""
        with self._lock:
            if not (self._steps and self.first_pass()[1].ok):
                return False
            for step in self.steps:
                if step.architecture in choice.architectures:
                    done = self.assemble(step, choice)
                    if not done.result.ok:
                        return False
                    shutil.copyfile(done.cubin, step.output)
            if is_made := self._run_all(self._commands[max(self._steps) + 1 :])[1].ok:
                shutil.copyfile(self._object, file)
            return is_made

    def assemble(self, step: PtxasStep, choice: PtxasChoice, text: str = "") -> AssembledPtx:
        """Run the chosen ptxas on a step's PTX, or on another text."""
        if choice.kernels_as_usual is not None:
            return self._mix(step, choice, choice.kernels_as_usual)
        step, text = step.varied(choice), text or step.text
        source = self._scratch / f"{next(self._numbers)}.ptx"
        cubin = source.with_suffix(".cubin")

        def run(module: str) -> CommandResult:
            source.write_bytes(module.encode("latin-1"))
            return self._run([step.program, *step.flags, str(source), "-o", str(cubin)])

        done = run(text)
        # An older ptxas still rejects each instruction that its own version does not have.
        if older := _OLDER_ISA.search(done.output):
            return AssembledPtx(run(ptx.with_version(text, older[1])), cubin, older[1])
        return AssembledPtx(done, cubin)

    def _mix(self, step: PtxasStep, choice: PtxasChoice, usual: Sequence[str]) -> AssembledPtx:
        """Link some kernels from the cell's own ptxas with the others from the chosen one."""
        text, is_relocatable = step.text, bool(_RELOCATABLE & {*step.flags})
        others = {kernel.name for kernel in ptx.kernels_in(text)} - {*usual}
        apart = step if is_relocatable else replace(step, flags=(*step.flags, "--compile-only"))
        parts = [
            self.assemble(apart, each, ptx.for_linking(text, names, is_relocatable=is_relocatable))
            for each, names in (
                (PtxasChoice(), {*usual}),
                (replace(choice, kernels_as_usual=None), others),
            )
        ]
        if failed := next((part for part in parts if not part.result.ok), None):
            return failed
        cubin = self._scratch / f"{next(self._numbers)}.cubin"
        words = [f"-arch=sm_{step.architecture}", *["--relocatable-link"] * is_relocatable]
        words += [*(str(part.cubin) for part in parts), "-o", str(cubin)]
        # Only the nvlink of the newer release reads both parts.
        for program in dict.fromkeys([step.program, step.varied(choice).program]):
            if (done := self._run([str(Path(program).with_stem("nvlink")), *words])).ok:
                break
        return AssembledPtx(done, cubin)

    def _located(self, words: list[str]) -> list[str]:
        """Return a listed command with the full path of its program."""
        program = Template(words[0]).safe_substitute(self._env)
        return [shutil.which(program, path=self._env.get("PATH")) or program, *words[1:]]

    def _run_all(self, commands: Sequence[list[str]]) -> tuple[Sequence[str], CommandResult]:
        """Run commands until one fails. Return the last that ran, with the output of all."""
        last, done = [""], CommandResult(code=None, output="")
        for last in commands:
            result = self._run(last)
            done = replace(result, output=done.output + result.output)
            if not done.ok:
                break
        return last, done

    def _run(self, words: list[str]) -> CommandResult:
        return self.build.run_tool(words, env=self._env)
