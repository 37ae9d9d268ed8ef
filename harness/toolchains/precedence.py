"""Merges a preset, the toolchain's layers and the matrix's settings. The later ones win."""

import os
import re
from collections.abc import Mapping, Sequence

from harness.backends import DEVICE_LANGUAGES
from harness.model.matrix import OverrideRule
from harness.system.process import command_line
from harness.toolchains.settings import BuildSettings

_LANGUAGES = ("C", "CXX", *DEVICE_LANGUAGES)
_NEEDED_TO_LINK = re.compile(
    r"[-/]f(no-)?sanitize|-stdlib=|-D_(GLIBCXX|LIBCPP_ABI)_|-m(32|64)$|--coverage$|-fprofile-arcs$"
)
_RPATH = "-Wl,-rpath,"
_CROSS = ("CMAKE_TOOLCHAIN_FILE", "CMAKE_SYSTEM_NAME", "CMAKE_CXX_COMPILER_TARGET", "CMAKE_SYSROOT")


def defines(
    preset: OverrideRule, layers: Sequence[BuildSettings], settings: OverrideRule
) -> dict[str, str]:
    """Return the merged CMake variables. Flags accumulate, and any other variable is replaced."""
    ours = {name: value for layer in layers for name, value in layer.defines.items()}
    for name in (name for layer in layers for name in layer.withdrawn):
        ours.pop(name, None)
    if is_cross_build({**preset.defines, **settings.defines}):
        ours.pop("CMAKE_LIBRARY_ARCHITECTURE", None)  # It names the host's libraries.
    found = {**preset.defines, **ours, **settings.defines}
    env = {**os.environ, **preset.env, **settings.env}

    def add_up(name: str, first: str | None, between: str, separator: str = " ") -> None:
        pieces = [first, preset.defines.get(name), between, settings.defines.get(name)]
        if any(pieces):
            found[name] = separator.join(filter(None, pieces))

    for language in _LANGUAGES:
        flags = [flag for layer in layers for flag in layer.flags.get(language, ())]
        flags += settings.flags_for(language)
        quoted = command_line(flags).replace("$", "$$")  # CMake hands them to ninja as they are.
        add_up(f"CMAKE_{language}_FLAGS", env.get(f"{language}FLAGS"), quoted)
    ours_for_links = (flag for layer in layers for flag in layer.link_flags)
    link_flags = command_line([*ours_for_links, *settings.link_flags])
    for kind in ("EXE", "SHARED", "MODULE"):
        add_up(f"CMAKE_{kind}_LINKER_FLAGS", env.get("LDFLAGS"), link_flags)
    scripts = ";".join(script.as_posix() for layer in layers for script in layer.scripts)
    add_up("CMAKE_PROJECT_TOP_LEVEL_INCLUDES", None, scripts, ";")
    return found


def environment(
    preset: OverrideRule, layers: Sequence[BuildSettings], settings: OverrideRule
) -> dict[str, str]:
    """Return the merged environment variables, with the layers' directories on the search paths."""
    ours = {name: value for layer in layers for name, value in layer.env.items()}
    env = {**preset.env, **ours, **settings.env}

    def extend(name: str, *, front: Sequence[object] = (), back: Sequence[object] = ()) -> None:
        directories = [*front, env.get(name, os.getenv(name)), *back]
        env[name] = os.pathsep.join(dict.fromkeys(str(f) for f in directories if f))

    for layer in layers:
        for name, directory in layer.search:
            extend(name, back=[directory])
    if programs := [directory for layer in layers for directory in layer.programs]:
        extend("PATH", front=programs)
    if prefixes := [prefix for layer in layers for prefix in layer.prefixes]:
        extend("CMAKE_PREFIX_PATH", front=prefixes)
    return env


def variables_for_tests(
    preset: OverrideRule, layers: Sequence[BuildSettings], settings: OverrideRule
) -> dict[str, str]:
    """Return the variables with which a test that runs CMake or make builds as the cell does.

    Of the matrix's flags, only those count without which the test could not link the cell's
    libraries. A flag such as -Werror is meant for the project's own sources.
    """
    flags = {"LDFLAGS": [flag for layer in layers for flag in layer.link_flags]}
    flags["LDFLAGS"] += filter(_NEEDED_TO_LINK.match, settings.link_flags)
    for language in _LANGUAGES:
        flags[f"{language}FLAGS"] = [
            *(flag for layer in layers for flag in layer.flags.get(language, ())),
            *filter(_NEEDED_TO_LINK.match, settings.flags_for(language)),
        ]
    env = {**os.environ, **preset.env, **settings.env}
    variables = {
        name: f"{env.get(name, '')} {command_line(words)}".lstrip()
        for name, words in flags.items()
        if words
    }
    # A test that calls the compiler itself may not pass on LDFLAGS, and the linker reads this.
    rpaths = [flag.removeprefix(_RPATH) for flag in flags["LDFLAGS"] if flag.startswith(_RPATH)]
    run_path = os.pathsep.join(filter(None, [env.get("LD_RUN_PATH"), *rpaths]))
    return variables | ({"LD_RUN_PATH": run_path} if rpaths else {})


def environment_of(layer: BuildSettings) -> dict[str, str]:
    """Return the environment variables of a single layer."""
    return environment(OverrideRule(), [layer], OverrideRule())


def is_cross_build(given: Mapping[str, str]) -> bool:
    """Tell whether CMake may build for another system, given these variables."""
    return any(map(given.get, _CROSS)) or bool(os.getenv("CMAKE_TOOLCHAIN_FILE"))
