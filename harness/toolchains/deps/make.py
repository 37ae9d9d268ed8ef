"""Finds GNU make, for the cells that are built with Makefiles."""

import re
import shutil
from pathlib import Path

from harness.model.versions import satisfies
from harness.toolchains.build_tools import MAKEFILES, CMakeGenerator
from harness.toolchains.host import PlanningHost
from harness.toolchains.search_paths import program_in
from harness.toolchains.settings import BuildSettings

OLDEST_MAKE = "4.2"
"""An earlier make has another protocol for its jobserver. Before 4.0, it mixes its jobs' output."""
_NAMES = ("gmake", "make", "mingw32-make")


def makefiles_on_host(host: PlanningHost) -> CMakeGenerator | None:
    """Return the generator of Makefiles, or None if the host has no suitable make."""
    programs = (Path(found) for name in _NAMES if (found := shutil.which(name)))
    return next(filter(None, (_makefiles_for(program, host) for program in programs)), None)


def makefiles_settings(host: PlanningHost) -> BuildSettings:
    """Return the settings that build with the host's make, or else with conda-forge's."""
    if generator := makefiles_on_host(host):
        return BuildSettings(generator=generator)
    conda_env = host.conda_env(f"GNU make {OLDEST_MAKE} or newer", f"make>={OLDEST_MAKE}")
    if not (conda_env.installed and (program := program_in(conda_env.prefix, "make"))):
        return host.install_required(conda_env, "put it on PATH")
    return BuildSettings(
        generator=_makefiles_for(program, host),
        programs=(program.parent,),
        uses=(conda_env.prefix,),
    )


def _makefiles_for(program: Path, host: PlanningHost) -> CMakeGenerator | None:
    answer = host.ask_once([program, "--version"], about=[program])
    found = re.match(r"GNU Make (\d+\.\d+)", answer.output)
    if not (found and satisfies(found[1], f">={OLDEST_MAKE}")):
        return None
    name = "MinGW Makefiles" if "Built for Windows32" in answer.output else "Unix Makefiles"
    return CMakeGenerator(kind=MAKEFILES, name=name, make=program.absolute(), make_version=found[1])
