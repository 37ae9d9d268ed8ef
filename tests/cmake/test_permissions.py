"""A view is as private as its sources."""

import os
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.cmake.analysis.scan import scan_cmake_project
from harness.cmake.workspace.snapshot import take_source_snapshot
from harness.cmake.workspace.source_copy import SourceCopy
from permissions import bound_by_permissions
from support import HARNESS, commit, environment, needs_posix, project, write

pytestmark = needs_posix("modes and named pipes")


def snapshot(source):
    return take_source_snapshot(scan_cmake_project(source), None, [])


def modes(directory):
    paths = (path for path in (directory, *directory.rglob("*")) if ".git" not in path.parent.parts)
    return {str(path.relative_to(directory)): stat.S_IMODE(path.stat().st_mode) for path in paths}


def test_a_view_has_the_modes_of_its_sources_as_they_change(tmp_path):
    source = project(tmp_path / "top/lib", "")
    write(source / "keys/id", "hush")
    commit(top := source.parent)
    names = (".", ".git", "lib", "lib/keys", "lib/keys/id")
    for wanted in (
        (0o755, 0o755, 0o755, 0o755, 0o644),
        (0o750, 0o700, 0o711, 0o700, 0o600),
        (0o555, 0o700, 0o500, 0o500, 0o400),
        (0o755, 0o755, 0o755, 0o775, 0o700),
    ):
        for name, mode in zip(names, wanted, strict=True):
            (top / name).chmod(mode)
        (view := SourceCopy(tmp_path / "home", snapshot(source))).update()
        assert (modes(view.directory), view.changes()) == (modes(top), {})


def test_a_directory_that_a_test_closed_is_opened_again(tmp_path):
    write(project(tmp_path / "source", "") / "data/input", "")
    (view := SourceCopy(tmp_path / "home", snapshot(tmp_path / "source"))).update()
    (view.directory / "data").chmod(0)
    view.update()
    assert modes(view.directory) == modes(tmp_path / "source")


@pytest.mark.parametrize("closed", [None, ".", "source", "source/.git", "source/data/input"])
def test_sources_are_private_if_any_part_of_them_is_closed(closed):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        write(project(source := Path(name, "source"), "") / "data/input", "")
        commit(source)
        subprocess.run(["chmod", "-R", "a+rX", name], check=True)
        if closed:
            Path(name, closed).chmod(0o750)
        assert snapshot(source).is_private == bool(closed)


def test_a_plain_user_can_update_pack_and_clean_a_read_only_view(tmp_path):
    def harness(*arguments):
        command = [*bound_by_permissions(), *HARNESS, *arguments]
        env = environment(HARNESS_CACHE=tmp_path / "cache")
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    lists = """
        cmake_minimum_required(VERSION 3.22)
        project(small NONE)
        enable_testing()
        file(GENERATE OUTPUT place CONTENT ${PROJECT_SOURCE_DIR} FILE_PERMISSIONS OWNER_READ)
        add_test(NAME closed COMMAND sh -c "ls -l keys/id | grep '^-r--------'"
                 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    """
    source = write(tmp_path / "source/CMakeLists.txt", lists).parent
    for name in ("old", "new"):
        subprocess.run(["chmod", "-R", "u+w", source], check=True)
        (source / "keys/old").unlink(missing_ok=True)
        write(source / "keys" / name, "")
        write(source / "keys/id", name)
        commit(source)
        subprocess.run(["chmod", "-R", "a-w,go=", source], check=True)
        harness("run", "--source", "source", "--offline", "--work", "work", "--report", "run")
    (home,) = (tmp_path / "work").glob("*-cpu")
    assert modes(home / "source/source") == modes(source) | {".git": 0o700}
    assert (home / "source/source/keys/id").read_text() == "new"
    harness("pack", "run", "-o", "cells.tar.gz")
    derived = [home, tmp_path / "cache/ccache", tmp_path / "cells.tar.gz"]
    assert [path for path in derived if path.stat().st_mode & 0o077] == []
    harness("test", "cells.tar.gz", "--report", "run")
    harness("clean", "--work", "work")
    assert not home.exists()


def test_pipes_and_sockets_are_passed_over_whatever_their_names(tmp_path, monkeypatch):
    source = project(tmp_path / "source", "add_subdirectory(sub)")
    names = ["journal.jsonl", "CMakeCache.txt", "CMakeLists.txt", "LICENSE", "pyvenv.cfg", "a.h"]
    for directory in (source / "sub", source / ".tox", tmp_path / "linked"):
        directory.mkdir()
        for name in (*names, "CACHEDIR.TAG"):
            os.mkfifo(directory / name)
    (source / "linked").symlink_to("../linked")
    (source / "to_a_pipe").symlink_to("sub/a.h")
    monkeypatch.chdir(source)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    (view := SourceCopy(tmp_path / "home", snapshot(source))).update()
    assert sorted(modes(view.directory)) == [".", ".tox", "CMakeLists.txt", "linked", "sub"]
