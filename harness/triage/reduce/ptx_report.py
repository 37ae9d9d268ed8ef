"""Writes the directory from which a fault of ptxas can be reported, with the PTX that shows it."""

import platform
from collections.abc import Sequence
from pathlib import Path

from harness.results import TRIAGE, remove_reduction
from harness.system import process
from harness.system.files import dir_name
from harness.triage.bisect.kernels import machine_code
from harness.triage.experiments import ptx
from harness.triage.experiments.device_compile import DeviceCompile, PtxasStep
from harness.triage.experiments.experiment import PtxasChoice
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.gpus import cuda_devices
from harness.triage.reduce.markdown import code_block, code_span

_REDUCED = "`reduced.ptx` leaves out the other kernels, and ptxas does the same with it."


def write_ptx_report(
    triage: TriageContext,
    failure: TriagedFailure,
    compile: DeviceCompile,
    step: PtxasStep,
    kernels: Sequence[str],
    good: PtxasChoice | None,
) -> None:
    """Write the PTX, the command and the bug report, and record their directory in the failure."""
    stem = Path(failure.file or "device").stem
    label = dir_name(f"{stem}-ptx", [failure.example.id, failure.file, *kernels])
    directory = Path(triage.run.folder, TRIAGE, label)
    remove_reduction(directory)
    directory.mkdir(parents=True, exist_ok=True)
    command = process.command_line(["ptxas", *step.flags, "reduced.ptx", "-o", "reduced.cubin"])
    versions = _versions(triage, [step.program, *([good.program] if good else [])])
    reduced = _reduced(compile, step, kernels)
    parts = [
        f"# {code_span(failure.explanation or failure.title)}",
        "`original.ptx` is the input of ptxas, as the compiler's front end wrote it.",
        _REDUCED if reduced != step.text else "`reduced.ptx` is the same.",
        code_block(f"$ {command}", "console"),
        "## How it shows",
        code_block("\n".join([failure.title, *failure.evidence]), "text"),
        "## Versions",
        code_block(versions, "text"),
    ]
    redactor = compile.build.redactor
    for name, text in {"original.ptx": step.text, "reduced.ptx": reduced}.items():
        (directory / name).write_bytes(redactor.text(text).encode("latin-1", "replace"))
    texts = {"command.txt": command, "versions.txt": versions, "report.md": "\n\n".join(parts)}
    for name, text in texts.items():
        (directory / name).write_text(f"{redactor.text(text)}\n", "utf-8", "replace")
    failure.reduced = f"{TRIAGE}/{label}"


def _versions(triage: TriageContext, programs: Sequence[str]) -> str:
    """Return what each ptxas prints about its version, with this host's GPUs and platform."""
    host = triage.host
    answers = [f"$ {each} --version\n{host.ask(each, '--version').output}" for each in programs]
    devices = dict.fromkeys(f"GPU: {device}" for device in cuda_devices(host))
    return "\n".join([*answers, *devices, f"Host: {platform.platform()}"])


def _reduced(compile: DeviceCompile, step: PtxasStep, kernels: Sequence[str]) -> str:
    """Return the PTX with only these kernels if ptxas treats them as before, or else all of it."""
    text = ptx.with_only(step.text, kernels)
    whole, part = (compile.assemble(step, PtxasChoice(), each) for each in (step.text, text))
    before, after = machine_code(whole), machine_code(part)
    is_same = all(before.get(name) == after.get(name) for name in kernels)
    return text if kernels and is_same and whole.result.code == part.result.code else step.text
