"""The manual as it stands, and the home of someone who follows it."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import click
from markdown_it import MarkdownIt

from harness.cli.main import app
from harness.cmake.cell_dir import build_tool_path
from harness.system.files import cache_dir
from support import FIXTURES, ROOT, environment, project, wrapper, write

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "reports/README.md",
    ROOT / "examples/fuser/README.md",
]
_COMMAND = re.compile(r"^(harness|nox|tox|pytest) ", re.MULTILINE)


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inline(page, *kinds):
    return [each for token in tokens(page) for each in token.children or () if each.type in kinds]


def examples(*languages):
    """A block that names no language is output, unless it has a command of ours."""
    found = [
        Example(page, token.map[0] + 1, token.info or _guessed(token.content), token.content)
        for page in PAGES
        for token in tokens(page)
        if token.type == "fence"
    ]
    return [example for example in found if not languages or example.language in languages]


def _guessed(text):
    return "sh" if _COMMAND.search(text) else "text"


def commands(text):
    """Each of a shell script's, as its words, without variables and redirections."""
    for line in text.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        command, redirected = [], False
        for word in [*lexer, ";"]:
            if word in ("&&", "||", "|", "&", ";"):
                yield from [command] if command else []
                command, redirected = [], False
            elif word[:1] in ("<", ">"):
                redirected = True
            elif not redirected and (command or not re.match(r"\w+=", word)):
                command.append(word)


def subcommands(command=app, path=("harness",)):
    """The command line's whole tree, by the words that lead to each part."""
    found = {path: command}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            if not (each := command.get_command(context, name)).hidden:
                found |= subcommands(each, (*path, name))
    return found


def subcommand_of(words):
    """It, and the words that it gets."""
    path = max((p for p in subcommands() if p == tuple(words[: len(p)])), key=len)
    return subcommands()[path], words[len(path) :]


class Reader:
    """Has a project at ~/mylib, with all that the manual's examples take for granted."""

    def __init__(self, home):
        self.home, self.project = home, home / "mylib"

    def begin(self, *, compilers=("gcc",), backends=("cpu",), with_matrix=True, with_gtest=False):
        """Anew and in the same place, so that the builds of earlier examples serve."""
        shutil.rmtree(self.project, ignore_errors=True)
        if with_gtest:
            shutil.copytree(FIXTURES / "calc", self.project)
            self._append("calc_test.cpp", "TEST(Ir, Fold) {}\nTEST(Parser, Nested) {}\n")
        else:
            body = "add_executable(check check.cpp)\nadd_test(NAME check COMMAND check)\n"
            body += "install(TARGETS check EXPORT smallConfig)\n"
            body += "install(EXPORT smallConfig DESTINATION lib/cmake/small)\n"
            project(self.project, body, check="int main() {}")
        shutil.copy(FIXTURES / "device/kernel.cu", self.project)
        self._append(
            "CMakeLists.txt",
            "if(USE_CUDA)\nenable_language(CUDA)\nadd_library(kernel kernel.cu)\nendif()\n",
        )
        if with_matrix:
            noxfile = "import harness.nox\n\nharness.nox.sessions('matrices')\n"
            write(self.project / "noxfile.py", noxfile)
            matrix = f"""
                project.source = ".."
                axes = {{ compiler = {[*compilers]}, std = 20, backend = {[*backends]} }}
                override = [{{ when.backend = "cuda-*", defines.USE_CUDA = true }}]
            """
            write(self.project / "matrices/default.toml", matrix)
            write(self.project / "matrices/nightly.toml", matrix)
        return self

    def add_what_matrices_name(self):
        presets = [{"name": "ci"}, {"name": "ci-cuda"}]
        document = {"version": 3, "configurePresets": presets}
        write(self.project / "CMakePresets.json", json.dumps(document))
        write(self.project / "python/tests/test_calc.py", "def test_it(): pass\n")
        write(self.project / "test/consumer/CMakeLists.txt", "project(consumer)\n")
        wrapper(self.project / ".venv/bin/python", sys.executable)
        return self

    def shell(self, script, *, cwd=None, **env):
        """Stops at the first command that does not exit with 0."""
        tools = self.home / "bin"
        for name in ("harness", "nox", "tox", "pytest"):
            wrapper(tools / name, sys.executable, "-m", name)
        wrapper(tools / "python", sys.executable)
        path = f"{tools}:{build_tool_path('cmake').parent}:{environment()['PATH']}"
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-xc", script],
            cwd=cwd or self.project,
            env=environment(
                **{"HOME": self.home, "HARNESS_CACHE": cache_dir(), "PATH": path, **env}
            ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
        assert done.returncode == 0 and "Traceback (most recent" not in done.stdout, done.stdout
        return done.stdout

    def _append(self, name, text):
        write(self.project / name, (self.project / name).read_text("utf-8") + text)
