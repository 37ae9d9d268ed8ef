"""Runs the command of one `[[step]]`, and reads its result and diagnostics from its output."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import Event

from msgspec import structs

from harness.cmake import DiagnosticParser, located_in
from harness.model.changes import MAX_DIAGNOSTICS, QUOTED_DIAGNOSTICS
from harness.model.results import CaseResult, CompilerDiagnostic, Verdict
from harness.model.steps import ProjectStep, step_stage
from harness.system import process
from harness.system.process import CommandResult

_VARIABLE = re.compile(r"\$(\{)?(HARNESS_(?:CELL|SOURCE_DIR|BUILD_DIR))(?(1)\}|\b)")
_INTERPRETER = re.compile(r"(ba|da|z|k)?sh|python[\d.]*")
_SCRIPT_FOLLOWS = re.compile(r"-[a-z]*c")


def with_variables(words: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Return a step's words, with the values of the harness's three variables put in.

    The script after `sh -c` is left as it is, since a path would become code there.
    """
    expanded: list[str] = []
    for word in words:
        is_script = any(_INTERPRETER.fullmatch(Path(each).stem) for each in expanded) and bool(
            _SCRIPT_FOLLOWS.fullmatch(expanded[-1])
        )
        expanded.append(word if is_script else _VARIABLE.sub(lambda name: env[name[2]], word))
    return expanded


def run_step(
    step: ProjectStep,
    env: Mapping[str, str],
    timeout: float,
    log: Callable[[str], None],
    stop: Event,
) -> tuple[CaseResult, tuple[CompilerDiagnostic, ...]]:
    """Run a step in the build directory. Return its result, and the diagnostics that it printed."""
    build = Path(env["HARNESS_BUILD_DIR"])
    program, *arguments = with_variables(step.run, env)
    found: dict[CompilerDiagnostic, str] = {}

    def keep(each: CompilerDiagnostic) -> None:
        if each.file and len(found) < MAX_DIAGNOSTICS:
            bare = structs.replace(each, text="", file=located_in(build, each.file))
            found.setdefault(bare, each.text if len(found) < QUOTED_DIAGNOSTICS else "")

    def read(line: str) -> None:
        log(line)
        parser.feed(line)

    parser = DiagnosticParser(keep)
    log(f"$ {process.command_line([program, *arguments])}")
    is_path = os.sep in program or "/" in program
    path = str(build / program) if is_path else shutil.which(program, path=env["PATH"]) or program
    ended = process.run_process(
        [path, *arguments], cwd=build, env=env, timeout=timeout, stop=stop, on_line=read
    )
    parser.close()
    diagnostics = tuple(structs.replace(bare, text=text) for bare, text in found.items())
    result = CaseResult(
        binary=step.name,
        case=None,
        stage=step_stage(step.after),
        verdict=_verdict(ended),
        seconds=round(ended.seconds, 3),
        message="" if ended.ok else _message(ended, diagnostics, program),
        output="" if ended.ok or ended.code is None else ended.output,
    )
    return result, diagnostics


def _verdict(ended: CommandResult) -> Verdict:
    if ended.timed_out:
        return Verdict.TIMED_OUT
    return Verdict.PASSED if ended.ok else Verdict.CRASHED if ended.signalled else Verdict.FAILED


def _message(ended: CommandResult, diagnostics: Sequence[CompilerDiagnostic], program: str) -> str:
    """Say why a step failed, in the words of its first error if it printed one."""
    if ended.code is None:
        return (
            f"{program} {ended.ending.rpartition(': ')[0]}. A step starts in the build directory, "
            "so name a script as $HARNESS_SOURCE_DIR/PATH, and list a tool's package under `conda`."
        )
    if ended.timed_out:
        return f"{ended.ending}. If the step needs longer, give it a `timeout`."
    first = next((each for each in diagnostics if each.severity == "error" and each.line), None)
    return f"{first.file}:{first.line}: {first.message}" if first else ended.ending
