"""Reads what a CMake preset sets. CMake itself resolves inheritance, macros and conditions."""

import os
import re
from pathlib import Path

from harness.cmake.cell_dir import build_tool_path
from harness.model.errors import UsageError, suggest_spelling
from harness.model.matrix import OverrideRule
from harness.system import process
from harness.system.tempdirs import scratch_dir

_ENTRY = re.compile(r'^  ([^\n:=]+)(?::\w+)?="(.*?)"$(?=\n  [^\n=]+="|\s*\Z)', re.M | re.S)


def read_preset(source: Path, name: str) -> OverrideRule:
    """Return the defines and the environment of a configure preset, or raise UsageError."""
    with scratch_dir() as build:
        flags = ("-B", build, "-G", "Ninja", "-N", "--log-level=VERBOSE")
        answer = _ask(source, f"--preset={name}", *flags)
    if not answer.ok:
        listing = _ask(source, "--list-presets").output
        known = re.findall(r'^ +"([^"]+)"', listing, re.M)
        error = " ".join(answer.output.removeprefix("CMake Error:").split()).rstrip(".")
        fix = suggest_spelling(name, known) if known else "Fix CMakePresets.json, or remove preset."
        raise UsageError(f"cannot use the preset '{name}': {error}. {fix}")
    variables, _, environment = answer.output.partition("Preset environment variables:\n")
    defines = dict(_ENTRY.findall(variables))
    if file := defines.get("CMAKE_TOOLCHAIN_FILE"):
        defines["CMAKE_TOOLCHAIN_FILE"] = str(source / file)
    return OverrideRule(defines=defines, env=dict(_ENTRY.findall(environment)))


def _ask(source: Path, *flags: str | Path) -> process.CommandResult:
    env = {**os.environ, "CLICOLOR_FORCE": "0"}
    command = [build_tool_path("cmake"), "-S", source, *flags]
    return process.run_process(command, env=env, timeout=60, keep=2**24)
