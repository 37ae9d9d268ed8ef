"""Helpers that tests import. Fixtures are in conftest.py."""

import ctypes
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from forking import ForkServers
from harness.report.json_output import write_json
from harness.results.journal import read_run

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
HARNESS = [sys.executable, "-m", "harness"]
WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
_FORKS = ForkServers()


def needs_posix(what):
    """A mark, for a test that Windows cannot run."""
    return pytest.mark.skipif(WINDOWS, reason=f"needs {what}, which Windows lacks")


def needs_linux(what):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"needs {what}, and so Linux")


def needs_windows(what):
    return pytest.mark.skipif(not WINDOWS, reason=f"needs {what}, and so Windows")


def skip_by(mark):
    """For a fixture or a helper, which cannot carry a mark."""
    if mark.args[0]:
        pytest.skip(mark.kwargs["reason"])


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8", newline="\n")
    return path


def script(path, body):
    skip_by(needs_posix("a shell script as a program"))
    write(path, "#!/bin/sh\n" + textwrap.dedent(body)).chmod(0o755)
    return path


def python(code, *arguments):
    """A command that does the same on every system."""
    head = "import os, subprocess, sys, time\n"
    return [sys.executable, "-S", "-u", "-c", head + textwrap.dedent(code), *map(str, arguments)]


def python_script(path, code):
    """A program of that name, on every system."""
    command = [sys.executable, "-S", str(write(path.with_name(f"{path.name}.py"), code))]
    if WINDOWS:
        return write(path.with_name(f"{path.name}.bat"), f"@{subprocess.list2cmdline(command)} %*")
    return wrapper(path, *command)


def wrapper(path, program, *flags):
    """A real program under another name."""
    return script(path, f'exec {shlex.join([str(program), *flags])} "$@"\n')


def project(directory, body, *, languages="CXX", **sources):
    """Write a small CMake project. Other keyword arguments are C++ files.

    With the languages NONE, CMake does not examine a compiler, which halves the cost of a run.
    """
    if tool := re.search(r"COMMAND (sh|true|false|touch|test|rm|cp|env|make|sleep)\b", body):
        skip_by(needs_posix(f"the program {tool[1]}"))
    head = f"cmake_minimum_required(VERSION 3.22)\nproject(small {languages})\nenable_testing()\n"
    write(directory / "CMakeLists.txt", head + textwrap.dedent(body))
    for name, text in sources.items():
        write(directory / f"{name}.cpp", text)
    return directory


def git(directory, *arguments):
    skip_by(pytest.mark.skipif(not shutil.which("git"), reason="needs git"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.check_output(
        command, cwd=directory, text=True, stderr=subprocess.STDOUT
    ).strip()


def commit(directory):
    git(directory, "init", "-q")
    git(directory, "add", "-A")
    git(directory, "commit", "-q", "--allow-empty", "-m", "change")
    return git(directory, "rev-parse", "HEAD")


def contents(directory):
    """Enough to tell that nothing in it was written to, or even touched."""
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in directory.rglob("*")
    }


def environment(**changes):
    return {**os.environ, **{name: str(value) for name, value in changes.items()}}


def capture(command, *, cwd=None, env=None):
    """Run a command to its end, and return its exit code and its output as text.

    The harness is forked, unless the environment would change how Python starts.
    """
    command, env = [*map(str, command)], dict(os.environ if env is None else env)
    if command[:3] == [sys.executable, "-m", "harness"] and _FORKS.can_run(env):
        return _FORKS.run(command[3:], cwd=cwd, env=env, timeout=900)
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, cwd=cwd, env=env, timeout=900, **streams)


def harness(*arguments, cwd=None, **env):
    done = capture([*HARNESS, *arguments], cwd=cwd, env=environment(**env))
    assert "Traceback (most recent" not in done.stderr, done.stderr
    return done


def planned(*arguments, **env):
    done = harness("plan", "--json", *arguments, **env)
    assert done.returncode == 0, done.stderr
    return {cell["id"]: cell for cell in json.loads(done.stdout)["cells"]}


@dataclass
class Finished:
    code: int
    output: str
    directory: Path
    json: dict

    @property
    def cells(self):
        return {cell["id"]: cell for cell in self.json["cells"]}

    @property
    def cell(self):
        (cell,) = self.json["cells"]
        return cell

    def log(self, stage, cell=None):
        return (self.directory / "logs" / (cell or self.cell["id"]) / f"{stage}.log").read_text(
            "utf-8"
        )

    @property
    def tests(self):
        return {(test["binary"], test["case"]): test for test in self.cell["tests"]}

    @property
    def verdicts(self):
        return {key: test["verdict"] for key, test in self.tests.items()}


def show(directory):
    """What `harness show --json` prints, without the cost of a process for each run."""
    write_json(read_run(Path(directory)), printed := io.BytesIO())
    return json.loads(printed.getvalue())


def run(scratch, *arguments, **env):
    """`harness run`, with its work and run directories under `scratch`."""
    directory = scratch / "run"
    done = harness("run", "--report", directory, "--work", scratch / "work", *arguments, **env)
    assert (directory / "junit.xml").exists(), done.stdout + done.stderr
    return Finished(done.returncode, done.stdout + done.stderr, directory, show(directory))


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
