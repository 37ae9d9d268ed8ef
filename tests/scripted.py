"""Projects of gtest binaries that do what a test writes down. See fixtures/scripted."""

import atexit
import shutil
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from support import (
    FIXTURES,
    HARNESS,
    Finished,
    environment,
    needs_posix,
    project,
    run,
    show,
    skip_by,
    wait_for,
    write,
)

SOURCES = FIXTURES / "scripted"


def _lasting_directory():
    directory = tempfile.mkdtemp(prefix="scripted-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def _build(source):
    """Build the project, and return its build directory, which lasts until the tests end."""
    directory = _lasting_directory()
    result = run(directory, "--source", source, "--build-only")
    assert result.code == 0, result.output
    return directory / "work" / result.cell["id"] / "build"


@cache
def _shared_build():
    return _build(SOURCES)


@cache
def _program(before):
    if not before:
        return _shared_build() / "plain"
    return _build(Scripted(_lasting_directory(), before=before, t="").source) / "t"


@dataclass(frozen=True)
class Start:
    binary: str
    case: str
    process: str
    temporary: str


class Scripted:
    """A project whose cells compile and link its binaries, with their own flags."""

    languages = "CXX"

    def __init__(self, directory, cmake="", *, register=True, before="", **scripts):
        """Each keyword is a binary. Unless `register` is false, each is one CTest test."""
        skip_by(needs_posix("fork and flock in its C++"))
        self.directory = directory
        self.scripts = directory / "scripts"
        self.write(**scripts)
        body = self._targets(" ".join(scripts), before) + "include(GoogleTest)\n"
        if register:
            body += "".join(f"add_test(NAME {name} COMMAND {name})\n" for name in scripts)
        body += textwrap.dedent(cmake)
        self.source = project(directory / "source", body, languages=self.languages)

    def _targets(self, names, before):
        interpreter = _shared_build() / "libinterpreter.a"
        return f"""
            find_package(GTest REQUIRED)
            {before}
            add_library(scripted OBJECT "{SOURCES / "scripted.cpp"}")
            target_compile_options(scripted PRIVATE -O0)
            foreach(name {names})
              add_executable(${{name}})
              target_link_libraries(${{name}} scripted "{interpreter}" GTest::gtest)
            endforeach()
        """

    def write(self, **scripts):
        for name, text in scripts.items():
            write(self.scripts / f"{name}.txt", text + "\n")

    def matrix(self, rules=""):
        text = f"[project]\nsource = 'source'\n{textwrap.dedent(rules)}"
        return write(self.directory / "matrix.toml", text)

    def run(self, *arguments, rules="", **env):
        (self.scripts / "log").write_text("")
        return run(self.directory, self.matrix(rules), *arguments, SCRIPTS=self.scripts, **env)

    def interrupt(self, number, once_there_is, *arguments):
        """Sends a run the signal, once a case has made that file."""
        directory = self.directory / "run"
        command = [
            *HARNESS,
            "run",
            self.matrix(),
            "--report",
            directory,
            "--work",
            self.directory / "work",
        ]
        env = environment(SCRIPTS=self.scripts)
        with subprocess.Popen([*command, *map(str, arguments)], env=env) as child:
            wait_for((self.scripts / once_there_is).exists)
            child.send_signal(number)
        return Finished(child.returncode, "", directory, show(directory))

    def starts(self, case=None):
        """Every start of a case in the last run, in order."""
        lines = (self.scripts / "log").read_text().splitlines()
        starts = [Start(*line.split(" ", 3)) for line in lines]
        return [start for start in starts if case in (None, start.case)]

    def processes(self):
        return {start.process for start in self.starts()}


class Prebuilt(Scripted):
    """A project whose binaries are copies of one that is built once, at a third of the cost.

    They are still executable targets, but no compiler or flag of a cell reaches them.
    """

    languages = "NONE"

    def _targets(self, names, before):
        return f"""
            set(program "{_program(before)}")
            set_source_files_properties(${{program}} PROPERTIES EXTERNAL_OBJECT ON)
            set(CMAKE_Copy_LINK_EXECUTABLE "cp <OBJECTS> <TARGET>")
            foreach(name {names})
              add_executable(${{name}} ${{program}})
              set_target_properties(${{name}} PROPERTIES LINKER_LANGUAGE Copy)
            endforeach()
        """


def by_case(result):
    """The verdicts of a run that has one binary."""
    return {case: verdict for (_, case), verdict in result.verdicts.items()}


def many(count, action="", suite="Many"):
    return "\n".join(f"{suite}.Case{number} {action}" for number in range(count))
