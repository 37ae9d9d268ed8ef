import os
import subprocess

import pytest

from harness.triage.experiments.clone import check_out, commit_of
from support import commit, write


@pytest.mark.skipif(os.name != "posix" or os.getuid() != 0, reason="needs to give files away")
def test_an_old_commit_of_another_users_checkout_is_checked_out(tmp_path):
    theirs = tmp_path / "theirs"
    old = commit(write(theirs / "a.txt", "old\n").parent)
    commit(write(theirs / "a.txt", "new\n").parent)
    subprocess.run(["chown", "-R", "4321", theirs], check=True)
    assert commit_of(theirs, "HEAD~") == old
    check_out(theirs, old, tmp_path / "clone")
    assert (tmp_path / "clone/a.txt").read_text() == "old\n"
