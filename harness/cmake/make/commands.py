"""Finds the commands that need Makefiles, and that no failed configure or build would show."""

import re

from harness.cmake.analysis.scan import CMakeCommandCall, CMakeProjectScan
from harness.cmake.make.obstacles import NinjaObstacle

_MAKE = ("make", "gmake")
_BUILD_TOOL = ("${CMAKE_MAKE_PROGRAM}", "${CMAKE_BUILD_TOOL}")
_ELSEWHERE = ("-C", "-f", "--directory", "--file", "WORKING_DIRECTORY")
_IN_BUILD_TREE = re.compile(r"\$\{\w+_BINARY_DIR\}.*|\.")
_IN_SOURCES = re.compile(r"\$\{\w+_(SOURCE|LIST)_DIR\}.*")


def obstacle_in_commands(scan: CMakeProjectScan) -> NinjaObstacle | None:
    """Return an obstacle if a test or the configure runs the wrong one of make and ninja."""
    calls = [call for call in scan.own if "CMAKE_GENERATOR" not in str(call.conditions)]
    passes_generator_on = any(
        call.name == "execute_process" and "${CMAKE_GENERATOR}" in call.text for call in calls
    )
    for call in calls:
        if call.name not in ("add_test", "execute_process"):
            continue
        program, places = _command_of(call)
        is_test = call.name == "add_test"
        in_build_tree = all(map(_IN_BUILD_TREE.fullmatch, places))
        runs_make = program in _MAKE and in_build_tree and (is_test or passes_generator_on)
        has_makefile = program in _BUILD_TOOL and any(map(_IN_SOURCES.fullmatch, places))
        if runs_make or has_makefile:
            who = "a test" if is_test else "the configure"
            return NinjaObstacle(f"{who} runs {program}, and expects Makefiles", is_likely=False)
    return None


def _command_of(call: CMakeCommandCall) -> tuple[str, list[str]]:
    """Return the program that the call runs, and the directories or makefiles that it is given."""
    words = [*call.arguments, "", ""]
    program = words[words.index("COMMAND") + 1 if "COMMAND" in words else 1]
    return program, [words[at + 1] for at, word in enumerate(words) if word in _ELSEWHERE]
