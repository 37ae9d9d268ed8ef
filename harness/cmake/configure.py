"""Runs CMake for a cell, and knows when it need not."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from harness.cmake import fileapi, graph
from harness.cmake import survey as surveys
from harness.cmake.diagnostics import ConfigureErrors, unused_defines
from harness.cmake.survey import Survey
from harness.cmake.tree import Tree, program
from harness.system import process
from harness.system.files import digest
from harness.toolchains.recipe import Recipe

# CMake reads these once and caches what it found, so a change must start the tree afresh.
_CACHED = re.compile(
    r"CMAKE_(?!BUILD_PARALLEL).*|\w+_ROOT|PKG_CONFIG_.*|C_?\w*_INCLUDE_PATH|CPATH"
    r"|(NVCC|CCC|HIPCC)_.*|CL|_CL_"  # Compilers take flags from these, and ninja cannot tell.
)
# These differ from one shell or job to the next, and mean nothing to a build.
_VOLATILE = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|MAX_JOBS|MAKEFLAGS|NOX_CURRENT_SESSION"
    r"|(TERM|TMUX|SSH|XDG_SESSION|PYTEST|SLURM|GITHUB_RUN|CI_JOB|CI_PIPELINE).*"
    r"|WT_SESSION|SESSIONNAME|ITERM_SESSION_ID|SECURITYSESSIONID|XPC_.*"
)


@dataclass(frozen=True, kw_only=True)
class Ended:
    error: str | None
    unused: tuple[str, ...] = ()
    refused_old_policies: bool = False


def configure(
    tree: Tree,
    defines: Mapping[str, str],
    *,
    variables: Mapping[str, str],
    log: Callable[[str], None],
    stop: Event,
) -> Ended:
    """`variables` are for this call alone, and so no reason to configure again."""
    fileapi.request(tree)
    command, errors = _command(tree, defines), ConfigureErrors()

    def read(line: str) -> None:
        log(line)
        errors.feed(line)

    log(f"$ {process.command_line(command)}")
    env = {**tree.env, **variables, "CLICOLOR_FORCE": "0"}
    outcome = process.run(command, cwd=tree.build, env=env, on_line=read, stop=stop)
    if outcome.ok:
        return Ended(error=None, unused=tuple(unused_defines(outcome.output)))
    return Ended(
        error=errors.first or f"cmake ended with {outcome.ending}",
        refused_old_policies="CMAKE_POLICY_VERSION_MINIMUM=3.5" in outcome.output,
    )


def is_current(tree: Tree) -> bool:
    """Whether the files that CMake read are as they were. Its globs are the caller's to watch."""
    try:
        written = (tree.build / "build.ninja").stat().st_mtime_ns
        inputs = [name for name in graph.regeneration_inputs(tree) if "CMakeFiles/" not in name]
        newest = max((tree.build / name).stat().st_mtime_ns for name in inputs)
    except (OSError, ValueError):
        return False
    return newest <= written and fileapi.is_answered(tree)


def fingerprint(tree: Tree, recipe: Recipe, survey: Survey) -> str:
    # A compiler that is replaced in place keeps its path, and ninja would not notice.
    compilers = (Path(recipe.env[name]) for name in ("CC", "CXX", "CUDACXX") if name in recipe.env)
    stamps = [path.stat().st_mtime_ns for path in compilers if path.exists()]
    # A tree that other CMake files made holds their old defaults, programs and headers.
    scripts = [survey.digest, toolchain_file_digest(recipe.defines, tree.source, survey.source)]
    versions = {axis: fact.version for axis, fact in recipe.facts.items()}
    read = set(re.findall(r"ENV\{(\w+)\}", survey.text)) - {"PATH"}
    inherited = {n: v for n, v in _lasting(os.environ).items() if n in read or _CACHED.fullmatch(n)}
    return digest(
        [_command(tree, recipe.defines), dict(recipe.env), stamps, scripts, versions, inherited]
    )


def toolchain_file_digest(defines: Mapping[str, str], view: Path, source: Path) -> str | None:
    """With what it includes. The view may not be up to date yet, so the original is read."""
    if file := defines.get("CMAKE_TOOLCHAIN_FILE") or os.getenv("CMAKE_TOOLCHAIN_FILE"):
        original = Path(file).as_posix().replace(view.as_posix(), source.as_posix())
        return surveys.survey(source, source / original).digest
    return None


def environment_digest(tree: Tree) -> str:
    return digest(_lasting(tree.env))


def _lasting(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _VOLATILE.fullmatch(name)}


def _command(tree: Tree, defines: Mapping[str, str]) -> list[str]:
    command = [str(program("cmake")), "-S", str(tree.source), "-B", str(tree.build), "-G", "Ninja"]
    command += [f"-DCMAKE_MAKE_PROGRAM={program('ninja').as_posix()}"]
    return command + [f"-D{name}={_verbatim(value)}" for name, value in defines.items()]


def _verbatim(value: str) -> str:
    """CMake strips a value of trailing blanks, and then of one pair of enclosing single quotes."""
    return f"'{value}'" if value.endswith(("'", " ", "\t")) else value
