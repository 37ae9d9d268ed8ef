"""The lock file, against a channel of tiny packages on loopback."""

import os
import shutil
import tomllib

import pytest

import harness as api
from channel import Channel
from harness.toolchains.install import conda
from quick import bare_project
from support import harness, planned, run, script, write

BODY = """
find_file(word word.txt PATH_SUFFIXES share NO_CACHE REQUIRED)
file(READ ${word} said)
message(STATUS "the word is ${said}.")
add_test(NAME t COMMAND ${CMAKE_COMMAND} -E true)
"""
CCACHE = "echo ccache version 4.14\n"


def first_channel(directory):
    """Its packages have the same bytes each time, so that one lock fits them all."""
    made = Channel(directory)
    made.publish("base", "3.0")
    made.publish("word", "1.0", depends=["base >=3"])
    made.publish("ccache", "4.14", files={"bin/ccache": f"#!/bin/sh\n{CCACHE}"})
    return made


def write_matrix(directory, gcc):
    write(directory / "gtest/GTestConfig.cmake", "")
    text = f"""
        [project]
        source = '{bare_project(directory / "source", BODY)}'
        defines = {{ GTest_ROOT = '{directory}/gtest' }}
        [axes]
        compiler = '{gcc["cxx"]}'
        [dependencies.word]
        conda = ['word']
    """
    return write(directory / "matrix.toml", text)


@pytest.fixture
def channel(tmp_path, server, monkeypatch, gcc):
    monkeypatch.setenv("HARNESS_CHANNEL", server)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    return first_channel(tmp_path / "served")


@pytest.fixture
def matrix(tmp_path, gcc, channel):
    return write_matrix(tmp_path, gcc)


@pytest.fixture(scope="module")
def first_lock(tmp_path_factory, gcc):
    """What `harness lock` writes for the matrix, before anything more is published."""
    directory = tmp_path_factory.mktemp("first_lock")
    first_channel(directory)
    matrix = write_matrix(directory, gcc)
    lock(matrix, HARNESS_CHANNEL=directory.as_uri(), HARNESS_CACHE=directory / "cache")
    return matrix.with_suffix(".lock")


@pytest.fixture
def locked(matrix, first_lock):
    """The matrix has its lock, and nothing is installed."""
    shutil.copy(first_lock, matrix.with_suffix(".lock"))


@pytest.fixture
def own_ccache(tmp_path, monkeypatch):
    """The host has what the channel offers as ccache, so that a run installs only the word."""
    own = script(tmp_path / "bin/ccache", CCACHE)
    monkeypatch.setenv("PATH", f"{own.parent}:{os.environ['PATH']}")


def lock(*arguments, **env):
    done = harness("lock", *arguments, **env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def word(tmp_path, matrix, **env):
    shutil.rmtree(tmp_path / "work", ignore_errors=True)
    result = run(tmp_path, matrix, **env)
    assert result.code == 0, result.output
    return result.log("configure").partition("the word is ")[2].partition(".\n")[0]


def bundles(matrix):
    return {b["name"]: b for b in tomllib.loads(matrix.with_suffix(".lock").read_text())["bundle"]}


def test_tomorrow_gets_the_same_builds_until_an_update(tmp_path, matrix, channel, server):
    assert "pinned: word at 1.0" in lock(matrix)
    text = matrix.with_suffix(".lock").read_text()
    assert "127.0.0.1" not in text and str(tmp_path) not in text
    pinned = {p["file"]: p["sha256"] for p in bundles(matrix)["word"]["packages"]}
    assert len(pinned) == 2
    assert pinned == {file: channel.records[file]["sha256"] for file in pinned}

    channel.publish("word", "1.0", 1, depends=["base >=3"])
    assert "No change" in lock(matrix)
    assert matrix.with_suffix(".lock").read_text() == text
    assert word(tmp_path, matrix, HARNESS_CACHE=tmp_path / "another") == "1.0-0"
    assert "updated: word to 1.0, with changes to word" in lock(matrix, "--update")
    assert word(tmp_path, matrix) == "1.0-1"


@pytest.mark.usefixtures("own_ccache")
def test_an_unpinned_install_is_pinned_and_reused_only_while_it_fits(tmp_path, matrix, channel):
    assert word(tmp_path, matrix) == "1.0-0"
    channel.publish("word", "2.0")
    assert "pinned: word at 1.0" in lock(matrix, "--offline")
    assert word(tmp_path, matrix) == "1.0-0"
    assert len(list(tmp_path.glob("cache/toolchains/word-*/"))) == 1

    lock(matrix, "--update", HARNESS_CACHE=tmp_path / "another")
    assert word(tmp_path, matrix) == "2.0-0"
    assert len(list(tmp_path.glob("cache/toolchains/word-*/"))) == 2


@pytest.mark.usefixtures("locked")
def test_a_plan_needs_no_network_and_any_mirror_serves(tmp_path, matrix, channel, monkeypatch):
    (cell,) = planned(matrix).values()
    assert cell["status"] == "ready" and "word" in cell["toolchain"]["installs"]
    assert not (tmp_path / "requests").exists()

    mirror = shutil.copytree(tmp_path / "served", tmp_path / "a mirror")
    (mirror / "noarch/repodata.json").unlink()
    monkeypatch.setenv("HARNESS_CHANNEL", mirror.as_uri())
    plan = api.plan(api.load_matrix(matrix))
    result = api.run(plan, report=tmp_path / "run", work=tmp_path / "work")
    assert [each.status for each in result.cells] == ["passed"]
    assert not (tmp_path / "requests").exists()


@pytest.mark.usefixtures("locked", "own_ccache")
@pytest.mark.parametrize("fate", ["gone", "replaced", "replaced on disk", "replaced and cached"])
def test_a_build_that_is_not_the_pinned_one_is_refused(tmp_path, matrix, channel, fate):
    env = {}
    file = channel.publish("word", "1.0", files={"share/word.txt": "forged"})
    if fate == "gone":
        file.unlink()
    elif fate == "replaced on disk":
        env["HARNESS_CHANNEL"] = channel.directory.parent.as_uri()
    elif fate == "replaced and cached":
        unlocked = shutil.copy(matrix, tmp_path / "unlocked.toml")
        assert word(tmp_path, unlocked, **env) == "forged"
    result = run(tmp_path, matrix, **env)
    assert (result.code, result.cell["status"]) == (4, "unavailable")
    assert file.name in result.cell["reason"]
    assert f"harness lock {matrix} --update" in result.cell["reason"]


def test_what_is_not_pinned_gets_a_note(tmp_path, matrix, gcc, first_lock):
    (cell,) = planned(matrix).values()
    assert not any(".lock" in note for note in cell["notes"])
    shutil.copy(first_lock, matrix.with_suffix(".lock"))
    matrix.write_text(matrix.read_text().replace("['word']", "['word <9']"))
    expected = [
        f"{gcc['cxx']} is the host's own, which matrix.lock cannot pin",
        f"word is not in matrix.lock, so its build may change. Run `harness lock {matrix}`.",
    ]
    for cell in (*planned(matrix).values(), run(tmp_path, matrix).cell, *planned(matrix).values()):
        assert [note for note in cell["notes"] if ".lock" in note] == expected


@pytest.mark.usefixtures("locked")
def test_other_hosts_entries_stay_and_an_update_drops_this_ones_unused(matrix):
    file = matrix.with_suffix(".lock")
    head, mark, rest = file.read_text().partition("\n[[bundle]]")
    file.write_text(head + mark + rest + mark + rest.replace(conda.CONDA_SUBDIR, "zos-z"))
    matrix.write_text(matrix.read_text().replace("dependencies.word", "dependencies.base"))
    matrix.write_text(matrix.read_text().replace("['word']", "['base']"))

    def hosts(name):
        return [b["subdir"] for b in tomllib.loads(file.read_text())["bundle"] if b["name"] == name]

    lock(matrix)
    assert (hosts("base"), hosts("word")) == ([conda.CONDA_SUBDIR], [conda.CONDA_SUBDIR, "zos-z"])
    assert "dropped: word" in lock(matrix, "--update")
    assert hosts("word") == ["zos-z"]


@pytest.mark.usefixtures("locked")
def test_a_failure_leaves_the_lock_as_it_was(matrix, channel):
    before = matrix.with_suffix(".lock").read_bytes()
    file = channel.publish("word", "2.0")
    file.unlink()
    assert harness("lock", matrix, "--update").returncode == 4
    del channel.records[file.name]["sha256"]
    channel.index()
    done = harness("lock", matrix, "--update")
    assert (done.returncode, f"no sha256 for {file.name}" in done.stderr) == (4, True)
    assert matrix.with_suffix(".lock").read_bytes() == before


PACKAGE = f"name = 'a', version = '1', build = '0', subdir = 'noarch', sha256 = '{'0' * 64}'"
BUNDLE = "format = 1\n[[bundle]]\nsubdir = 'linux-64'\nname = 'a'\nspecs = ['a']\npackages = "


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<<<<<<< HEAD", "is damaged"),
        ("", "format"),
        ("format = 2", "reads format 1, not 2"),
        (BUNDLE + "[]", "is missing the package a"),
        (
            BUNDLE + f"[{{ {PACKAGE}, file = 'a.conda', depends = ['b'] }}]",
            "is missing the package b",
        ),
        (BUNDLE + f"[{{ {PACKAGE}, file = '../a.conda' }}]", "packages[0].file"),
    ],
)
def test_a_damaged_lock_is_an_error_with_the_fix(matrix_file, text, said):
    write(matrix_file().with_suffix(".lock"), text)
    done = harness("plan", matrix_file(), "--offline")
    assert done.returncode == 2
    assert said in done.stderr and "matrix.lock" in done.stderr and "harness lock" in done.stderr


@pytest.mark.parametrize(
    ("system", "machine", "subdir"),
    [
        ("Linux", "x86_64", "linux-64"),
        ("Linux", "aarch64", "linux-aarch64"),
        ("Darwin", "arm64", "osx-arm64"),
        ("Darwin", "x86_64", "osx-64"),
        ("Windows", "AMD64", "win-64"),
        ("Windows", "ARM64", "win-arm64"),
    ],
)
def test_each_host_has_condas_name(system, machine, subdir):
    assert conda.subdir(system, machine) == subdir


def test_a_lock_that_lacks_something_is_noted_in_every_cell(matrix):
    axes = "".join(f"{name} = {list(range(10))}\n" for name in "xyz")
    matrix.write_text(matrix.read_text().replace("[axes]\n", f"[axes]\n{axes}"))
    write(matrix.with_suffix(".lock"), "format = 1")
    cells = api.plan(api.load_matrix(matrix)).cells
    assert all(any("word is not in" in note for note in cell.notes) for cell in cells)
