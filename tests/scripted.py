"""Projects of gtest binaries that do what a test writes down. See fixtures/scripted."""

import subprocess
import textwrap
from dataclasses import dataclass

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

SOURCE = FIXTURES / "scripted" / "scripted.cpp"


@dataclass(frozen=True)
class Start:
    binary: str
    case: str
    process: str
    temporary: str


class Scripted:
    def __init__(self, directory, cmake="", *, register=True, before="", **scripts):
        """Each keyword is a binary. Unless `register` is false, each is one CTest test."""
        skip_by(needs_posix("fork and flock in its C++"))
        self.directory = directory
        self.scripts = directory / "scripts"
        self.write(**scripts)
        body = f"""
            find_package(GTest REQUIRED)
            include(GoogleTest)
            {before}
            add_library(scripted OBJECT "{SOURCE}")
            target_compile_options(scripted PRIVATE -O0)
            target_link_libraries(scripted GTest::gtest)
            foreach(name {" ".join(scripts)})
              add_executable(${{name}})
              target_link_libraries(${{name}} scripted)
              {"add_test(NAME ${name} COMMAND ${name})" if register else ""}
            endforeach()
        """
        self.source = project(directory / "source", body + textwrap.dedent(cmake))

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


def by_case(result):
    """The verdicts of a run that has one binary."""
    return {case: verdict for (_, case), verdict in result.verdicts.items()}


def many(count, action="", suite="Many"):
    return "\n".join(f"{suite}.Case{number} {action}" for number in range(count))
