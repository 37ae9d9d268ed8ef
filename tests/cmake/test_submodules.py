"""Git's commands for submodules do in a source copy what they do in the checkout."""

import shutil

import pytest

from harness.cmake import SourceCopy, scan_cmake_project
from harness.cmake.workspace.snapshot import take_source_snapshot
from quick import bare_project
from support import commit, contents, git, needs_posix, run, write

pytestmark = needs_posix("a shell for git's own scripts")

UPDATE = ("submodule", "update", "--init", "--recursive")
QUERIES = [
    ("submodule", "status", "--recursive"),
    ("submodule", "foreach", "--recursive", "git rev-parse HEAD"),
    ("status", "--porcelain"),
    ("describe", "--always", "--dirty"),
    ("stash", "list"),
]


@pytest.fixture
def checkout(tmp_path):
    """A checkout with the submodule lib/mid, which has the submodule leaf. URLs are relative."""
    users = tmp_path / "users"
    commit(write(users / "leaf/word", "leaf").parent)
    commit(mid := write(users / "mid/word", "mid").parent)
    git(mid, "submodule", "add", "../leaf")
    commit(mid)
    commit(top := bare_project(users / "top", ""))
    git(top, "submodule", "add", "../mid", "lib/mid")
    git(top, *UPDATE)
    commit(top)
    return top


def copy_of(source, tmp_path):
    snapshot = take_source_snapshot(scan_cmake_project(source), None, [])
    (copy := SourceCopy(tmp_path / "cell", snapshot)).update()
    return copy.source


@pytest.mark.parametrize(
    "kind", ["ready", "behind", "deinitialised", "no remote", "clone", "worktree", "submodule"]
)
def test_a_copy_ends_as_the_checkout_does_and_leaves_it_alone(tmp_path, checkout, kind):
    users, source = checkout.parent, checkout
    if kind == "behind":
        write(source / "lib/mid/word", "stashed")
        git(source / "lib/mid", "commit", "-am", "ahead of the superproject")
        write(source / "CMakeLists.txt", "")
        git(source, "stash")
    elif kind == "deinitialised":
        git(source, "submodule", "deinit", "--all")
        shutil.rmtree(users / "mid")  # Only .git/modules has its history now.
    elif kind in ("no remote", "clone"):
        git(users, "clone", "top", source := users / "clone")
        git(
            source,
            "remote",
            *(["remove", "origin"], ["set-url", "origin", "../top"])[kind == "clone"],
        )
    elif kind == "worktree":
        git(checkout, "worktree", "add", source := users / "further")
        git(source, *UPDATE)
    elif kind == "submodule":
        commit(outer := write(users / "outer/README", "").parent)
        git(outer, "submodule", "add", "../top")
        git(outer, *UPDATE)
        source = outer / "top"

    def session(directory):
        before = [git(directory, *query) for query in QUERIES]
        git(directory, "submodule", "init")
        git(directory, "submodule", "sync", "--recursive")
        git(directory, *UPDATE)
        words = [(directory / name / "word").read_text() for name in ("lib/mid", "lib/mid/leaf")]
        layout = (directory / "lib/mid/.git").is_file()
        return before, words, layout, [git(directory, *query) for query in QUERIES]

    untouched = contents(users)
    in_copy = session(copy_of(source, tmp_path))
    assert contents(users) == untouched
    assert in_copy == session(source)
    assert in_copy[1] == ["mid", "leaf"]


def test_a_project_in_a_subdirectory_sees_the_checkouts_submodules(tmp_path, checkout):
    source = bare_project(checkout / "cpp", "execute_process(COMMAND git submodule status)")
    assert git(copy_of(source, tmp_path), *QUERIES[0]) == git(source, *QUERIES[0])


def test_a_submodule_that_cmake_checks_out_serves_the_build_and_the_tests(tmp_path, checkout):
    body = """
        execute_process(COMMAND git -c protocol.file.allow=always
                        submodule update --init --recursive
                        WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
        add_custom_target(stamp ALL git -C ${CMAKE_SOURCE_DIR}/lib/mid/leaf show HEAD:word)
        add_test(NAME t COMMAND git -C ${CMAKE_SOURCE_DIR}/lib/mid/leaf show HEAD:word)
    """
    git(checkout.parent, "clone", "top", source := checkout.with_name("clone"))
    untouched = contents(bare_project(source, body))
    for _ in range(2):
        result = run(tmp_path, "--source", source, "--offline")
        assert result.cell["status"] == "passed", result.output
    assert contents(source) == untouched
