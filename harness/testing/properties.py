"""What CTest's properties mean for one process: its environment, and its verdict."""

import os
import re
import sys
from collections.abc import Callable, Mapping

from harness.model.results import Attempt, Verdict
from harness.system.process import Lines, Outcome
from harness.testing import patterns
from harness.testing.binary import BadRegistration, Binary
from harness.testing.trace import ended_badly

OUTPUT_PROPERTIES = (
    "PASS_REGULAR_EXPRESSION",
    "FAIL_REGULAR_EXPRESSION",
    "SKIP_REGULAR_EXPRESSION",
)
PROCESS_PROPERTIES = (*OUTPUT_PROPERTIES, "SKIP_RETURN_CODE", "WILL_FAIL", "TIMEOUT_AFTER_MATCH")
"""They speak of the process that was registered, so that is the one that has to run."""
MATCHED_BYTES = 256 * 2**20
"""A pattern has to see all of the output, not only the head and tail that are recorded."""
_TOO_LONG = (
    f"it printed over {MATCHED_BYTES // 2**20} MiB, so its patterns cannot see all of it. "
    "Have it print less, or judge it by its exit status."
)


def environment(binary: Binary, inherited: Mapping[str, str]) -> dict[str, str]:
    base = {_variable(name): value for name, value in inherited.items()}
    for setting in binary.listed("ENVIRONMENT"):
        name, is_set, value = setting.partition("=")
        if is_set and name:
            base[_variable(name)] = value
        else:
            base.pop(_variable(name), None)
    env = dict(base)
    for modification in binary.listed("ENVIRONMENT_MODIFICATION"):
        name, _, rest = modification.partition("=")
        name = _variable(name)
        operation, colon, value = rest.partition(":")
        if not colon:
            raise BadRegistration(f"ENVIRONMENT_MODIFICATION '{modification}' is no NAME=OP:VALUE")
        changed = _modified(operation, value, env.pop(name, ""), base.get(name))
        env |= {} if changed is None else {name: changed}
    return env


def _variable(name: str) -> str:
    """To Windows, `Path` is `PATH`."""
    return name.upper() if sys.platform == "win32" else name


def _modified(operation: str, value: str, now: str, original: str | None) -> str | None:
    replacements = {"set": value, "unset": None, "reset": original}
    if operation in replacements:
        return replacements[operation]
    kind, _, side = operation.rpartition("_")
    separator = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}.get(kind)
    if separator is None or side not in ("append", "prepend"):
        raise BadRegistration(f"ENVIRONMENT_MODIFICATION has no operation '{operation}'")
    return separator.join([now, value] if side == "append" else [value, now]) if now else value


def missing_file(binary: Binary) -> str | None:
    absent = (file for file in binary.listed("REQUIRED_FILES") if not (binary.cwd / file).exists())
    return next((f"the required file {file} does not exist" for file in absent), None)


def judge(binary: Binary, outcome: Outcome) -> Attempt:
    """The verdict of a whole process, by CTest's rules and in CTest's order."""
    lines = _as_ctest_reads(outcome.output)

    def matched(name: str) -> str | None:
        return next((p for p in binary.listed(name) if patterns.found(p, lines)), None)

    def verdict(verdict: Verdict, message: str = "") -> Attempt:
        seconds = outcome.seconds
        return Attempt(verdict=verdict, seconds=seconds, message=message, output=outcome.output)

    if outcome.code is None or outcome.timed_out or outcome.signalled:
        return ended_badly(outcome)
    if outcome.code == binary.properties.get("SKIP_RETURN_CODE"):
        return verdict(Verdict.SKIPPED, outcome.ending)
    if pattern := matched("SKIP_REGULAR_EXPRESSION"):
        return verdict(Verdict.SKIPPED, f"the output matches SKIP_REGULAR_EXPRESSION '{pattern}'")
    if outcome.is_cut and any(binary.listed(n) and not matched(n) for n in OUTPUT_PROPERTIES):
        return verdict(Verdict.FAILED, _TOO_LONG)
    if pattern := matched("FAIL_REGULAR_EXPRESSION"):
        problem = f"the output matches FAIL_REGULAR_EXPRESSION '{pattern}'"
    elif required := binary.listed("PASS_REGULAR_EXPRESSION"):
        lack = f"the output lacks PASS_REGULAR_EXPRESSION '{required[0]}'"
        problem = "" if matched("PASS_REGULAR_EXPRESSION") else lack
    else:
        problem = ended_badly(outcome).message if outcome.code else ""
    if binary.properties.get("WILL_FAIL"):
        problem = "" if problem else "it passed, and is marked WILL_FAIL"
    return verdict(Verdict.FAILED, problem) if problem else verdict(Verdict.PASSED)


def timeout_after_match(binary: Binary) -> Callable[[bytes], float | None] | None:
    """A reader of the output, which gives the new time limit once, when the pattern appears."""
    if not (setting := binary.properties.get("TIMEOUT_AFTER_MATCH")):
        return None
    lines = Lines()
    recent: bytes | None = b""

    def read(chunk: bytes) -> float | None:
        nonlocal recent
        if recent is not None and (ended := lines.add(chunk)):
            recent = recent[-4096:] + b"".join(line.rstrip(b"\r") + b"\n" for line in ended)
            if any(patterns.found(pattern, recent) for pattern in setting["regex"]):
                recent = None
                return float(setting["timeout"])
        return None

    return read


def invalid_patterns(binary: Binary) -> list[str]:
    given = [pattern for name in OUTPUT_PROPERTIES for pattern in binary.listed(name)]
    given += binary.properties.get("TIMEOUT_AFTER_MATCH", {}).get("regex", ())
    return [pattern for pattern in given if not patterns.is_valid(pattern)]


def _as_ctest_reads(output: str) -> bytes:
    """In lines that all end alike. What was no UTF-8 is one byte again."""
    printed = output.encode().replace("\ufffd".encode(), b"\xff")
    if b"\r" in printed:
        printed = re.sub(rb"(?<!\r)\r+\n", b"\n", printed)
    return printed if printed[-1:] in (b"", b"\n") else printed + b"\n"
