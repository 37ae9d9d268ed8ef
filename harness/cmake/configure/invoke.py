"""Runs CMake for a cell or a dependency."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from threading import Event

from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.diagnostics.first_error import ConfigureErrorParser, unused_defines
from harness.cmake.introspect import fileapi
from harness.system import disk_space, process

_ABOUT_THE_TRACE = ("loading initial cache", "Put cmake in trace mode", "Trace will be written")


@dataclass(frozen=True, kw_only=True)
class ConfigureResult:
    """The result of one run of CMake."""

    error: str | None
    unused: tuple[str, ...] = ()
    """These defines were given, and the project did not read them."""
    refused_old_policies: bool = False
    """If true, the project asks for a policy version that this CMake no longer accepts."""


def run_cmake(
    tree: CellDirectory,
    defines: Mapping[str, str],
    variables: Mapping[str, str],
    log: Callable[[str], None],
    stop: Event,
    flags: Sequence[str] = (),
) -> ConfigureResult:
    """Run CMake once. `variables` and `flags` are for this call alone, and change no result."""
    fileapi.request_code_model(tree)
    words, errors = cmake_command(tree, defines), ConfigureErrorParser()

    def read(line: str) -> None:
        if not (flags and line.startswith(_ABOUT_THE_TRACE)):
            log(line)
        errors.feed(line)

    log(f"$ {process.command_line(words)}")
    env = {**tree.env, **variables, "CLICOLOR_FORCE": "0"}
    result = process.run_process([*words, *flags], cwd=tree.build, env=env, on_line=read, stop=stop)
    disk_space.check_written(tree.build)
    if result.ok:
        return ConfigureResult(error=None, unused=tuple(unused_defines(result.output)))
    return ConfigureResult(
        error=errors.first or f"cmake ended with {result.ending}",
        refused_old_policies="CMAKE_POLICY_VERSION_MINIMUM=3.5" in result.output,
    )


def cmake_command(tree: CellDirectory, defines: Mapping[str, str]) -> list[str]:
    """Return the CMake command that configures the tree with these defines."""
    words = [str(build_tool_path("cmake")), "-S", str(tree.source), "-B", str(tree.build)]
    words += ["-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={build_tool_path('ninja').as_posix()}"]
    return words + [f"-D{name}={_verbatim(value)}" for name, value in defines.items()]


def _verbatim(value: str) -> str:
    """Quote a value if need be, since CMake strips trailing blanks and enclosing single quotes."""
    return f"'{value}'" if value.endswith(("'", " ", "\t")) else value
