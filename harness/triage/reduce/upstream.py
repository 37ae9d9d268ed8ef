"""Writes the directory from which a failure can be reported to a compiler's developers."""

import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import structs

from harness.model.findings import FindingKind
from harness.report import one_line, printable
from harness.results import is_secret, remove_reduction
from harness.system import process
from harness.triage import condition
from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.matchers import BisectVerdict
from harness.triage.reduce.sample import ReductionSample

_MOST_LINES = 100
_TIMEOUT_SECONDS = 120


def write_report(
    triage: TriageContext,
    failure: TriagedFailure,
    build: ExperimentBuildTree,
    whole: ReductionSample,
    best: ReductionSample,
    directory: Path,
) -> None:
    """Write the sources, the command and the bug report, even if triage has been told to stop."""
    remove_reduction(directory)
    directory.mkdir(parents=True, exist_ok=True)
    source, redactor = directory / best.command.source, build.redactor
    source.write_bytes(redactor.text(best.text).encode("latin-1", "replace"))
    source.with_stem("original").write_bytes(redactor.text(whole.text).encode("latin-1", "replace"))

    def output(words: list[str]) -> str:
        printed = process.run_process(
            words, cwd=directory, env=build.env, timeout=_TIMEOUT_SECONDS
        ).output
        return redactor.text(printed.strip())

    # clang would leave a copy of the source, and name it in what it prints.
    is_clang = "clang version" in (versions := _versions(triage, failure, best, output))
    printed = output([*best.criterion.fails, *["-fno-crash-diagnostics"] * is_clang])
    command = redactor.text(process.command_line(best.criterion.fails))
    parts = [
        f"# {_headline(triage, failure, best)}",
        _block(source.read_bytes().decode(errors="replace"), "cpp")
        if best.lines <= _MOST_LINES
        else f"The source is attached, as `{source.name}`.",
        _block(f"$ {command}\n{printed}", "console"),
        *_context(triage, failure, best),
        "## Versions",
        _block(versions, "text"),
    ]
    texts = {"command.txt": command, "versions.txt": versions, "report.md": "\n\n".join(parts)}
    for name, text in texts.items():
        (directory / name).write_text(f"{redactor.text(text)}\n", "utf-8", "replace")
    env = {n: value for n, value in best.criterion.env.items() if not is_secret(n, value)}
    fails, passes = (
        [*map(redactor.text, words or ())]
        for words in (best.criterion.fails, best.criterion.passes)
    )
    public = structs.replace(best.criterion, fails=fails, passes=passes or None, env=env)
    public.write(directory, portable=True)


def _versions(
    triage: TriageContext,
    failure: TriagedFailure,
    best: ReductionSample,
    output: Callable[[list[str]], str],
) -> str:
    toolchain = triage.runner.observe(failure.experiment(failure.example)).toolchain
    commands = [[best.command.program, "--version"]] if best.command.device_driver else []
    commands += [[toolchain.cxx, "-v"]] if toolchain and toolchain.cxx else []
    answers = [f"$ {process.command_line(words)}\n{output(words)}" for words in commands]
    return "\n\n".join([*answers, f"Host: {platform.platform()}"])


def _headline(triage: TriageContext, failure: TriagedFailure, best: ReductionSample) -> str:
    who = "The compiler"
    if toolchain := triage.results[failure.example.id].toolchain:
        who = f"{toolchain.compiler} {toolchain.version}"
        who = f"nvcc {toolchain.cuda}" if best.command.device_driver else who
    verb = "crashes" if failure.kind is FindingKind.COMPILER_CRASH else "rejects this source"
    fence = _fence(failure.title, 1)
    return f"{who} {verb}: {fence} {one_line(failure.title)} {fence}"


def _context(
    triage: TriageContext, failure: TriagedFailure, best: ReductionSample
) -> Iterator[str]:
    """Yield the report's paragraphs on whether the source is valid, and on triage's evidence."""
    if best.criterion.passes:
        yield "This command accepts the same source:"
        yield _block(process.command_line(best.criterion.passes), "sh")
    else:
        yield "No other compiler has confirmed that this source is valid."
    answers = condition.by_compiler(triage, failure)
    each = (
        f"{name} {'passes' if a is BisectVerdict.GOOD else 'fails'}." for name, a in answers.items()
    )
    yield "## Before it was reduced"
    yield _block("\n".join([" ".join(each), *failure.evidence]), "text")


def _block(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{printable(text).strip()}\n{fence}"


def _fence(text: str, least: int) -> str:
    """Return a Markdown fence that is longer than any run of backticks in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
