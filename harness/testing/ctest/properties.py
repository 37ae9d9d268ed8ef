"""Applies CTest's properties to one process: to its environment, and to its verdict."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial

from harness.model.results import CaseAttempt, Verdict
from harness.system.process import CommandResult, LineSplitter
from harness.testing.binary import Binary, InvalidTestRegistration
from harness.testing.ctest import regex
from harness.testing.process.trace import attempt_from, failure_from_exit

OUTPUT_PROPERTIES = tuple(f"{kind}_REGULAR_EXPRESSION" for kind in ("PASS", "FAIL", "SKIP"))
PROCESS_PROPERTIES = (*OUTPUT_PROPERTIES, "SKIP_RETURN_CODE", "WILL_FAIL", "TIMEOUT_AFTER_MATCH")
"""These properties describe the registered process, so exactly that process has to run."""
MATCHED_BYTES = 256 * 2**20
"""A pattern has to see all of the output, not only the head and tail that are recorded."""
_MODIFICATION = "ENVIRONMENT_MODIFICATION"
_TOO_LONG = (
    f"the test printed over {MATCHED_BYTES // 2**20} MiB, so CTest's regular expressions "
    "cannot see all of it. Make the test print less, or judge it by its exit status."
)


def environment(binary: Binary, inherited: Mapping[str, str]) -> dict[str, str]:
    """Return the inherited environment with ENVIRONMENT and ENVIRONMENT_MODIFICATION applied."""
    base = {_variable(name): value for name, value in inherited.items()}
    for setting in binary.listed("ENVIRONMENT"):
        name, is_set, value = setting.partition("=")
        if is_set and name:
            base[_variable(name)] = value
        else:
            base.pop(_variable(name), None)
    env = dict(base)
    for modification in binary.listed(_MODIFICATION):
        name, _, rest = modification.partition("=")
        name = _variable(name)
        operation, colon, value = rest.partition(":")
        if not colon:
            advice = f"write '{modification}' in {_MODIFICATION} as NAME=OP:VALUE"
            raise InvalidTestRegistration(advice)
        changed = _modified(operation, value, env.pop(name, ""), base.get(name))
        env |= {} if changed is None else {name: changed}
    return env


def _variable(name: str) -> str:
    """Normalise the name of a variable. On Windows, `Path` is `PATH`."""
    return name.upper() if sys.platform == "win32" else name


def _modified(operation: str, value: str, now: str, original: str | None) -> str | None:
    replacements = {"set": value, "unset": None, "reset": original}
    if operation in replacements:
        return replacements[operation]
    kind, _, side = operation.rpartition("_")
    separator = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}.get(kind)
    if separator is None or side not in ("append", "prepend"):
        raise InvalidTestRegistration(f"{_MODIFICATION} uses the unknown operation '{operation}'")
    return separator.join([now, value] if side == "append" else [value, now]) if now else value


def missing_file(binary: Binary) -> str | None:
    """Return a message if one of the test's REQUIRED_FILES does not exist."""
    absent = (file for file in binary.listed("REQUIRED_FILES") if not (binary.cwd / file).exists())
    return next((f"the required file {file} does not exist" for file in absent), None)


def judge(binary: Binary, outcome: CommandResult) -> CaseAttempt:
    """Return the verdict of a whole process, applying CTest's rules in CTest's order."""
    lines = _as_ctest_reads(outcome.output)

    def matched(name: str) -> str | None:
        return next((p for p in binary.listed(name) if regex.regex_matches(p, lines)), None)

    verdict = partial(attempt_from, outcome)
    if outcome.code is None or outcome.timed_out or outcome.signalled:
        return failure_from_exit(outcome)
    if outcome.code == binary.properties.get("SKIP_RETURN_CODE"):
        return verdict(Verdict.SKIPPED, outcome.ending)
    if pattern := matched("SKIP_REGULAR_EXPRESSION"):
        return verdict(Verdict.SKIPPED, f"the output matches SKIP_REGULAR_EXPRESSION '{pattern}'")
    if outcome.is_cut and any(binary.listed(n) and not matched(n) for n in OUTPUT_PROPERTIES):
        return verdict(Verdict.FAILED, _TOO_LONG)
    if pattern := matched("FAIL_REGULAR_EXPRESSION"):
        problem = f"the output matches FAIL_REGULAR_EXPRESSION '{pattern}'"
    elif required := binary.listed("PASS_REGULAR_EXPRESSION"):
        no_match = f"the output lacks PASS_REGULAR_EXPRESSION '{required[0]}'"
        problem = "" if matched("PASS_REGULAR_EXPRESSION") else no_match
    else:
        problem = failure_from_exit(outcome).message if outcome.code else ""
    if binary.properties.get("WILL_FAIL"):
        problem = "" if problem else "the test passed, but WILL_FAIL says that it should fail"
    return verdict(Verdict.FAILED, problem) if problem else verdict(Verdict.PASSED)


def timeout_after_match(binary: Binary, factor: int = 1) -> Callable[[bytes], float | None] | None:
    """Return a reader of the output that returns the new time limit once the pattern appears."""
    if not (setting := binary.properties.get("TIMEOUT_AFTER_MATCH")):
        return None
    lines = LineSplitter()
    recent: bytes | None = b""

    def read(chunk: bytes) -> float | None:
        nonlocal recent
        if recent is not None and (ended := lines.add(chunk)):
            recent = recent[-4096:] + b"".join(line.rstrip(b"\r") + b"\n" for line in ended)
            if any(regex.regex_matches(pattern, recent) for pattern in setting["regex"]):
                recent = None
                return float(setting["timeout"]) * factor
        return None

    return read


def invalid_patterns(binary: Binary) -> list[str]:
    """Return the test's regular expressions that CMake cannot compile."""
    given = [pattern for name in OUTPUT_PROPERTIES for pattern in binary.listed(name)]
    given += binary.properties.get("TIMEOUT_AFTER_MATCH", {}).get("regex", ())
    return [pattern for pattern in given if not regex.is_valid_regex(pattern)]


def _as_ctest_reads(output: str) -> bytes:
    """Return the output with uniform line ends, and one byte for each that was not UTF-8."""
    printed = output.encode().replace("\ufffd".encode(), b"\xff")
    if b"\r" in printed:
        printed = re.sub(rb"(?<!\r)\r+\n", b"\n", printed)
    return printed if printed[-1:] in (b"", b"\n") else printed + b"\n"
