"""One project that prints secrets and commands wherever it can, through every command."""

import base64
import gzip
import json
import re
import subprocess
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pytest

from support import HARNESS, environment, needs_posix, project, script, write

pytestmark = needs_posix("sh")

COMMANDS = "##[error]a ##vso[task.complete]b ##teamcity[buildProblem] \x9b2J"
CONTROLS = "\n::error::c\r::error::d section_start:1:e\r\x1b[0K \x1b]0;f\x07 #\x1b[m#[error]g"
SECRETS = {
    "API_TOKEN": "swordfish-1",
    "PIP_INDEX_URL": "https://me:swordfish-2@example.invalid/simple?token=swordfish-3",
    "HARNESS_CHANNEL": "file:///nowhere/t/swordfish-4-0123456789/channel",
}
ODD = "$(touch ran) `touch ran` && touch ran"
LISTS = f"""
    add_executable(a a.cpp)
    add_test(NAME [=[::error::{COMMANDS} {ODD}]=] COMMAND sh ${{CMAKE_SOURCE_DIR}}/say.sh)
    add_test(NAME other COMMAND a)
    if(CMAKE_CXX_STANDARD EQUAL 20)
      file(READ said.txt said)
      message(FATAL_ERROR "$ENV{{API_TOKEN}} $ENV{{PIP_INDEX_URL}} ${{said}}")
    endif()
"""
MAIN = f"""
    #include <string.h>
    #pragma GCC warning "{COMMANDS}"
    #if __cplusplus < 201703
    #error "{COMMANDS}"
    #endif
    int main() {{ return strcmp(ODD, "{ODD}") != 0; }}
"""
MATRIX = f"""
    [project]
    source = "source"
    [axes]
    std = [14, 17, 20]
    [[override]]
    flags = ['-DODD="{ODD}"']
    defines = {{ ODD = "{ODD}" }}
    env = {{ ODD = "{ODD}", DEPLOY_KEY = "swordfish-5" }}
"""


@dataclass
class Session:
    directory: Path
    printed: dict


@pytest.fixture(scope="module")
def session(tmp_path_factory, gcc):
    top = tmp_path_factory.mktemp("safety")
    source = project(top / "source", LISTS, a=MAIN)
    write(source / "said.txt", COMMANDS + CONTROLS)
    script(source / "say.sh", 'cat "$(dirname "$0")/said.txt"; env | grep sword; exit 1')
    write(top / "matrix.toml", MATRIX)
    said = quoteattr(f"::error::{COMMANDS}")
    failure = f"<failure message={said}>{SECRETS['PIP_INDEX_URL']} swordfish-1</failure>"
    write(top / "other.xml", f"<testsuite><testcase name={said}>{failure}</testcase></testsuite>")
    history = ("--history", "out/history")
    commands = {
        "run": ["run", "matrix.toml", "--work", "work", "--report", "out/run", *history],
        "show": ["show", "out/run"],
        "pack": ["pack", "out/run", "-o", "out/cells.tar.gz"],
        "test": ["test", "out/cells.tar.gz", "--report", "out/tested"],
        "merge": ["merge", "out/run", "other.xml", "--report", "out/merged", "--split-junit"],
        "diff": ["diff", "out/run", "out/merged"],
        "triage": ["triage", "out/run", "--offline", "--budget", "60"],
        "json": ["show", "out/run", "--json"],
        "plan": ["plan", "matrix.toml", "--compiler", "gcc77"],
        "plan json": ["plan", "matrix.toml", "--compiler", "gcc77", "--json"],
    }
    printed = {}
    for name, arguments in commands.items():
        # Only one is told that it runs in CI, as a command in a container is not.
        github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": top / "out/summary.md"}
        told = github if name == "merge" else {}
        printed[name] = said_by([*HARNESS, *arguments], top, **told)
    return Session(top, printed)


def said_by(command, directory, **env):
    """As bytes have it: no newline is translated."""
    env = environment(**SECRETS, **env)
    done = subprocess.run(command, cwd=directory, env=env, capture_output=True)
    assert done.returncode in (0, 1) and b"Traceback" not in done.stderr, done.stderr
    return (done.stdout + done.stderr).decode()


def assert_inert(text):
    assert not re.search(r"##(vso|teamcity)?\[|[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)
    assert not re.search(r"^\s*::error::(c|d|##)", text, re.M)


def test_no_command_passes_on_what_a_service_or_a_terminal_would_obey(session):
    for text in session.printed.values():
        assert_inert(text)
    for name in ("run", "show", "test", "merge", "diff", "triage"):
        assert "## vso[task.complete]b" in session.printed[name], name


def test_json_still_has_the_text_as_it_was(session):
    cells = json.loads(session.printed["json"])["cells"]
    assert any(COMMANDS + CONTROLS in test["output"] for test in cells[1]["tests"])


def test_no_secret_is_in_any_report(session):
    contents = {name: text.encode() for name, text in session.printed.items()}
    for file in filter(Path.is_file, (session.directory / "out").rglob("*")):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        if file.suffix == ".html":
            blocks = re.findall(rb">(eA[\w+/]+=*)<", content)
            content = b"".join([content, *(zlib.decompress(base64.b64decode(b)) for b in blocks)])
            assert b"API_TOKEN=***" in content
        contents[str(file)] = content
    assert [name for name, content in contents.items() if b"swordfish" in content] == []
    assert "/t/***/channel" in session.printed["plan"]


def test_values_arrive_as_they_were_written_and_nothing_in_them_runs(session):
    tests = json.loads(session.printed["json"])["cells"][1]["tests"]
    assert {test["binary"]: test["verdict"] for test in tests}["other"] == "passed"
    assert "compiled without" not in session.printed["run"]
    assert not list(session.directory.rglob("ran"))


def test_the_command_that_reproduces_a_case_can_be_pasted(session):
    (command,) = re.findall(r"reproduce: harness (.*--filter.*)", session.printed["show"])
    said = said_by(
        ["sh", "-c", f'"$0" -m harness {command} --report again', sys.executable], session.directory
    )
    assert "1 case: 1 failed" in said
    assert not list(session.directory.rglob("ran"))


def test_pytest_passes_on_no_more(session):
    pytest_run = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-v", "-rA"]
    pytest_run.append("--assert=plain")  # It starts faster.
    said = said_by(
        [*pytest_run, "matrix.toml", "--harness-report", "listed", "--harness-work", "work"],
        session.directory,
    )
    assert "## vso[task.complete]b" in said
    assert "swordfish" not in said
    assert_inert(said)
