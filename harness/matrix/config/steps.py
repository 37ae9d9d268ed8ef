"""Reads what a matrix adds to a cell's build and tests: its steps, and the settings of checks."""

import re
from pathlib import Path

from harness.matrix.config import normalize, sections
from harness.matrix.config.document import TomlNode
from harness.matrix.selectors import SelectorReader
from harness.model.matrix import CheckSettings
from harness.model.steps import CHECKS, STEP_PLACES, ProjectStep, check_binary
from harness.system.files import relative

_SHELL_OPERATORS = ("&&", "||", "|", ">", ">>", "<", "2>&1")
_LONGEST_NAME = 80
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_names(node: TomlNode) -> tuple[str, ...]:
    """Read a list of checks, and return each of them once."""
    check = normalize.one_of("check", CHECKS)
    return tuple(dict.fromkeys(item.read(check) for item in node.items()))


def check_settings(node: TomlNode, base: Path, source: Path) -> CheckSettings:
    """Read the keys about checks in [project] or in an [[override]]."""
    consumers = (_consumer(item, base, source) for item in node["consumers"].items())
    return CheckSettings(
        names=check_names(node["checks"]) if node["checks"] else None,
        consumers=tuple(consumers) if node["consumers"] else None,
        added_headers=tuple(
            item.read(sections.relative_glob) for item in node["headers"]["add"].items()
        ),
        skipped_headers=tuple(
            item.read(sections.relative_glob) for item in node["headers"]["skip"].items()
        ),
    )


def _consumer(node: TomlNode, base: Path, source: Path) -> str:
    """Return a consumer's directory, relative to the source directory."""
    places = dict.fromkeys(sections.path(node.text(), start) for start in (source, base))
    found = [place for place in places if (place / "CMakeLists.txt").is_file()]
    if not found:
        node.fail(f"{next(iter(places))} has no CMakeLists.txt. Give a CMake project's directory.")
    if found[0] == source:
        node.fail("this is the project itself. Give the directory of a project that uses it.")
    return relative(found[0], source)


def steps(section: TomlNode, selectors: SelectorReader) -> tuple[ProjectStep, ...]:
    """Read every [[step]]."""
    found: dict[str, ProjectStep] = {}
    for node in section.items():
        name = node["name"].read(_step_name)
        if name in found:
            node.fail(f"another step is named '{name}'. Give each a name of its own.")
        found[name] = ProjectStep(
            when=selectors.read(node["when"]),
            name=name,
            run=_command(node["run"]),
            after=node["after"].optional(normalize.one_of("stage", STEP_PLACES)) or "build",
            artifacts=tuple(
                item.read(sections.relative_glob) for item in node["artifacts"].items()
            ),
            conda=node["conda"].texts(),
            timeout=node["timeout"].optional(sections.read_seconds),
        )
    return tuple(found.values())


def _step_name(text: str) -> str:
    name = text.strip()
    if not 0 < len(name) <= _LONGEST_NAME or _CONTROL.search(name):
        advice = f"Give one line of 1 to {_LONGEST_NAME} characters."
        raise ValueError(f"{text[:40]!r} is not a name. {advice}")
    if name in map(check_binary, CHECKS):
        raise ValueError(f"the results of a check have the name '{name}'. Choose another.")
    return name


def _command(node: TomlNode) -> tuple[str, ...]:
    """Read a step's command. Refuse one that is written for a shell, which would do less here."""
    words = sections.command_words(node)
    if not (words and words[0].strip()):
        node.fail('there is no program to run. Give a command, such as ["python3", "check.py"].')
    advice = 'For a shell, write ["sh", "-ec", "COMMANDS"].'
    if operator := next((word for word in words if word in _SHELL_OPERATORS), None):
        node.fail(f"no shell runs this command, so '{operator}' would be an argument. {advice}")
    if isinstance(node.value, str) and "\n" in node.value.strip():
        node.fail(f"these lines would be one command, since no shell runs them. {advice}")
    return words
