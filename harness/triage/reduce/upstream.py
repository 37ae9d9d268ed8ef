"""Writes the folder from which a failure can be reported to a compiler's makers."""

import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import structs

from harness.model.findings import Kind
from harness.record.folder import drop_reduction
from harness.record.masking import is_secret
from harness.report.text import one_line, printable
from harness.system import process
from harness.triage import condition
from harness.triage.lab.build import Build
from harness.triage.lead import Inquiry, Lead
from harness.triage.reduce.sample import Sample
from harness.triage.symptoms import Answer

_MOST_LINES = 100
_SECONDS = 120


def write_report(
    inquiry: Inquiry, lead: Lead, build: Build, whole: Sample, best: Sample, folder: Path
) -> None:
    """It is written even when triage has been told to stop."""
    drop_reduction(folder)
    folder.mkdir(parents=True, exist_ok=True)
    source, mask = folder / best.command.source, build.mask
    source.write_bytes(mask.text(best.text).encode("latin-1", "replace"))
    source.with_stem("original").write_bytes(mask.text(whole.text).encode("latin-1", "replace"))

    def output(words: list[str]) -> str:
        said = process.run(words, cwd=folder, env=build.env, timeout=_SECONDS).output
        return mask.text(said.strip())

    # clang would leave a copy of the source, and name it in what it prints.
    is_clang = "clang version" in (versions := _versions(inquiry, lead, best, output))
    said = output([*best.criterion.fails, *["-fno-crash-diagnostics"] * is_clang])
    command = mask.text(process.command_line(best.criterion.fails))
    parts = [
        f"# {_headline(inquiry, lead, best)}",
        _block(source.read_bytes().decode(errors="replace"), "cpp")
        if best.lines <= _MOST_LINES
        else f"The source is attached, as `{source.name}`.",
        _block(f"$ {command}\n{said}", "console"),
        *_context(inquiry, lead, best),
        "## Versions",
        _block(versions, "text"),
    ]
    texts = {"command.txt": command, "versions.txt": versions, "report.md": "\n\n".join(parts)}
    for name, text in texts.items():
        (folder / name).write_text(f"{mask.text(text)}\n", "utf-8", "replace")
    env = {n: value for n, value in best.criterion.env.items() if not is_secret(n, value)}
    fails, passes = (
        [*map(mask.text, words or ())] for words in (best.criterion.fails, best.criterion.passes)
    )
    public = structs.replace(best.criterion, fails=fails, passes=passes or None, env=env)
    public.write(folder, portable=True)


def _versions(
    inquiry: Inquiry, lead: Lead, best: Sample, output: Callable[[list[str]], str]
) -> str:
    toolchain = inquiry.lab.observe(lead.experiment(lead.example)).toolchain
    questions = [[best.command.program, "--version"]] if best.command.device_driver else []
    questions += [[toolchain.cxx, "-v"]] if toolchain and toolchain.cxx else []
    answers = [f"$ {process.command_line(words)}\n{output(words)}" for words in questions]
    return "\n\n".join([*answers, f"Host: {platform.platform()}"])


def _headline(inquiry: Inquiry, lead: Lead, best: Sample) -> str:
    who = "The compiler"
    if toolchain := inquiry.results[lead.example.id].toolchain:
        who = f"{toolchain.compiler} {toolchain.version}"
        who = f"nvcc {toolchain.cuda}" if best.command.device_driver else who
    verb = "crashes" if lead.kind is Kind.COMPILER_CRASH else "rejects this source"
    fence = _fence(lead.title, 1)
    return f"{who} {verb}: {fence} {one_line(lead.title)} {fence}"


def _context(inquiry: Inquiry, lead: Lead, best: Sample) -> Iterator[str]:
    if best.criterion.passes:
        yield "This command accepts the same source:"
        yield _block(process.command_line(best.criterion.passes), "sh")
    else:
        yield "No other compiler has confirmed that this source is valid."
    answers = condition.by_compiler(inquiry, lead)
    said = [f"{name} {'passes' if a is Answer.GOOD else 'fails'}." for name, a in answers.items()]
    yield "## Before it was reduced"
    yield _block("\n".join([" ".join(said), *lead.evidence]), "text")


def _block(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{printable(text).strip()}\n{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
