"""Follows the tutorial from top to bottom, and checks that it shows what the commands print."""

import re
import shutil
import time

import pytest

from harness.cache import layout
from manual import Reader, examples
from support import needs_linux, write

pytestmark = needs_linux("the compilers that the tutorial names")

IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d \d\d:\d\d|\d{8}-\d{6}|\b[\da-f]{10}\b|\d+ (s|min)\b( \d+ s)?"
)
RED_RUN = "Add a README"


def normalised(text):
    return [VARYING.sub("#", line).rstrip() for line in text.splitlines()]


def first_missing(shown, printed):
    """Return the first shown line that is not printed in its turn. Three dots match any text."""
    remaining = iter(normalised(printed))
    for line in normalised(shown):
        pattern = ".*".join(map(re.escape, line.split("...")))
        if line != "..." and not any(re.fullmatch(pattern, each) for each in remaining):
            return line
    return None


@pytest.fixture
def project(tmp_path):
    yield tmp_path / "retry"
    shutil.rmtree(layout.work(tmp_path / "retry"), ignore_errors=True)


def test_the_tutorial_shows_what_its_commands_print(project):
    home, printed = project.parent, ""
    blocks = [each for each in examples() if each.page.name == "tutorial.md"]
    assert {"sh", "text"} <= {each.language for each in blocks}
    for block in blocks:
        if block.language == "sh":
            ending = " || code=$?\ntest $code = 1" if RED_RUN in block.text else ""
            printed = Reader(home).shell(block.text.rstrip() + ending, cwd=project, **IDENTITY)
        elif block.language == "text":
            missing = first_missing(block.text, printed.replace(str(home), "/home/me"))
            assert missing is None, f"{block} shows a line that is not in this output:\n{printed}"
        else:
            name = block.text.split()[1]
            # The page says that this file is compiled, so the compiler cache must not know it.
            unique = f"static_assert({time.time_ns()} > 0);\n" if name == "delay.cpp" else ""
            write(project / name, block.text + unique)
