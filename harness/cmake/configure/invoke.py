"""Runs CMake for a cell or a dependency."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.configure.older_cmake import PlainTraceFilter
from harness.cmake.diagnostics.first_error import ConfigureErrorParser, unused_defines
from harness.cmake.introspect import fileapi
from harness.model.versions import satisfies
from harness.system import disk_space, process
from harness.toolchains import NINJA, VISUAL_STUDIO, CMakeGenerator

_ABOUT_THE_TRACE = (
    "loading initial cache",
    "Put cmake in trace mode",
    "Trace will be written",
    "Running with expanded trace",
)


@dataclass(frozen=True, kw_only=True)
class ConfigureResult:
    """The result of one run of CMake."""

    error: str | None
    unused: tuple[str, ...] = ()
    """These defines were given, and the project did not read them."""
    refused_old_policies: bool = False
    """If true, the project asks for a policy version that this CMake no longer accepts."""
    is_of_generating: bool = False
    """If true, the error came after the project's own CMake code had run to its end."""


def run_cmake(
    tree: CellDirectory,
    generator: CMakeGenerator,
    defines: Mapping[str, str],
    variables: Mapping[str, str],
    log: Callable[[str], None],
    stop: Event,
    flags: Sequence[str] = (),
    plain_trace: PlainTraceFilter | None = None,
) -> ConfigureResult:
    """Run CMake once. `variables` and `flags` are for this call alone, and change no result."""
    fileapi.request_code_model(tree)
    words, errors = cmake_command(tree, generator, defines), ConfigureErrorParser()

    def read(line: str) -> None:
        if plain_trace and plain_trace.takes(line):
            return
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
        is_of_generating="-- Configuring done" in result.output,
    )


def cmake_command(
    tree: CellDirectory, generator: CMakeGenerator, defines: Mapping[str, str]
) -> list[str]:
    """Return the CMake command that configures the tree with these defines."""
    places = ["-S", str(tree.source), "-B", str(tree.build)]
    if tree.cmake and not satisfies(tree.cmake_version, ">=3.13"):
        places = [f"-H{tree.source}", f"-B{tree.build}"]
    words = [str(tree.program("cmake")), *places, "-G", generator.name]
    words += ["-A", generator.platform, "-T", generator.toolset] if generator.toolset else []
    defines = with_generator_defines(generator, defines)
    return words + [f"-D{name}={_verbatim(value)}" for name, value in defines.items()]


def with_generator_defines(generator: CMakeGenerator, defines: Mapping[str, str]) -> dict[str, str]:
    """Return the defines, and those that tie the generator to its program and to one config."""
    if generator.kind != VISUAL_STUDIO:
        program = build_tool_path("ninja") if generator.kind == NINJA else generator.make
        return {"CMAKE_MAKE_PROGRAM": Path(program or "make").as_posix(), **defines}
    config = defines.get("CMAKE_BUILD_TYPE", "Release")
    ours = {"CMAKE_GENERATOR_INSTANCE": generator.instance, "CMAKE_CONFIGURATION_TYPES": config}
    return {**ours, "CMAKE_TRY_COMPILE_CONFIGURATION": config, **defines}


def _verbatim(value: str) -> str:
    """Quote a value if need be, since CMake strips trailing blanks and enclosing single quotes."""
    return f"'{value}'" if value.endswith(("'", " ", "\t")) else value
