"""Runs whose cells share their source files, and write to them."""

import gzip
import shutil
import signal
from contextlib import closing

import pytest

from clusters import Cluster
from killing import doomed
from quick import quick_project
from sharing_projects import add_data, inodes
from shell_project import shell_tests
from support import contents, harness, needs_linux, run, wait_for, write

STARTS_AGAIN = "cells cannot share data/input.txt"


def matrix_of(tmp_path, source):
    """The cells are a writer and a reader, as the define ROLE says."""
    text = f"[project]\nsource = '{add_data(source)}'\n[axes]\nrole = ['writer', 'reader']\n"
    for role in ("writer", "reader"):
        text += f"[[override]]\nwhen = {{ role = '{role}' }}\ndefines = {{ ROLE = '{role}' }}\n"
    return write(tmp_path / "matrix.toml", text)


def two_roles(tmp_path, writer, reader, cmake=""):
    """Each role is a shell script that is started in the cell's source copy."""
    for role, text in {"writer": writer, "reader": reader}.items():
        helpers = f"cd $1; M={tmp_path}; after() {{ until [ -e $M/$1 ]; do sleep 0.02; done; }}\n"
        write(tmp_path / f"source/{role}.sh", helpers + text)
    command = "sh ${CMAKE_SOURCE_DIR}/${ROLE}.sh ${CMAKE_SOURCE_DIR}"
    cmake = cmake.replace("SCRIPT", command) or f"add_test(NAME t COMMAND {command})"
    return matrix_of(tmp_path, shell_tests(tmp_path, cmake))


def statuses(cells):
    return [cell["status"] for cell in cells.values()]


WRITER = "after started; echo evil > data/input.txt; touch $M/written; grep -q evil data/input.txt"
READER = "touch $M/started; after written; cp data/input.txt $M/seen; grep -q %s $M/seen"
STEPS = {
    "test": "",
    "configure": "execute_process(COMMAND SCRIPT COMMAND_ERROR_IS_FATAL ANY)",
    "build": "add_custom_target(step ALL COMMAND SCRIPT)",
}


@pytest.mark.parametrize("step", STEPS)
def test_a_write_makes_no_other_cell_red(tmp_path, step):
    cmake = STEPS[step] and f"{STEPS[step]}\nadd_test(NAME t COMMAND true)"
    matrix = two_roles(tmp_path, WRITER, READER % "good", cmake)
    before = contents(tmp_path / "source")
    result = run(tmp_path, matrix, "-j", 4, "--fail-fast")
    assert (result.code, statuses(result.cells)) == (0, ["passed", "passed"]), result.output
    assert all(STARTS_AGAIN in " ".join(cell["notes"]) for cell in result.cells.values())
    assert contents(tmp_path / "source") == before
    assert len(inodes(tmp_path / "work", "large.bin")) == 1


def test_a_write_makes_no_other_cell_green_and_is_remembered(tmp_path):
    matrix = two_roles(tmp_path, WRITER, READER % "evil")
    for is_first in (True, False):
        result = run(tmp_path, matrix, "-j", 4)
        assert statuses(result.cells) == ["passed", "failed"], result.output
        assert (STARTS_AGAIN in result.output) == is_first
    assert "was not run" in result.log("configure", next(iter(result.cells)))


@pytest.mark.parametrize("number", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_resuming_keeps_no_result_that_saw_a_write(tmp_path, number):
    hang = f"sh -c [=[if mkdir {tmp_path}/$0; then sleep 300; fi]=] ${{ROLE}}"
    cmake = f"add_test(NAME t COMMAND SCRIPT)\nadd_test(NAME u COMMAND {hang})"
    # With an old time, the file does not look like one that the reader's test left behind.
    writer = WRITER.replace("touch", "touch -t 200101010000 data/input.txt; touch")
    matrix = two_roles(tmp_path, writer, READER % "evil", cmake)
    with doomed(tmp_path, matrix, "-j", 4) as first:
        wait_for(lambda: (tmp_path / "writer").exists() and (tmp_path / "reader").exists())
        journal = first.directory / "journal.jsonl"
        wait_for(lambda: journal.read_text().count('"verdict":"passed"') == 2)
        first.kill(number)
    result = run(tmp_path, matrix, "-j", 4, "--resume")
    assert statuses(result.cells) == ["passed", "failed"], result.output


def test_a_cell_that_writes_another_file_each_time_ends_with_its_own_copy(tmp_path):
    for number in range(9):
        write(tmp_path / f"source/data/{number}", "")
    writer = "echo >> $M/count; echo evil > data/$(($(wc -l < $M/count)))"
    result = run(tmp_path, two_roles(tmp_path, writer, "true"))
    assert statuses(result.cells) == ["passed", "passed"], result.output
    assert (tmp_path / "count").read_text() == "\n" * 4


@pytest.mark.skipif(not shutil.which("gzip"), reason="needs gzip")
def test_a_program_that_refuses_a_link_gets_a_copy(tmp_path):
    write(tmp_path / "source/packed.gz", "").write_bytes(gzip.compress(b"data"))
    result = run(tmp_path, two_roles(tmp_path, "gzip -d packed.gz", "true"))
    assert statuses(result.cells) == ["passed", "passed"], result.output


@pytest.mark.skipif(not shutil.which("gzip"), reason="needs gzip")
def test_a_file_that_a_script_compresses_quietly_is_not_shared(tmp_path):
    write(tmp_path / "source/pack.sh", "gzip -qk data/input.txt && test -f data/input.txt.gz")
    result = run(tmp_path, two_roles(tmp_path, "sh pack.sh", "true"))
    assert statuses(result.cells) == ["passed", "passed"], result.output
    assert len(inodes(tmp_path / "work", "large.bin")) == 1


def test_an_archive_has_the_sources_and_not_a_later_write(tmp_path):
    matrix = two_roles(tmp_path, *["grep -q good data/input.txt && echo evil > data/input.txt"] * 2)
    assert run(tmp_path, matrix, "--build-only").code == 0
    next((tmp_path / "work").glob("*writer*/source/*/data/input.txt")).write_text("evil")
    archive = tmp_path / "cells.tar.gz"
    assert harness("pack", tmp_path / "run", "--output", archive).returncode == 0
    assert len(inodes(tmp_path / "work", "large.bin")) == 1
    done = harness("test", archive, "--report", tmp_path / "tested")
    assert done.returncode == 0, done.stdout


def test_an_object_is_not_kept_if_a_shared_header_changed_and_changed_back(tmp_path):
    """The compiler's wrapper stands for another cell that writes at the worst moment."""
    header, compiler = "../source/source/value.h", tmp_path / "bin/c++"
    wrapper = f"""
        #!/bin/sh
        case "$*" in *" -c "*a.cpp) mkdir {tmp_path}/once 2> /dev/null && spoil=1;; esac
        [ -z "$spoil" ] || echo '#define VALUE 1' > {header}
        c++ "$@"; code=$?
        [ -z "$spoil" ] || echo '#define VALUE 0' > {header}
        exit $code
    """
    write(compiler, wrapper).chmod(0o755)
    body = "add_executable(a a.cpp)\nadd_test(NAME a COMMAND a)"
    main = '#include "value.h"\nint main() { return VALUE; }\n'
    source = quick_project(tmp_path / "source", body, a=main)
    write(source / "value.h", "#define VALUE 0\n")
    result = run(tmp_path, matrix_of(tmp_path, source), "--compiler", compiler)
    assert "cells cannot share value.h" in result.output
    assert statuses(result.cells) == ["passed", "passed"], result.output


@needs_linux("workers that are killed with their children")
def test_a_worker_starts_a_cell_again_by_itself(tmp_path):
    script = "grep -q good data/input.txt && echo evil > data/input.txt"
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        cluster.add("one")
        result = run(tmp_path, two_roles(tmp_path, script, script), "--cluster", cluster.address)
    assert statuses(result.cells) == ["passed", "passed"], result.output
    assert STARTS_AGAIN in result.output
    assert [len(cell["machines"]) for cell in result.cells.values()] == [1, 1]
