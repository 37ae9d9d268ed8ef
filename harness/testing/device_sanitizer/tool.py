"""Describes how compute-sanitizer is started for a cell's tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from harness.model.errors import HostError
from harness.testing.process import wrappers
from harness.toolchains import (
    CondaEnv,
    PlanningHost,
    compute_sanitizer_env,
    find_compute_sanitizer,
)

MISSING_TOOL = (
    "needs compute-sanitizer, which is not on this host. Put it on PATH, or run with a network "
    "and without --offline to install it"
)
_SLOWDOWN = {"racecheck": 50}
_USUAL_SLOWDOWN = 10
_DEFAULTS = {
    "--target-processes": "all",
    "--require-cuda-init": "no",
    # Otherwise it gives up on a test that works on the host for a minute first.
    "--launch-timeout": "0",
    # The program is told of these errors, and tests and libraries cause them on purpose.
    "--report-api-errors": "no",
    "--show-backtrace": "device",
}
# Without this, an access just past one allocation may land in the next, and go unnoticed.
_PADDING = {"--padding": "128"}
_RESERVED = (
    *("--tool", "--log-file", "--error-exitcode", "--prefix", "--quiet", "-q"),
    *("--target-processes", "--require-cuda-init"),
)
_WITHOUT_VALUE = (
    *("-q", "--quiet", "--kill", "--xml", "--support-32bit", "--force-blocking-launches"),
    *("--generate-coredump", "--ignore-getprocaddress-notfound", "--check-cache-control"),
    *("--print-session-details", "--save-session-details", "--detect-missing-module-unload"),
    *("--check-optix", "--check-optix-leaks", "--track-unused-memory"),
)


@dataclass(frozen=True, kw_only=True)
class DeviceSanitizer:
    """One of compute-sanitizer's tools, with the options that it runs with."""

    tool: str
    program: Path | None
    """It is None if the host does not have compute-sanitizer."""
    options: Mapping[str, str | None]

    @property
    def slowdown(self) -> int:
        """Return the factor by which time limits grow under the tool."""
        return _SLOWDOWN.get(self.tool, _USUAL_SLOWDOWN)

    def words(self) -> list[str]:
        """Return the words that go in front of a command."""
        options = ([name, value] for name, value in self.options.items())
        given = (word for option in options for word in option if word is not None)
        return [str(self.program), "--tool", self.tool, *given]

    def taking_over(self, words: Sequence[str]) -> tuple["DeviceSanitizer", list[str]]:
        """Take compute-sanitizer and its options out of a command, since it cannot be nested.

        Return the tool with those options, and the other words.
        """
        at = next((n for n, w in enumerate(words) if wrappers.is_compute_sanitizer(w)), None)
        if at is None:
            return self, list(words)
        options, rest = dict(self.options), list(words[at + 1 :])
        while rest and rest[0].startswith("-"):
            name, is_joined, value = rest.pop(0).partition("=")
            if not is_joined and name not in (*_WITHOUT_VALUE, "--") and rest:
                value = rest.pop(0)
            if name not in (*_RESERVED, "--"):
                options[name] = value or None
        return replace(self, options=options), [*words[:at], *rest]


class SanitizedCommand(NamedTuple):
    """The parts of a test's command: its device sanitizer if any, its launchers, and its own."""

    sanitizer: DeviceSanitizer | None
    prefix: Sequence[str]
    command: Sequence[str]


def provide_sanitizer(
    tool: str,
    cuda: str | None,
    path: str,
    host: PlanningHost,
    install: Callable[[CondaEnv], bool] | None,
    note: Callable[[str], None],
) -> DeviceSanitizer:
    """Find compute-sanitizer, and install it if this host is not the one that built the cell."""
    program = find_compute_sanitizer(cuda, path, host)
    conda_env = compute_sanitizer_env(cuda, host) if cuda else None
    if install and conda_env and (not program or program.is_relative_to(conda_env.prefix)):
        try:
            install(conda_env)
        except HostError as error:
            note(str(error))
    # A tool of another version often works, and says so if it does not.
    program = find_compute_sanitizer(cuda, path, host) or find_compute_sanitizer(None, path, host)
    options: dict[str, str | None] = {**_DEFAULTS, **(_PADDING if tool == "memcheck" else {})}
    if program and "--strip-paths" in host.ask(program, "--help").output:
        options["--strip-paths"] = "no"
    return DeviceSanitizer(tool=tool, program=program, options=options)
