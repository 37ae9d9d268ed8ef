import os
import subprocess

import pytest

from harness.model.errors import HostError
from harness.triage.experiments.clone import check_out, commit_of
from support import commit, git, write


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="needs to give files away")
def test_an_old_commit_of_another_users_checkout_is_checked_out(tmp_path):
    theirs = tmp_path / "theirs"
    old = commit(write(theirs / "a.txt", "old\n").parent)
    commit(write(theirs / "a.txt", "new\n").parent)
    subprocess.run(["chown", "-R", "4321", theirs], check=True)
    assert commit_of(theirs, "HEAD~") == old
    check_out(theirs, old, tmp_path / "clone")
    assert (tmp_path / "clone/a.txt").read_text() == "old\n"


def two_commits(directory):
    return [commit(write(directory / "a.txt", text).parent) for text in ("old", "new")]


def test_a_commit_that_was_fetched_into_a_shallow_clone_is_checked_out(tmp_path):
    old, new = two_commits(origin := tmp_path / "origin")
    git(origin, "branch", "base", old)
    git(tmp_path, "clone", "--depth", "1", origin.as_uri(), "shallow")
    check_out(tmp_path / "shallow", new, clone := tmp_path / "clone")
    git(tmp_path / "shallow", "fetch", "--depth", "1", "origin", "base")
    check_out(tmp_path / "shallow", old, clone)
    assert (git(clone, "rev-list", "HEAD"), (clone / "a.txt").read_text()) == (old, "old")


def test_a_partial_clone_gets_advice_that_works(tmp_path):
    old, _ = two_commits(origin := tmp_path / "origin")
    git(origin, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", origin.as_uri(), partial := tmp_path / "partial")
    with pytest.raises(HostError, match="a partial clone") as raised:
        check_out(partial, old, tmp_path / "clone")
    git(partial, *str(raised.value).split("`")[1].split()[1:])
    check_out(partial, old, tmp_path / "clone")
    assert (tmp_path / "clone/a.txt").read_text() == "old"


def test_a_clone_that_is_used_again_has_the_tags_of_today(tmp_path):
    old, new = two_commits(own := tmp_path / "own")
    git(own, "tag", "v1", old)
    check_out(own, new, clone := tmp_path / "clone")
    git(own, "tag", "-d", "v1")
    git(own, "tag", "v2", new)
    check_out(own, new, clone)
    assert git(clone, "tag") == "v2"


def test_a_moved_submodule_is_found_and_a_missing_one_is_named(tmp_path):
    two_commits(tmp_path / "library")
    commit(write(tmp_path / "own/README", "").parent)
    git(own := tmp_path / "own", "submodule", "add", tmp_path / "library", "here")
    before = commit(own)
    git(own, "mv", "here", "there")
    git(own, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},there")
    git(own, "commit", "-m", "unknown")
    unknown = git(own, "rev-parse", "HEAD")
    commit(own)
    assert check_out(own, before, tmp_path / "clone") == []
    assert (tmp_path / "clone/here/a.txt").read_text() == "new"
    assert check_out(own, unknown, tmp_path / "clone") == ["there"]
