"""Reads the steps of a build, with their real commands, from the Makefiles that CMake wrote.

make cannot be asked instead: even with -n, it runs each command that names $(MAKE).
"""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.cmake.introspect.manifest_edges import CUSTOM_RULE, ManifestEdge, rule_name

TARGETS_MAKEFILE = "CMakeFiles/Makefile2"
"""This file has the dependencies between the targets. Each target has its own `build.make`."""
_ASSIGNMENT = re.compile(r"([\w.+-]+) ?= ?(.*)")
_RULE = re.compile(r"((?:\\.|[^\\:]|:(?=[/\\]))+?) ?:(?: (.*))?")
_NAME = re.compile(r'"([^"]*)"|((?:\\[ #]|\S)+)')
_REFERENCE = re.compile(r"\$(?:\$|\(([\w.+-]+)\))")
_ECHO = re.compile(r"-E cmake_(echo_color|progress_\w+) ")
_ANNOUNCED = re.compile(
    r'"(?:Building|Linking) (\w+) (object|executable|\w+ library|shared module)'
)
_KINDS = {"object": "COMPILER", "shared module": "MODULE_LIBRARY_LINKER"}
_IN_DIRECTORY = re.compile(r'cd (?:/d )?(?:"[^"]*"|\S+) && ')
_OWN_FILE = re.compile(r'(?<= )((?:@|[-/]F[od])?"?)(?=CMakeFiles[/\\])')
_LINK_SCRIPT = re.compile(r'(?:"[^"]*"|\S+) -E cmake_link_script "?(.+?)"? --verbose=\S*')
_BOOKKEEPING = ("flags.make", "build.make", "link.txt", "compiler_depend.ts", "cmake_force")
_NEVER_BUILT = ("clean", "codegen", "preinstall", "requires", "provides", "provides.build")


class GeneratedMakefile:
    """The rules and variables of one Makefile of CMake's, which uses little of make's language."""

    def __init__(self, *files: Path) -> None:
        """Read the files as one. Any that is missing counts as empty."""
        self.inputs: dict[str, list[str]] = {}
        self.recipes: dict[str, list[str]] = {}
        self._variables = {"MAKE": "make", "EQUALS": "=", "VERBOSE": ""}
        for file in files:
            with suppress(OSError):
                self._read(os.fsdecode(file.read_bytes()).replace("\r\n", "\n"))

    def expanded(self, text: str) -> str:
        """Return a command as make gives it to the shell. Calls of functions stay as they are."""

        def value(found: re.Match[str]) -> str:
            return self._variables.get(found[1], os.getenv(found[1], "")) if found[1] else "$"

        return _REFERENCE.sub(value, text)

    def _read(self, text: str) -> None:
        output = ""
        for line in text.replace("\\\n", " ").split("\n"):
            if line.startswith("\t"):
                self.recipes.setdefault(output, []).append(line[1:])
            elif line.startswith(("#", ".PHONY", "include ")):
                continue
            elif assigned := _ASSIGNMENT.fullmatch(line):
                self._variables[assigned[1]] = self.expanded(assigned[2].replace("\\#", "#"))
            elif (rule := _RULE.fullmatch(line)) and (outputs := self._names(rule[1])):
                output = outputs[0]
                self.inputs.setdefault(output, []).extend(self._names(rule[2] or ""))

    def _names(self, text: str) -> list[str]:
        words = (quoted or re.sub(r"\\([ #])", r"\1", bare) for quoted, bare in _NAME.findall(text))
        return [*filter(None, map(self.expanded, words))]


def target_dirs(targets: GeneratedMakefile) -> dict[str, str]:
    """Return the directory of each target's `build.make` by its name, from `TARGETS_MAKEFILE`."""
    rules = ((name, inputs[0]) for name, inputs in targets.inputs.items() if inputs)
    return {name: rule.removesuffix("/rule") for name, rule in rules if rule.endswith("/rule")}


def edges_of_makefiles(build: Path) -> Iterator[ManifestEdge]:
    """Yield the graph of a build tree. As in make, a step waits for all that its target needs."""
    targets = GeneratedMakefile(build / TARGETS_MAKEFILE)
    for name, directory in target_dirs(targets).items():
        awaited = targets.inputs.get(f"{directory}/all", [])
        yield from _edges_of_target(build, name, directory, awaited)
        parts = [f"{directory}/depend", f"{directory}/build"]
        yield ManifestEdge(output=f"{directory}/all", inputs=[*parts, *awaited])
        yield ManifestEdge(output=name, inputs=[f"{directory}/all"])
    for output, inputs in targets.inputs.items():
        if posixpath.basename(output) == "all":
            yield ManifestEdge(output=output, inputs=inputs)
    yield ManifestEdge(output="install", inputs=["all"])


def _edges_of_target(
    build: Path, target: str, directory: str, awaited: list[str]
) -> Iterator[ManifestEdge]:
    rules = GeneratedMakefile(build / directory / "flags.make", build / directory / "build.make")
    below = directory.rpartition("CMakeFiles/")[0]
    for output, inputs in rules.inputs.items():
        is_own, recipe = output.startswith(f"{directory}/"), rules.recipes.get(output, [])
        is_helper = is_own and (output.endswith(_NEVER_BUILT) or "cmake_force" in inputs)
        if is_helper or output.startswith(("%", ".SUFFIXES", ".SILENT", ".DELETE_ON_ERROR")):
            continue
        commands = [rules.expanded(line.lstrip("@")) for line in recipe if not _ECHO.search(line)]
        edge = ManifestEdge(
            output=output,
            inputs=[name for name in inputs if not name.endswith(_BOOKKEEPING)],
            order_only=[*awaited],
            rule=_rule_of(recipe, output if is_own else "", target),
        )
        if "_COMPILER__" in edge.rule:
            edge.order_only.append(f"{directory}/depend")
            edge.command = _compile_from_the_top(commands, below)
        elif output != f"{directory}/depend":
            edge.command = " && ".join(_with_link_script(each, build / below) for each in commands)
        yield edge


def _rule_of(recipe: list[str], own_file: str, target: str) -> str:
    """Return the rule that CMake's Ninja generator would give a step, going by what it prints."""
    if found := _ANNOUNCED.search(" ".join(line for line in recipe if _ECHO.search(line))):
        kind = _KINDS.get(found[2], f"{found[2].upper().replace(' ', '_')}_LINKER")
        return rule_name(f"{found[1]}_{kind}", target)
    # With CMAKE_RULE_MESSAGES off, the steps print nothing.
    text = " ".join(recipe)
    if own_file.endswith((".o", ".obj")) and (found := re.search(r"\$\((\w+)_FLAGS\)", text)):
        return rule_name(f"{found[1]}_COMPILER", target)
    return rule_name("LINKER", target) if "cmake_link_script" in text else CUSTOM_RULE


def _compile_from_the_top(commands: list[str], below: str) -> str:
    """Return a compile, which make runs in the target's directory, as one for the top directory."""
    compiles = [each for each in commands if "_FLAGS" in each or " -c " in each] or commands
    moved = (_IN_DIRECTORY.sub("", command, count=1) for command in compiles)

    def from_top(found: re.Match[str]) -> str:
        needs_quotes = not found[1].endswith('"') and re.search(r"[^\w./+-]", below)
        return f'{found[1]}"{below}"' if needs_quotes else f"{found[1]}{below}"

    return " && ".join(_OWN_FILE.sub(from_top, command) for command in moved)


def _with_link_script(command: str, directory: Path) -> str:
    """Return the command with the lines of a link's script in the place of the call to it."""

    def lines_of(call: re.Match[str]) -> str:
        with suppress(OSError):
            return " && ".join(os.fsdecode((directory / call[1]).read_bytes()).splitlines())
        return call[0]

    return _LINK_SCRIPT.sub(lines_of, command) if "cmake_link_script" in command else command
