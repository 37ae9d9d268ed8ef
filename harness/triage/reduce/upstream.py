"""Writes the directory from which a failure can be reported to a compiler's developers."""

import platform
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import structs

from harness.model.findings import FindingKind
from harness.results import TRIAGE, is_secret, remove_reduction
from harness.system import process
from harness.triage import condition
from harness.triage.bisect.search import GOOD
from harness.triage.reduce.markdown import code_block, code_span
from harness.triage.reduce.sample import FailingSource, ReductionSample

_MOST_LINES = 100
_TIMEOUT = 120
"""A compiler may take this many seconds to show the failure for the report."""


def write_report(source: FailingSource, whole: ReductionSample, best: ReductionSample) -> str:
    """Write the sources, the command and the bug report, even if triage has been told to stop.

    Return the path of their directory, relative to the run directory.
    """
    relative = f"{TRIAGE}/{source.scratch.name}"
    directory = Path(source.triage.run.folder, relative)
    remove_reduction(directory)
    directory.mkdir(parents=True, exist_ok=True)
    file, redactor = directory / best.command.source, source.build.redactor
    file.write_bytes(redactor.text(best.text).encode("latin-1", "replace"))
    file.with_stem("original").write_bytes(redactor.text(whole.text).encode("latin-1", "replace"))

    def output(words: list[str]) -> str:
        done = process.run_process(words, cwd=directory, env=source.build.env, timeout=_TIMEOUT)
        return redactor.text(done.output.strip())

    # clang would leave a copy of the source, and name it in what it prints.
    is_clang = "clang version" in (versions := _versions(source, best, output))
    printed = output([*best.criterion.fails, *["-fno-crash-diagnostics"] * is_clang])
    command = redactor.text(process.command_line(best.criterion.fails))
    listing = code_block(file.read_bytes().decode(errors="replace"), "cpp")
    parts = [
        f"# {_headline(source, best)}",
        listing if best.lines <= _MOST_LINES else f"The source is attached, as `{file.name}`.",
        code_block(f"$ {command}\n{printed}", "console"),
        *_context(source, best),
        "## Versions",
        code_block(versions, "text"),
    ]
    texts = {"command.txt": command, "versions.txt": versions, "report.md": "\n\n".join(parts)}
    for name, text in texts.items():
        (directory / name).write_text(f"{redactor.text(text)}\n", "utf-8", "replace")
    env = {n: value for n, value in best.criterion.env.items() if not is_secret(n, value)}
    fails = [*map(redactor.text, best.criterion.fails)]
    passes = [*map(redactor.text, best.criterion.passes or ())]
    public = structs.replace(best.criterion, fails=fails, passes=passes or None, env=env)
    public.write(directory, portable=True)
    return relative


def _versions(source: FailingSource, best: ReductionSample, run: Callable[[list[str]], str]) -> str:
    """Return what the compilers print about their versions, and the host's platform."""
    failure = source.failure
    toolchain = source.triage.runner.observe(failure.experiment(failure.example)).toolchain
    commands = [[best.command.program, "--version"]] if best.command.device_driver else []
    commands += [[toolchain.cxx, "-v"]] if toolchain and toolchain.cxx else []
    answers = [f"$ {process.command_line(words)}\n{run(words)}" for words in commands]
    return "\n\n".join([*answers, f"Host: {platform.platform()}"])


def _headline(source: FailingSource, best: ReductionSample) -> str:
    failure, who = source.failure, "The compiler"
    if toolchain := source.triage.results[failure.example.id].toolchain:
        who = f"{toolchain.compiler} {toolchain.version}"
        who = f"nvcc {toolchain.cuda}" if best.command.device_driver else who
    verb = "crashes" if failure.kind is FindingKind.COMPILER_CRASH else "rejects this source"
    return f"{who} {verb}: {code_span(failure.title)}"


def _context(source: FailingSource, best: ReductionSample) -> Iterator[str]:
    """Yield the report's paragraphs on whether the source is valid, and on triage's evidence."""
    if best.criterion.passes:
        yield "This command accepts the same source:"
        yield code_block(process.command_line(best.criterion.passes), "sh")
    else:
        yield "No other compiler has confirmed that this source is valid."
    answers = condition.by_compiler(source.triage, source.failure)
    each = (f"{name} {'passes' if a is GOOD else 'fails'}." for name, a in answers.items())
    yield "## Before it was reduced"
    yield code_block("\n".join([" ".join(each), *source.failure.evidence]), "text")
