"""Cells share what FetchContent and CPM download, wherever the project asks for it."""

import hashlib
import shutil
from collections import Counter

import pytest

from support import needs_posix, run, write

pytestmark = needs_posix("a shell for the project's commands")

TWO_CELLS = ("--std", 17, "--std", 20)
MANAGER = """
include(FetchContent)
function(get_package name url)
  FetchContent_Populate(${name} QUIET URL ${url} SOURCE_DIR ${CMAKE_BINARY_DIR}/${name} ${ARGN})
endfunction()
"""
"""This fetches as CPM does a package that is only to be downloaded."""


def serve(tmp_path, word):
    write(tmp_path / "thing/top/word", word)
    shutil.make_archive(tmp_path / "served/thing", "zip", tmp_path / "thing")


def requests(tmp_path):
    log = tmp_path / "requests"
    return Counter(log.read_text().replace("GET /", "").split() if log.exists() else ())


def words(tmp_path, *flags):
    """The names of the cells' only tests, which the projects take from a fetched file."""
    result = run(tmp_path, "--source", tmp_path / "source", *flags)
    cells = result.cells.values()
    return [cell["tests"][0]["binary"] if cell["tests"] else cell["reason"] for cell in cells]


def early_project(tmp_path, before, directory):
    text = f"""
        cmake_minimum_required(VERSION 3.24)
        {before}
        project(early NONE)
        enable_testing()
        file(STRINGS {directory}/word word)
        add_test(NAME "${{word}}${{CMAKE_MODULE_PATH}}" COMMAND true)
    """
    write(tmp_path / "source/CMakeLists.txt", text)


def test_a_fetch_before_project_is_shared_and_leaves_the_module_path_empty(tmp_path, server):
    serve(tmp_path, "old")
    before = f"""include(FetchContent)
        FetchContent_Declare(thing URL {server}/thing.zip)
        FetchContent_MakeAvailable(thing)"""
    early_project(tmp_path, before, "${thing_SOURCE_DIR}")
    assert words(tmp_path, "--offline") == [
        f"the project downloads thing from {server}/thing.zip with FetchContent. "
        "Run it once without --offline."
    ]
    assert words(tmp_path, *TWO_CELLS) == ["old", "old"]
    assert words(tmp_path, "--offline") == ["old"]
    assert requests(tmp_path) == {"thing.zip": 1}


@pytest.mark.parametrize("has_hash", [True, False])
def test_cpm_and_its_packages_are_shared_and_never_stale(tmp_path, server, has_hash):
    serve(tmp_path, "old")
    script = write(tmp_path / "served/CPM.cmake", MANAGER)
    place = "${CMAKE_BINARY_DIR}/cmake/CPM_1.0.cmake"
    get = f"file(DOWNLOAD {server}/CPM.cmake {place}"
    if has_hash:
        get += f" EXPECTED_HASH SHA256={hashlib.sha256(script.read_bytes()).hexdigest()})"
    else:
        get = f"if(NOT EXISTS {place})\n{get})\nendif()"
    write(tmp_path / "patch.sh", "echo $(cat word)_patched > word")
    package = f"get_package(thing {server}/thing.zip PATCH_COMMAND sh {tmp_path}/patch.sh)"
    early_project(tmp_path, f"{get}\ninclude({place})\n{package}", "${CMAKE_BINARY_DIR}/thing")
    assert f"downloads {server}/CPM.cmake." in words(tmp_path, "--offline")[0]
    assert words(tmp_path, *TWO_CELLS) == ["old_patched"] * 2
    serve(tmp_path, "new")
    assert words(tmp_path, "--offline") == ["old_patched"]
    assert requests(tmp_path) == {"CPM.cmake": 1, "thing.zip": 1}
    assert words(tmp_path) == ["new_patched"]
    assert requests(tmp_path) == {"CPM.cmake": 1 if has_hash else 2, "thing.zip": 2}


def fetching(tmp_path, options, directory, before=""):
    declare = f"FetchContent_Declare(thing {options})\nFetchContent_MakeAvailable(thing)"
    early_project(tmp_path, f"{before}\ninclude(FetchContent)\n{declare}", directory)


def test_sources_in_a_directory_of_the_users_are_left_to_cmake(tmp_path, server):
    serve(tmp_path, "old")
    fetching(tmp_path, f"URL {server}/thing.zip", "${thing_SOURCE_DIR}")
    own = f"-DFETCHCONTENT_BASE_DIR={tmp_path}/mine"
    assert words(tmp_path, own) == ["old"]
    draft = write(tmp_path / "mine/thing-src/draft", "my work")
    assert words(tmp_path, own, "--std", 20) == ["old"]
    assert draft.read_text() == "my work"


@pytest.mark.parametrize("place", ["SOURCE_DIR", "DOWNLOAD_DIR"])
def test_a_single_file_joins_the_others_in_its_directory(tmp_path, server, place):
    write(tmp_path / "served/word", "fetched")
    write(tmp_path / "source/include/own", "")
    options = f"URL {server}/word DOWNLOAD_NO_EXTRACT ON {place} ${{CMAKE_SOURCE_DIR}}/include"
    fetching(tmp_path, options, "include/own own)\nfile(STRINGS include")
    assert words(tmp_path, *TWO_CELLS) == ["fetched"] * 2
    assert requests(tmp_path) == {"word": 1}


def test_a_shared_download_obeys_the_projects_netrc_settings(tmp_path, server):
    serve(tmp_path, "old")
    fetching(tmp_path, f"URL {server}/thing.zip", "${thing_SOURCE_DIR}", "set(CMAKE_NETRC WRONG)")
    assert "WRONG" in words(tmp_path)[0]
