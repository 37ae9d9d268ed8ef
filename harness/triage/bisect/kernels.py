"""Finds which kernel of a source ptxas gets wrong, crashes on or rejects."""

import re
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from harness.kernels import ElfFile, UnreadableCode, readable_names
from harness.triage.bisect.search import BAD, GOOD, UNKNOWN, BisectVerdict, minimal_subset
from harness.triage.experiments import ptx
from harness.triage.experiments.device_compile import AssembledPtx, DeviceCompile, PtxasStep
from harness.triage.experiments.experiment import PtxasChoice
from harness.triage.failure import TriagedFailure

_Judge = Callable[[PtxasChoice], BisectVerdict]
_LINE = re.compile(r"^ptxas .*, line (\d+); (?:error|fatal)", re.MULTILINE)
_ERROR = re.compile(r"^ptxas.* (?:error|fatal) +:.*", re.MULTILINE)
_CODE = ".text."


def machine_code(assembled: AssembledPtx) -> dict[str, bytes]:
    """Return the instructions of each function in a cubin, or nothing if it cannot be read."""
    with suppress(OSError, UnreadableCode, struct.error, LookupError):
        cubin = ElfFile(assembled.cubin.read_bytes() if assembled.result.ok else b"")
        code = (section for section in cubin.sections if section.name.startswith(_CODE))
        return {section.name.removeprefix(_CODE): cubin.content(section) for section in code}
    return {}


def kernels_that_differ(compile: DeviceCompile, step: PtxasStep, good: PtxasChoice) -> list[str]:
    """List the kernels whose machine code is not known to be the same with the `good` ptxas."""
    own, other = (machine_code(compile.assemble(step, each)) for each in (PtxasChoice(), good))
    names = [kernel.name for kernel in ptx.kernels_in(step.text)]
    differing = {name for name in {*own, *other} if own.get(name) != other.get(name)}
    # Any kernel may call a function that has code of its own, or use data that differs.
    is_conclusive = differing and differing <= {*names}
    return [name for name in names if name in differing] if is_conclusive else names


def bisect_kernels(names: Sequence[str], good: PtxasChoice, judge: _Judge) -> list[str] | None:
    """Return the few kernels with which a case fails, if the `good` ptxas makes all the others."""

    def mixed(usual: Sequence[str]) -> BisectVerdict:
        return judge(replace(good, kernels_as_usual=tuple(usual)))

    def fail(usual: Sequence[str]) -> bool | None:
        return None if (answer := mixed(usual)) is UNKNOWN else answer is BAD

    # Kernels that are linked are not always compiled as they are in one piece.
    return minimal_subset(names, fail) if mixed(()) is GOOD and fail(names) else None


def kernels_that_break(step: PtxasStep, output: str, judge: _Judge) -> list[str]:
    """Return the kernels at which ptxas stops with this output, or none if that is not known."""
    names = [kernel.name for kernel in ptx.kernels_in(step.text)]
    if line := _LINE.search(output):
        return [*filter(None, [ptx.kernel_at(step.text, int(line[1]))])]
    error = "".join(_ERROR.findall(output)[:1])
    if named := [name for name in names if f"'{name}'" in error]:
        return named

    def fail(some: Sequence[str]) -> bool:
        return judge(PtxasChoice(flags=("--entry", ",".join(some)))) is BAD

    # If the first and the last fail by themselves, the cause is nothing that one kernel has.
    is_general = names[1:] and fail(names[:1]) and fail(names[-1:])
    return [] if is_general else minimal_subset(names, fail) or []


def name_kernels(failure: TriagedFailure, compile: DeviceCompile, names: Sequence[str]) -> None:
    """Record these kernels in the failure, as the source spells them."""
    if names:
        failure.kernel = " and ".join(readable_names(names, compile.build.env).values())
