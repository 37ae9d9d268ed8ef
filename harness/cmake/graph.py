"""What ninja says of a configured build: its real commands, and what is made from what."""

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
"""How the names of object files end."""


class Step(msgspec.Struct):
    command: str
    file: str
    """Its first input."""
    output: str


def steps(build: Path) -> list[Step]:
    text = _ask(build, "compdb", "-x")
    try:
        return msgspec.json.decode(text[text.find("[") :], type=list[Step])
    except ValueError:
        return []  # The build will fail, with ninja's own words.


def commands_for(tree: Tree, goals: Sequence[str]) -> set[str]:
    """Return every command that the goals need. `steps` lacks those that have no input."""
    return set(_ask(tree.build, "commands", *goals).splitlines())


def needed_for(tree: Tree, goals: Sequence[str]) -> set[str]:
    """The goals, and every file that they are made from, by ninja's names."""
    return {*goals, *_ask(tree.build, "inputs", "-E", *goals).splitlines()}


def files_for(tree: Tree, goals: Sequence[str]) -> set[Path]:
    return {Path(os.path.normpath(tree.build / name)) for name in needed_for(tree, goals)}


def made_from(tree: Tree, name: str) -> list[str]:
    """The files that have it as an input."""
    consumers = _ask(tree.build, "query", name).partition("\n  outputs:")[2]
    return re.findall(r"^    (.*)$", consumers, re.MULTILINE)


def _ask(build: Path, *tool: str) -> str:
    """The answer is kept while the manifest stays, which spares an idle cell five processes."""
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
