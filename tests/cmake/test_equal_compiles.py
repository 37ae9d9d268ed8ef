"""Equal compiles are done once: across cells, runs, directories and machines."""

import os
import shutil
import threading

import pytest

from harness.launcher.compile_lock import CompileLock
from harness.scheduler.build_throttle import BuildThrottle
from harness.scheduler.jobserver import Jobserver
from harness.system.limits import MemoryStatus
from harness.toolchains import identity
from quick import quick_project
from support import needs_linux, run, script, write

pytestmark = needs_linux("conda-forge's ccache, and named pipes")

# Each cell writes its own taste beside the source, and its program has to find that one.
FINDS_ITS_DATA = """
    file(WRITE ${CMAKE_SOURCE_DIR}/a.cpp.taste $ENV{TASTE})
    file(WRITE ${CMAKE_SOURCE_DIR}/made.h "#define BUILD \\"${CMAKE_BINARY_DIR}\\"")
    file(WRITE ${CMAKE_BINARY_DIR}/$ENV{TASTE} "")
    add_executable(a a.cpp)
    add_test(NAME a COMMAND a $ENV{TASTE})
"""
MAIN = """
    #include <stdio.h>
    #include <string.h>
    #include <unistd.h>
    #include "made.h"
    int main(int, char** given) {
      char path[400], taste[9] = "";
      strcpy(path, __FILE__ ".taste");
      if (!fgets(taste, 9, fopen(path, "r"))) return 1;
      return strcmp(taste, given[1]) || chdir(BUILD) || access(taste, F_OK);
    }
"""


class TastedProject:
    """A project with a cell for each taste, and a real gcc that counts its compiles."""

    def __init__(self, scratch, gcc):
        # Both work directories then pad their cells to the same length.
        self.top = scratch / ("x" * max(1, 80 - len(str(scratch))))
        self._counts = write(self.top / "compiles", "")
        self.probes = write(self.top / "probes", "")
        self._gcc = gcc
        self.before_a_compile("true")

    def before_a_compile(self, action):
        counting = (
            f'case "$*" in *" -E "*|-E*) ;; *cpp-output*) echo >> {self.probes};;\n'
            f"*-c*a.cpp*) echo >> {self._counts}; {action};; esac"
        )
        self._compiler = script(self.top / "bin/g++", f'{counting}\nexec {self._gcc["cxx"]} "$@"\n')

    def compiles(self, tastes, *flags, place="here", checkout="project", rule="", **env):
        """Run the cells with a new work directory, and return how often gcc compiled."""
        directory, before = self.top / place, len(self._counts.read_text())
        quick_project(directory / checkout, FINDS_ITS_DATA, a=MAIN)
        text = f"[project]\nsource = '{checkout}'\n[axes]\ntaste = {tastes}\n"
        for taste in tastes:
            text += f"[[override]]\nwhen.taste = '{taste}'\nenv.TASTE = '{taste}'\n{rule}\n"
        matrix = write(directory / "matrix.toml", text)
        shutil.rmtree(directory / "work", ignore_errors=True)
        env = {"CCACHE_DIR": self.top / "ccache", **env}
        result = run(directory, matrix, "--compiler", self._compiler, *flags, **env)
        assert result.code == 0, result.output
        return len(self._counts.read_text()) - before


@pytest.fixture
def tasted(tmp_path, gcc):
    return TastedProject(tmp_path, gcc)


@pytest.mark.parametrize("config", ["Release", "Debug"])
def test_code_that_finds_its_data_by_its_path_is_compiled_once(tasted, config):
    flags = "--axis", f"config={config}"
    # The user's own setting must not make __FILE__ relative.
    assert tasted.compiles(["sweet", "bitter"], *flags, CCACHE_BASEDIR=tasted.top) == 1
    assert (
        tasted.compiles(["sour"], *flags, place="some other place", checkout="a second checkout")
        == 0
    )


def test_a_source_is_probed_once_and_only_when_another_path_wants_its_object(tasted):
    def work(tastes):
        return tasted.compiles(tastes), len(tasted.probes.read_text())

    assert [work(["sweet"]), work(["sweet"]), work(["sour", "bitter"])] == [(1, 0), (0, 0), (0, 1)]


def test_a_rule_turns_sharing_off(tasted):
    assert tasted.compiles(["sweet", "sour"], rule="env.CCACHE_BASEDIR = ''") == 2


def test_cells_that_build_at_once_wait_for_one_compile(tasted):
    both = f"[ $(ls -d {tasted.top}/here/work/_/*/.harness-compiled | wc -l) = 2 ]"
    tasted.before_a_compile(f"timeout 60 sh -c 'until {both}; do sleep 0.1; done'; sleep 0.5")
    assert tasted.compiles(["sweet", "sour"], "-j", 4) == 1


def test_the_remote_storage_of_the_users_ccache_conf_joins_two_machines(tasted, installed):
    write(tasted.top / "config/ccache/ccache.conf", f"remote_storage = file:{tasted.top}/remote")
    env = {"CCACHE_DIR": "", "XDG_CONFIG_HOME": tasted.top / "config", "HOME": tasted.top}
    path = f"{installed('ccache') / 'bin'}:{os.environ['PATH']}"
    counts = [
        tasted.compiles(
            ["sweet"],
            "--offline",
            place=name,
            HARNESS_CACHE=tasted.top / name / "cache",
            PATH=path,
            **env,
        )
        for name in ("one", "another")
    ]
    assert counts == [1, 0]


def test_the_users_launcher_starts_each_real_compile(tasted):
    said = tasted.top / "said"
    launcher = script(tasted.top / "launcher", f'echo "$1" >> {said}; shift; exec "$@"')
    env = {"CMAKE_CXX_COMPILER_LAUNCHER": f"{launcher};two words"}
    assert tasted.compiles(["sweet"]) == 1
    assert tasted.compiles(["sweet", "sour"], **env) == 1
    assert said.read_text() == "two words\n"


def test_an_installed_compiler_is_the_same_under_any_prefix(tmp_path, monkeypatch):
    def installed_in(cache, version):
        monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / cache))
        program = write(tmp_path / cache / "toolchains/gcc-0123456789ab/bin/cc1", "")
        program.write_bytes(f"{program.parents[1]}/lib".encode().ljust(300, b"\0") + version)
        return identity._digest_of_program(program)

    assert (
        installed_in("a", b"14") == installed_in("a longer one", b"14") != installed_in("b", b"15")
    )


@pytest.mark.parametrize("free", [100, 0])
def test_a_waiting_launcher_lends_its_core_and_gets_it_back(monkeypatch, free):
    """With no memory free, the throttle withholds every token but the one that is owed."""
    jobserver = Jobserver(2, stop := threading.Event())
    monkeypatch.setenv("MAKEFLAGS", jobserver.makeflags)
    memory, steps = [100], []
    throttle = BuildThrottle(jobserver, lambda: MemoryStatus(total=100, free=memory[0]), stop)

    def wait():
        (second := CompileLock()).acquire("key")
        steps.append("has the key")
        second.take_core_back()
        second.release()

    with throttle.join(), throttle.join():
        (first := CompileLock()).acquire("key")
        (waiter := threading.Thread(target=wait, daemon=True)).start()
        jobserver.wait(60)
        assert (jobserver.idle(), steps) == (1, [])
        memory[0] = free
        while not free and jobserver.idle():
            stop.wait(0.01)
        first.release()
        waiter.join(60)
        assert (waiter.is_alive(), jobserver.idle(), steps) == (False, 0, ["has the key"])
    throttle.close()
    jobserver.close()
