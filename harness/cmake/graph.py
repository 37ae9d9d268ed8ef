"""Asks ninja for the real commands of a configured build, and for what is made from what."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.cmake.tree import Tree, program
from harness.system import process
from harness.system.files import digest, replacing, version_of

OBJECTS = (".o", ".obj")
"""The names of object files end in one of these."""


class Step(msgspec.Struct):
    """One command in ninja's graph."""

    command: str
    file: str
    """This is the step's first input."""
    output: str


def steps(build: Path) -> list[Step]:
    """Return the steps in ninja's compilation database."""
    text = _ask(build, "compdb", "-x")
    try:
        return msgspec.json.decode(text[text.find("[") :], type=list[Step])
    except ValueError:
        return []  # The build will fail, with ninja's own words.


def commands_for(tree: Tree, goals: Sequence[str]) -> set[str]:
    """Return every command that the goals need, even those with no input, which are not steps."""
    return set(_ask(tree.build, "commands", *goals).splitlines())


def needed_for(tree: Tree, goals: Sequence[str]) -> set[str]:
    """Return the goals and every file that they are made from, as ninja names them."""
    return {*goals, *_ask(tree.build, "inputs", "-E", *goals).splitlines()}


def files_for(tree: Tree, goals: Sequence[str]) -> set[Path]:
    """Return the absolute paths of the goals and of every file that they are made from."""
    return {Path(os.path.normpath(tree.build / name)) for name in needed_for(tree, goals)}


def made_from(tree: Tree, name: str) -> list[str]:
    """Return the files that are made directly from the named one."""
    consumers = _ask(tree.build, "query", name).partition("\n  outputs:")[2]
    return re.findall(r"^    (.*)$", consumers, re.MULTILINE)


def _ask(build: Path, *tool: str) -> str:
    """Return the output of a ninja tool.

    It is cached until build.ninja changes, which saves an unchanged cell five processes.
    """
    try:
        written = f"{version_of(build / 'build.ninja')}\n"
    except OSError:
        return ""
    memo = build / ".harness-graph" / digest(tool)
    with suppress(OSError, ValueError):
        if (kept := memo.read_text("utf-8")).startswith(written):
            return kept.removeprefix(written)
    outcome = process.run([program("ninja"), "-t", *tool], cwd=build, keep=2**31)
    if outcome.ok:
        with replacing(memo) as draft:
            draft.write_text(written + outcome.output, "utf-8")
    return outcome.output
