"""What git ignores leaves this machine only if the project or the user names it."""

import gzip
import os
import shutil
from threading import Event

import pytest

from harness import load_matrix
from harness.archive.ignored import select
from harness.cluster.settings import read_cluster_settings
from harness.cluster.source_bundle import write_source_bundle
from harness.cmake.workspace.sources import read_sources
from harness.model.errors import HostError, UsageError
from harness.model.results import SourceRevision
from support import commit, git, needs_posix, project, write

IGNORED = [".env", "keys.json", "src/local.h", "src/.env", "data/big.bin", "data/.token"]
IGNORED += ["fetched/a/b.txt", "fetched/.netrc", "py/_version.py"]
RULES = ".env\nkeys.json\nlocal.h\n*.bin\n.token\nfetched/\n_version.py\n"
# All of these speak of ignored files, and none is a use.
TRACKED = {
    "README.md": "Put your token in .env",
    "deploy.sh": ". ./.env",
    "src/a.cpp": '// Reads ".env".\nauto s = "no .env here", t = "data"; /* "keys.json" */',
    "data/small.txt": "",
}


def checkout(directory, body="", files=()):
    for name, text in {**dict.fromkeys(IGNORED, "hush"), **TRACKED, **dict(files)}.items():
        write(directory / name, text)
    write(directory / ".gitignore", RULES)
    git(directory, "init", "-q")
    return project(directory, body)


def chosen(source, add=(), **arguments):
    matrix = load_matrix(source=source, **arguments)
    sources = read_sources(matrix.project, [])
    return matrix, sources, select.ignored_files_of_run(matrix, sources.snapshot, add)


def going(source, add=(), **arguments):
    withheld = chosen(source, add, **arguments)[2].withheld
    return [name for name in IGNORED if name not in withheld]


@pytest.mark.parametrize(
    ("body", "files", "named"),
    [
        ("", {}, []),
        ('# .env\nmessage("see .env")\nadd_executable(fetched src/a.cpp)', {}, []),
        ("include_directories(. src ${PROJECT_SOURCE_DIR}/src)\nfile(GLOB all *)", {}, []),
        ("add_test(NAME data COMMAND a WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})", {}, []),
        ("configure_file(README.md ${CMAKE_BINARY_DIR}/.env)", {}, []),
        ("add_test(NAME t COMMAND a --from=${CMAKE_SOURCE_DIR}/.env)", {}, [".env"]),
        ("add_subdirectory(src)", {"src/CMakeLists.txt": "file(READ .env x)"}, ["src/.env"]),
        ("file(READ ${PROJECT_SOURCE_DIR}/.env x)\nset(out ${somewhere}/a)", {}, [".env"]),
        ("add_test(NAME t COMMAND sh deploy.sh)", {}, [".env"]),
        ('add_compile_definitions(DATA="${PROJECT_SOURCE_DIR}/data")', {}, ["data/big.bin"]),
        ("file(GLOB_RECURSE all *.bin)", {}, ["data/big.bin"]),
        ("include_directories(fetched)", {}, ["fetched/a/b.txt"]),
        ("", {"src/b.cpp": "#include <src/local.h>"}, ["src/local.h"]),
        ("", {"src/b.cpp": 'auto f = open(top + "/data/" + name);'}, ["data/big.bin"]),
        (
            "",
            {"src/b.cpp": '#include "local.h"', "src/local.h": '#define KEYS "keys.json"'},
            ["keys.json", "src/local.h"],
        ),
        (
            "add_test(NAME t COMMAND python t.py)",
            {"t.py": '"""See ".env"."""\nfrom py._version import x  # ".env"\nopen("keys.json")'},
            ["keys.json", "py/_version.py"],
        ),
    ],
)
def test_only_what_the_build_or_a_test_names_goes(tmp_path, body, files, named):
    assert going(checkout(tmp_path, body, files)) == named


def script(text):
    return "add_test(NAME t COMMAND sh t.sh)", {"t.sh": text}


@pytest.mark.parametrize(
    ("body", "files"),
    [
        ('install(DIRECTORY ./ DESTINATION fetched PATTERN ".env" EXCLUDE)', {}),
        ('file(COPY data DESTINATION . PATTERN "*.bin" EXCLUDE)', {}),
        (r'install(DIRECTORY data TYPE DATA REGEX "\\.bin$" EXCLUDE REGEX "(" EXCLUDE)', {}),
        ("install(DIRECTORY data/ TYPE DATA FILES_MATCHING PATTERN small.*)", {}),
        ('set(CPACK_SOURCE_IGNORE_FILES "/fetched/" ${CPACK_SOURCE_IGNORE_FILES} .env)', {}),
        ("set(no .env)\ninstall(DIRECTORY . TYPE DATA PATTERN ${no} EXCLUDE)", {}),
        ("list(REMOVE_ITEM all keys.json)\nlist(FILTER all EXCLUDE REGEX .env)", {}),
        ('if(f STREQUAL ".env")\nendif()\nstring(REPLACE keys.json "" a "${a}")', {}),
        ('set_tests_properties(fetched PROPERTIES LABELS "a;data" DEPENDS fetched)', {}),
        ("set_property(TEST a APPEND PROPERTY LABELS slow fetched)", {}),
        ('set(A 1 CACHE STRING ".env")\nset(B "Put your token in .env")', {}),
        ("add_custom_target(a COMMAND ${CMAKE_COMMAND} -E echo reading .env)", {}),
        ("add_custom_target(a COMMAND tar cf a.tar --exclude=*.bin --exclude .env data)", {}),
        ('add_test(NAME t COMMAND sh -c "echo fetched; rm -f .env")', {}),
        ("add_test(NAME t COMMAND a WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/data)", {}),
        ("set(at ${CMAKE_SOURCE_DIR}/fetched)\nadd_test(NAME t WORKING_DIRECTORY ${at})", {}),
        script('echo fetched >&2 # .env\necho .env >> .gitignore\ndie "no keys.json here"'),
        script("cat <<EOF\nusage: t .env\nEOF\nfind . ! -name keys.json"),
        ("add_test(t python t.py)", {"t.py": 'print("fetched")\nignore_patterns("a", ".env")'}),
    ],
)
def test_exclusions_labels_prose_and_working_directories_name_nothing(tmp_path, body, files):
    assert going(checkout(tmp_path, body, files)) == []


@pytest.mark.parametrize(
    ("body", "files"),
    [
        ('file(COPY data DESTINATION . PATTERN "*.txt" EXCLUDE)', {}),
        ("file(COPY data DESTINATION . FILES_MATCHING PATTERN *.bin)", {}),
        ("add_test(NAME t COMMAND a big.bin WORKING_DIRECTORY data)", {}),
        ("add_test(NAME t COMMAND a . WORKING_DIRECTORY data)", {}),
        ('add_test(t sh -c "cat *.bin")\nset_property(TEST t PROPERTY WORKING_DIRECTORY data)', {}),
        ('set_tests_properties(t PROPERTIES LABELS a ENVIRONMENT "A=no b;B=data/big.bin")', {}),
        ("set(at data)\nadd_test(NAME t COMMAND a ${at} WORKING_DIRECTORY ${at})", {}),
        ("set(AT data)\nadd_test(NAME t WORKING_DIRECTORY ${AT})", {"a.h.in": "#define A @AT@"}),
        ("set(IGNORE_LIST big.bin)\nadd_compile_options(--list=${IGNORE_LIST})", {}),
        ("add_custom_target(a COMMAND echo go COMMAND a --ignore-case big.bin)", {}),
        ('set(run "a --from big.bin")', {}),
        script('echo "the size is $(wc -c < data/big.bin)"'),
        script('echo it\\\'s on && cat "$1"/big.bin'),
        script("echo big.bin | xargs cat"),
        script("cat <<EOF\nusage\nEOF\nfor f in data/*; do a $f; done"),
    ],
)
def test_data_that_is_used_beside_those_still_goes(tmp_path, body, files):
    assert going(checkout(tmp_path, body, files)) == ["data/big.bin"]


@needs_posix("links")
def test_git_is_asked_about_what_lies_behind_a_link(tmp_path):
    top = checkout(tmp_path / "top")
    write(checkout(tmp_path / "other") / "data/.env", "hush")
    source = project(top / "inner", "add_test(NAME t COMMAND a near/big.bin)")
    links = {"near": "../data", "far": "../../other/src", "one": "../.env", "all": "../fetched"}
    for name, target in links.items():
        (source / name).symlink_to(target)
    _, sources, choice = chosen(source)
    sent = {n for n, entry in sources.snapshot.entries.items() if entry.is_file} - choice.withheld
    expected = ("CMakeLists.txt", "far/a.cpp", "near/big.bin", "near/small.txt")
    assert sent == {f"inner/{name}" for name in expected}


def test_the_outer_rules_hold_for_what_an_inner_clone_does_not_track(tmp_path):
    commit(write(checkout(tmp_path) / "clone/keys.json", "tracked").parent)
    for name in (".env", "deep/.env", "new.txt"):
        write(tmp_path / "clone" / name, "")
    withheld = chosen(tmp_path)[2].withheld
    assert {name for name in withheld if "clone" in name} == {"clone/.env", "clone/deep/.env"}


def test_a_worker_gets_the_history_and_the_index_but_no_stash(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    commit(source := checkout(tmp_path / "source", "find_package(Git)"))
    git(source, "tag", "-am", "first", "v1")
    git(source, "stash", "-a")
    git(source, "gc", "-q")
    git(source, "hash-object", "-w", write(source / ".env", "hush again"))
    git(source, "add", write(source / "staged.txt", "staged"))
    matrix, sources, choice = chosen(source)
    file = tmp_path / "sources.tar.gz"
    parcels = [
        write_source_bundle(matrix, sources, choice, SourceRevision(path=""), file, Event())
        for _ in range(2)
    ]
    assert parcels[0].checksum == parcels[1].checksum
    directory = parcels[0].download(file).filler(tmp_path / "worker", Event())
    copy = parcels[0].matrix_in(directory).project.source
    objects = git(copy, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    assert not {git(source, "hash-object", ".env"), git(source, "rev-parse", "stash^3:.env")} & {
        *objects
    }
    assert git(copy, "describe", "--dirty") == "v1-dirty"
    assert git(copy, "show", ":staged.txt") == "staged"
    assert git(copy, "rev-list", "--all", "--count") == "1"


def test_the_matrix_names_files_too_and_a_tracked_one_always_goes(tmp_path):
    git(checkout(tmp_path), "add", "-f", "src/local.h")
    defines = {"KEYS": str(tmp_path / "keys.json")}
    assert going(tmp_path, defines=defines) == ["keys.json", "src/local.h"]


def test_a_cluster_file_adds_files_and_whole_directories(tmp_path):
    source = checkout(tmp_path / "source")
    text = "scheduler = 'tcp://head:1'\nadd = ['source/.env', 'source/fetched']"
    add = read_cluster_settings(str(file := write(tmp_path / "cluster.toml", text))).add
    assert going(source, add) == [".env", "fetched/a/b.txt", "fetched/.netrc"]
    (source / ".env").unlink()
    with pytest.raises(UsageError, match="there is nothing at"):
        read_cluster_settings(str(file))


def test_a_project_that_is_itself_ignored_goes_by_its_own_rules(tmp_path):
    shutil.rmtree(checkout(source := tmp_path / "inner") / ".git")
    commit(write(tmp_path / ".gitignore", "*").parent)
    withheld = chosen(source)[2].withheld
    assert {name for name in withheld if (tmp_path / name).is_file()} == {
        f"inner/{name}" for name in IGNORED
    }


def test_a_checkout_of_another_user_is_asked_too(tmp_path, monkeypatch):
    checkout(tmp_path)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert going(tmp_path) == []


def test_nothing_is_sent_if_git_cannot_tell(tmp_path):
    write(checkout(tmp_path) / ".git/index", "damaged")
    with pytest.raises(HostError, match="cannot tell which files"):
        chosen(tmp_path)
    assert going(tmp_path, [tmp_path]) == IGNORED


@needs_posix("modes, and names that are no UTF-8")
def test_a_worker_gets_no_secret_and_keeps_the_rest_private(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    source = checkout(tmp_path / "source", "find_package(Git)")
    commit(source)
    commit(write(source / "fetched/clone/file", "").parent)
    write(source / os.fsdecode(b'new/caf\xe9 ".bin'), "hush")
    git(source, "remote", "add", "origin", "https://me:hush@example.invalid/a.git")
    git(source, "config", "http.extraheader", "AUTHORIZATION: basic hush")
    (source / "data").chmod(0o700)
    (source / "data/small.txt").chmod(0o400)
    matrix, sources, choice = chosen(source)
    file = tmp_path / "sources.tar.gz"
    parcel = write_source_bundle(matrix, sources, choice, SourceRevision(path=""), file, Event())
    assert b"hush" not in gzip.decompress(file.read_bytes())
    directory = parcel.download(file).filler(tmp_path / "worker", Event())
    copy = parcel.matrix_in(directory).project.source
    assert git(copy, "remote", "get-url", "origin") == "https://example.invalid/a.git"
    assert not (copy / "fetched").exists()
    closed = (directory, copy / "data", copy / "data/small.txt")
    assert [path.stat().st_mode & 0o777 for path in closed] == [0o700, 0o700, 0o400]
