"""Runs CMake for a cell or a dependency."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from threading import Event

from harness.cmake import fileapi
from harness.cmake.diagnostics import ConfigureErrors, unused_defines
from harness.cmake.tree import Tree, program
from harness.system import process, room

_ABOUT_THE_TRACE = ("loading initial cache", "Put cmake in trace mode", "Trace will be written")


@dataclass(frozen=True, kw_only=True)
class Ended:
    """The result of one run of CMake."""

    error: str | None
    unused: tuple[str, ...] = ()
    """These defines were given, and the project did not read them."""
    refused_old_policies: bool = False
    """If true, the project asks for a policy version that this CMake no longer accepts."""


def configure(
    tree: Tree,
    defines: Mapping[str, str],
    *,
    variables: Mapping[str, str],
    log: Callable[[str], None],
    stop: Event,
    flags: Sequence[str] = (),
) -> Ended:
    """Run CMake once. `variables` and `flags` are for this call alone, and change no result."""
    fileapi.request(tree)
    words, errors = command(tree, defines), ConfigureErrors()

    def read(line: str) -> None:
        if not (flags and line.startswith(_ABOUT_THE_TRACE)):
            log(line)
        errors.feed(line)

    log(f"$ {process.command_line(words)}")
    env = {**tree.env, **variables, "CLICOLOR_FORCE": "0"}
    outcome = process.run([*words, *flags], cwd=tree.build, env=env, on_line=read, stop=stop)
    room.check_written(tree.build)
    if outcome.ok:
        return Ended(error=None, unused=tuple(unused_defines(outcome.output)))
    return Ended(
        error=errors.first or f"cmake ended with {outcome.ending}",
        refused_old_policies="CMAKE_POLICY_VERSION_MINIMUM=3.5" in outcome.output,
    )


def command(tree: Tree, defines: Mapping[str, str]) -> list[str]:
    """Return the CMake command that configures the tree with these defines."""
    words = [str(program("cmake")), "-S", str(tree.source), "-B", str(tree.build), "-G", "Ninja"]
    words += [f"-DCMAKE_MAKE_PROGRAM={program('ninja').as_posix()}"]
    return words + [f"-D{name}={_verbatim(value)}" for name, value in defines.items()]


def _verbatim(value: str) -> str:
    """Quote a value if need be, since CMake strips trailing blanks and enclosing single quotes."""
    return f"'{value}'" if value.endswith(("'", " ", "\t")) else value
