"""Adds up a preset, the toolchain's parts and the matrix's settings. Later layers win."""

import os
from collections.abc import Mapping, Sequence

from harness.backends import DEVICE_LANGUAGES
from harness.model.matrix import OverrideRule
from harness.system.process import command_line
from harness.toolchains.settings import BuildSettings

_CROSS = ("CMAKE_TOOLCHAIN_FILE", "CMAKE_SYSTEM_NAME", "CMAKE_CXX_COMPILER_TARGET", "CMAKE_SYSROOT")
_TOP_INCLUDES = "CMAKE_PROJECT_TOP_LEVEL_INCLUDES"


def defines(
    preset: OverrideRule, parts: Sequence[BuildSettings], settings: OverrideRule
) -> dict[str, str]:
    """Flags from every layer add up."""
    ours = {name: value for part in parts for name, value in part.defines.items()}
    for name in (name for part in parts for name in part.withdrawn):
        ours.pop(name, None)
    found = {**preset.defines, **ours, **settings.defines}
    env = {**os.environ, **preset.env, **settings.env}

    def add_up(name: str, first: str | None, between: str, separator: str = " ") -> None:
        pieces = [first, preset.defines.get(name), between, settings.defines.get(name)]
        if any(pieces):
            found[name] = separator.join(filter(None, pieces))

    for language in ("C", "CXX", *DEVICE_LANGUAGES):
        flags = [flag for part in parts for flag in part.flags.get(language, ())]
        flags += settings.flags if language == "CXX" else ()
        quoted = command_line(flags).replace("$", "$$")  # CMake hands them to ninja as they are.
        add_up(f"CMAKE_{language}_FLAGS", env.get(f"{language}FLAGS"), quoted)
    link_flags = command_line([flag for part in parts for flag in part.link_flags])
    for kind in ("EXE", "SHARED", "MODULE"):
        add_up(f"CMAKE_{kind}_LINKER_FLAGS", env.get("LDFLAGS"), link_flags)
    add_up(_TOP_INCLUDES, None, ";".join(s.as_posix() for part in parts for s in part.scripts), ";")
    return found


def environment(
    preset: OverrideRule, parts: Sequence[BuildSettings], settings: OverrideRule
) -> dict[str, str]:
    ours = {name: value for part in parts for name, value in part.env.items()}
    env = {**preset.env, **ours, **settings.env}

    def extend(name: str, *, front: Sequence[object] = (), back: Sequence[object] = ()) -> None:
        directories = [*front, env.get(name, os.getenv(name)), *back]
        env[name] = os.pathsep.join(dict.fromkeys(str(f) for f in directories if f))

    for part in parts:
        for name, directory in part.search:
            extend(name, back=[directory])
    if programs := [directory for part in parts for directory in part.programs]:
        extend("PATH", front=programs)
    if prefixes := [prefix for part in parts for prefix in part.prefixes]:
        extend("CMAKE_PREFIX_PATH", front=prefixes)
    return env


def of(part: BuildSettings) -> dict[str, str]:
    """The environment of one part alone."""
    return environment(OverrideRule(), [part], OverrideRule())


def is_cross_build(given: Mapping[str, str]) -> bool:
    """Whether these defines may have CMake build for another system."""
    return any(map(given.get, _CROSS)) or bool(os.getenv("CMAKE_TOOLCHAIN_FILE"))
