"""A checkout that git takes for another user's, and whose settings name programs."""

import os
import shutil
import subprocess
from threading import Event

import pytest

from harness.cache import fetch
from harness.cache.probes import git_config_to_copy
from harness.cmake.workspace.git_copy import GitRepository, git_tracked_under
from harness.model.results import SourceRevision
from harness.system.git import ask, describe
from support import commit, git, script, write


@pytest.fixture
def foreign(tmp_path, monkeypatch):
    """The checkout, with a submodule, and its commit. The test fails if a named program runs."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "own-config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    tool = script(tmp_path / "tool", f'echo "$@" >> {tmp_path}/ran; cat')
    top = tmp_path / "top"
    for name, directory in (("inner", top / "part"), ("outer", top)):
        write(directory / ".gitattributes", f"*.txt filter={name}\n")
        write(directory / "src/a.txt", "a\n")
        head = commit(directory)
    git(top, "remote", "add", "origin", 'https://example.invalid/a "b"')
    for name, directory in (("inner", top / "part"), ("outer", top)):
        git(directory, "config", "include.path", "more")
        write(directory / ".git/more", f'[filter "{name}"]\nclean = {tool} clean\nrequired\n')
        git(directory, "config", "core.fsmonitor", f"{tool} monitor")
        os.utime(directory / "src/a.txt", (1, 1))  # Git has to read it again.
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(subprocess.CalledProcessError):
        git(top, "rev-parse", "HEAD")
    yield top, head
    assert not (tmp_path / "ran").exists()


def test_its_commit_and_changes_are_known(foreign):
    top, head = foreign
    assert describe(top) == SourceRevision(path=str(top), commit=head, dirty=False)
    write(top / "part/src/a.txt", "b\n")
    assert describe(top).dirty is True
    assert describe(top / "src") == SourceRevision(path=str(top / "src"), commit=head, dirty=False)
    assert ask(top / "src", "ls-files").output == "a.txt\n"


def test_the_users_own_filter_still_applies(foreign, tmp_path):
    top, _ = foreign
    write(top / "src/a.txt", "A\n")
    assert describe(top).dirty is True
    write(tmp_path / "own-config", '[filter "outer"]\nclean = tr A a\n')
    assert describe(top).dirty is False


def test_a_copy_of_it_gets_only_plain_settings(foreign, tmp_path, monkeypatch):
    top, head = foreign
    copy = shutil.copytree(top, tmp_path / "copy", ignore=shutil.ignore_patterns("part"))
    shutil.copy(git_config_to_copy(top, top / ".git/config"), copy / ".git/config")
    monkeypatch.delenv("GIT_TEST_ASSUME_DIFFERENT_OWNER")
    assert git(copy, "status", "--porcelain", "src") == ""
    assert git(copy, "rev-parse", "HEAD") == head
    assert git(copy, "remote", "get-url", "origin") == 'https://example.invalid/a "b"'
    assert git_config_to_copy(top, top / ".git/config") == top / ".git/config"


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="needs to give files away")
def test_a_dependency_is_fetched_from_another_users_repository(tmp_path):
    head = commit(write(tmp_path / "theirs/a.txt", "a\n").parent)
    subprocess.run(["chown", "-R", "4321", tmp_path / "theirs"], check=True)
    clone = fetch.from_git(str(tmp_path / "theirs"), head, tmp_path, Event())
    assert (clone / "a.txt").read_text() == "a\n"


def test_a_warning_is_no_change(tmp_path):
    commit(write(tmp_path / "top/a.txt", "a\n").parent)
    write(tmp_path / "top/.git/info/attributes", "!a.txt text\n")
    os.utime(tmp_path / "top/a.txt", (1, 1))
    assert "warning" in ask(tmp_path / "top", "status", "--porcelain").output
    assert describe(tmp_path / "top").dirty is False


def test_a_view_of_it_has_its_history(foreign, tmp_path, monkeypatch):
    top, head = foreign
    assert git_tracked_under(top, "src") == {top / "src", top / "src/a.txt"}
    view = shutil.copytree(top, tmp_path / "view", ignore=shutil.ignore_patterns(".git", "part"))
    GitRepository.at(top).copy_to(view)
    monkeypatch.delenv("GIT_TEST_ASSUME_DIFFERENT_OWNER")
    assert git(view, "describe", "--always", "--dirty", "--abbrev=40") == head
