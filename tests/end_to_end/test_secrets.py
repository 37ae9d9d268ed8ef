"""Secrets that only the project knows of, from its run to its archive."""

import gzip
import json
import re
import tarfile
from types import SimpleNamespace

import pytest

from support import commit, harness, needs_posix, run, show, write

pytestmark = needs_posix("sh")

LISTS = """
    cmake_minimum_required(VERSION 3.22)
    project(small NONE)
    enable_testing()
    set(early swordfish1)
    message("configured with ${early} swordfish8")
    string(TOLOWER SWORDFISH2 late)
    file(WRITE ${CMAKE_BINARY_DIR}/built_in "$ENV{API_TOKEN}")
    add_test(NAME tells COMMAND ${CMAKE_COMMAND} -E env E_PASS=swordfish5
             sh -c "echo $A_PASS $B_PASS $C_PASS $D_PASS $E_PASS $F_PASS `cat built_in`; false")
    set_tests_properties(tells PROPERTIES
      ENVIRONMENT "A_PASS=${early};B_PASS=${late}"
      ENVIRONMENT_MODIFICATION "C_PASS=set:sword;C_PASS=string_append:fish3")
    add_test(NAME judged COMMAND sh -c "echo $A_PASS")
    set_tests_properties(judged PROPERTIES
      ENVIRONMENT A_PASS=${early} PASS_REGULAR_EXPRESSION "^swordfish.")
    add_test(NAME reads COMMAND cat data/named.bin WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
"""
MATRIX = """
    [project]
    source = "source"
    [[override]]
    preset = "ci"
    flags = ["-DG_PASS=swordfish8"]
    [[tests]]
    env = { D_PASS = "swordfish4" }
"""
COPYING = """
file(COPY copied DESTINATION .)
set(at ${CMAKE_SOURCE_DIR}/place)
set_tests_properties(judged PROPERTIES WORKING_DIRECTORY ${at})
set_property(TEST judged PROPERTY REQUIRED_FILES ${CMAKE_BINARY_DIR}/copied/.used.bin)
"""
PRESET = {"name": "ci", "environment": {"F_PASS": "swordfish6", "BOTH": "a $env{F_PASS}"}}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    top = tmp_path_factory.mktemp("secrets")
    source = write(top / "source/CMakeLists.txt", LISTS + COPYING).parent
    write(source / "CMakePresets.json", json.dumps({"version": 3, "configurePresets": [PRESET]}))
    write(source / ".gitignore", ".env\n*.bin\n")
    commit(source)
    copied = ("copied/.env", "copied/.used.bin", "place/key.bin")
    for name in (".env", "data/named.bin", "added.bin", "unnamed.bin", *copied):
        write(source / name, f"content of {name}")
    flags = ("--offline", "--confirm-budget", 0)
    result = run(top, write(top / "matrix.toml", MATRIX), *flags, API_TOKEN="swordfish7")
    (source / ".env").unlink()  # The cell still has its copy.
    archive = top / "cells.tar.gz"
    flags = ("-o", archive, "--add", source / "added.bin")
    said = harness("pack", result.directory, *flags, API_TOKEN="swordfish7").stdout
    return SimpleNamespace(result=result, archive=archive, said=said)


def assert_shows_none(directory, printed):
    texts = [printed, *(file.read_text() for file in directory.rglob("*.*") if file.is_file())]
    assert not re.findall(r"swordfish\d", "".join(texts))


def test_what_ctest_presets_and_rules_set_is_masked_and_still_judged(session):
    result = session.result
    assert_shows_none(result.directory, result.output)
    assert result.tests["tells", None]["output"].split() == ["***"] * 7
    assert "configured with *** ***" in result.log("configure")
    assert result.verdicts["judged", None] == "passed"


def test_an_archive_has_only_the_ignored_files_that_are_named(session):
    packed = re.findall(rb"content of ([\w./]+)", gzip.decompress(session.archive.read_bytes()))
    assert sorted(packed) == [b"added.bin", b"copied/.used.bin", b"data/named.bin"]
    assert "not packed: .env, copied/.env, " in session.said
    assert "names it: data/named.bin, the build's copy of copied/.used.bin" in session.said
    with tarfile.open(session.archive) as archive:
        assert b"swordfish" not in archive.extractfile("manifest.json").read()
        assert any(name.endswith("/source/added.bin") for name in archive.getnames())


def test_an_archives_tests_show_no_more_and_keep_the_users_files(session):
    directory, cell = session.result.directory.with_name("tested"), session.result.cell["id"]
    assert harness("test", session.archive, "--report", directory).returncode == 1
    notes = write(directory / "logs" / cell / "notes.txt", "mine")
    done = harness("test", session.archive, "--report", directory)
    assert_shows_none(directory, done.stdout + done.stderr)
    verdicts = {test["binary"]: test["verdict"] for test in show(directory)["cells"][0]["tests"]}
    assert verdicts == {"tells": "failed", "judged": "passed", "reads": "passed"}
    assert notes.read_text() == "mine"
