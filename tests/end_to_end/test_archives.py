"""Built here, tested there: `there` has no sources, work directory, cache or compiler."""

import gzip
import io
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import FIXTURES, Finished, harness, needs_linux, project, run, script, show, write

pytestmark = needs_linux("ELF programs, to move")

MATRIX = """
    [project]
    source = "movable"
    defines = {{ OUTSIDE = "{outside}" }}
    [axes]
    compiler = "gcc"
    std = [17, 20]
    [[exclude]]
    when = {{ std = 20 }}
    reason = "not today"
    [[tests]]
    env = {{ FLAVOUR = "mint", API_TOKEN = "hunter2-hunter2" }}
"""
CELL = "gcc-cxx17-cpu"


def there(scratch, archive, *arguments, **env):
    env = {"PATH": scratch / "nothing", "HARNESS_CACHE": scratch / "cache", **env}
    done = harness("test", archive, "--report", scratch / "tested", *arguments, **env)
    output = done.stdout + done.stderr
    assert (scratch / "tested/junit.xml").exists(), output
    return Finished(done.returncode, output, scratch / "tested", show(scratch / "tested"))


def verdicts(cell):
    return {(test["binary"], test["case"]): test["verdict"] for test in cell["tests"]}


@pytest.fixture(scope="module")
def packed(tmp_path_factory, gcc):
    top = tmp_path_factory.mktemp("packed")
    here, outside = top / "here", top / "here/outside"
    source = shutil.copytree(FIXTURES / "movable", here / "movable")
    write(outside / "table.txt", "1 2 3")
    for name, file in (("libcompanion.so.1", "own.cpp"), ("liboutside.so", "outside/outside.cpp")):
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{name},-rpath,$ORIGIN", "-ldl"]
        subprocess.run([gcc["cxx"], source / file, *flags, "-o", outside / name], check=True)
    matrix = write(here / "matrix.toml", MATRIX.format(outside=outside))
    assert run(here, matrix, "--build-only").code == 0
    first = (here / "run").rename(here / "first")
    whole = run(here, matrix)
    said = harness("pack", first, "--output", top / "cells.tar.gz")
    assert said.returncode == 0, said.stderr
    harness("pack", here / "run", "-o", top / "light.tar.gz", "--leave", "liboutside.*")
    shutil.rmtree(here)
    return SimpleNamespace(
        archive=top / "cells.tar.gz",
        light=top / "light.tar.gz",
        whole=whole,
        said=said.stdout,
        source=source,
    )


def test_an_archive_gives_the_verdicts_of_the_run_itself(packed, tmp_path):
    result = there(tmp_path, packed.archive)
    cell, expected = result.cells[CELL], verdicts(packed.whole.cells[CELL])
    assert [key for key, verdict in expected.items() if verdict != "passed"] == [
        ("test_places", "Places.Fails")
    ]
    assert verdicts(cell) == expected | {("rejected", None): "not-run"}
    assert (result.code, cell["status"]) == (1, "failed")
    assert cell["toolchain"] == packed.whole.cells[CELL]["toolchain"]
    assert result.cells["gcc-cxx20-cpu"]["reason"] == "not today"
    assert "Linking CXX" in result.log("build", CELL)
    assert f"{packed.source}/places.cpp:" in result.output
    assert (
        f"reproduce: harness test {packed.archive} -k {CELL} --filter Places.Fails" in result.output
    )


def test_a_test_that_compiles_is_not_taken_for_passed(packed, tmp_path):
    result = there(tmp_path, packed.archive, "-k", CELL, "--filter", "rejected", "--strict")
    assert (result.code, result.cell["status"]) == (3, "built")
    assert "names a compiler" in result.cell["reason"]


def test_an_archive_holds_no_objects_and_no_secret(packed):
    with tarfile.open(packed.archive) as archive:
        names = archive.getnames()
    assert f"{CELL}/libraries/libcompanion.so.1" in names
    assert not [name for name in names if name.endswith((".o", "/libc.so.6", "CMakeCache.txt"))]
    assert b"hunter2" not in gzip.decompress(packed.archive.read_bytes())
    assert "API_TOKEN may be secret" in packed.said
    assert "table.txt is packed too" in packed.said


def test_nothing_stays_behind_on_another_file_system(packed, tmp_path):
    work = Path("/dev/shm") / f"harness-{tmp_path.parent.name}-{tmp_path.name}"
    before = set(Path("/tmp").glob("???" + packed.source.parts[2][3:]))
    try:
        there(tmp_path, packed.archive, "--work", work, "--filter", "script")
        assert list(work.iterdir()) == []
    finally:
        shutil.rmtree(work, ignore_errors=True)
    assert verdicts(show(tmp_path / "tested")["cells"][0]) == {("script", None): "passed"}
    assert set(Path("/tmp").glob("???" + packed.source.parts[2][3:])) <= before


def test_a_library_that_was_left_out_has_to_be_there(packed, tmp_path):
    result = there(tmp_path, packed.light)
    assert (result.code, result.cells[CELL]["status"]) == (3, "unavailable")
    assert "the cell needs liboutside.so" in result.cells[CELL]["reason"]


def repacked(archive, path, change):
    """`change` gets the manifest, and gives further members."""
    with tarfile.open(archive) as old, tarfile.open(path, "w:gz", compresslevel=1) as new:
        head, *rest = old.getmembers()
        manifest = json.load(old.extractfile(head))
        further = change(manifest) or ()
        head.size = len(content := json.dumps(manifest).encode())
        new.addfile(head, io.BytesIO(content))
        for member in rest:
            new.addfile(member, old.extractfile(member) if member.isfile() else None)
        for name in further:
            new.addfile(tarfile.TarInfo(name))
    return path


def test_another_systems_archive_is_unavailable(packed, tmp_path):
    file = repacked(packed.archive, tmp_path / "a.tgz", lambda m: m.update(system="Linux s390x"))
    result = there(tmp_path, file)
    assert (result.code, result.cells[CELL]["status"]) == (3, "unavailable")


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda manifest: manifest.update(format=2, cells=1), "newer format"),
        (lambda manifest: manifest["cells"][0]["planned"].update(id="../escaped"), "leads out"),
        (
            lambda manifest: manifest["cells"][0]["cargo"]["roots"].append("/a/../../escaped"),
            "leads out",
        ),
        (lambda manifest: ["../escaped"], "leads out"),
    ],
)
def test_a_bad_archive_is_refused(packed, tmp_path, change, error):
    file = repacked(packed.archive, tmp_path / "a.tgz", change)
    done = harness("test", file, "--report", tmp_path / "run", "--work", tmp_path / "work")
    assert (done.returncode, error in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.rglob("escaped"))


def test_a_damaged_archive_runs_nothing(packed, tmp_path):
    content = packed.archive.read_bytes()
    for damaged in (b"", b"text", content[: len(content) // 2], content[:-8] + bytes(8)):
        (file := tmp_path / "a.tar.gz").write_bytes(damaged)
        done = harness("test", file, "--report", tmp_path / "run")
        assert (done.returncode, "is damaged" in done.stderr) == (2, True), done.stderr
    assert show(tmp_path / "run")["cells"][0]["tests"] == []


SMALL = """
    if(CMAKE_CXX_STANDARD EQUAL 20)
      message(FATAL_ERROR "no twenty")
    endif()
    add_executable(main main.cpp)
    add_test(NAME main COMMAND main)
"""


def test_a_tree_that_has_moved_on_is_not_packed(tmp_path, gcc):
    source = project(tmp_path / "small", SMALL, main="int main() {}")
    flags = ["--source", source, "--std", "17", "--std", "20", "--build-only"]
    run(tmp_path, *flags)
    first, archive = (tmp_path / "run").rename(tmp_path / "first"), tmp_path / "a.tar.gz"
    assert "nothing to pack" in harness("pack", first, "-o", archive, "-k", "*20*").stderr
    assert harness("pack", first, "-o", archive).returncode == 0
    write(source / "main.cpp", "int main() { return 1; }")
    run(tmp_path, *flags)
    done = harness("pack", first, "-o", archive)
    assert (done.returncode, "built anew" in done.stderr) == (2, True)

    result = there(tmp_path, archive)
    assert [cell["status"] for cell in result.json["cells"]] == ["passed", "configure-failed"]
    assert result.code == 1
    assert "no twenty" in result.log("configure", "host-cxx20-cpu")


def test_what_a_test_wrote_is_not_packed(tmp_path):
    check = "test ! -e left && touch left && grep good data && { test -z $SPOIL || echo > data; }"
    body = (
        f"file(WRITE ${{CMAKE_BINARY_DIR}}/data good)\nadd_test(NAME t COMMAND sh -c [[{check}]])"
    )
    source, archive = project(tmp_path / "small", body, languages="NONE"), tmp_path / "a.tar.gz"
    assert run(tmp_path, "--source", source).code == 0
    assert harness("pack", tmp_path / "run", "-o", archive).returncode == 0
    assert there(tmp_path, archive, PATH=os.environ["PATH"]).code == 0
    assert run(tmp_path, "--source", source, SPOIL=1).code == 0
    done = harness("pack", tmp_path / "run", "-o", archive)
    assert (done.returncode, "data has changed since" in done.stderr) == (2, True)


def test_tests_find_the_project_as_they_did_here(tmp_path, matrix_file, gcc):
    body = """
        add_library(one STATIC one.cpp)
        add_test(NAME symbols COMMAND sh -c "! grep -q forbidden libone.a")
        add_test(NAME once COMMAND sh -c "test ! -s count && echo 1 > count"
                 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
        add_test(NAME tells COMMAND sh -c "echo ${API_TOKEN}; false")
    """
    source = project(tmp_path / "small", body, one="int forbidden;")
    (source / "count").touch()
    here = run(tmp_path, matrix_file("", source), "-D", "API_TOKEN=hunter2-hunter2")
    assert [*here.verdicts.values()].count("failed") == 2
    said = harness("pack", here.directory, "-o", tmp_path / "cells.tar.gz").stdout
    assert "has put the value of API_TOKEN in its files" in said
    result = there(tmp_path, tmp_path / "cells.tar.gz", PATH="/usr/bin:/bin")
    assert result.verdicts == here.verdicts
    assert "hunter2" not in (result.directory / "journal.jsonl").read_text() + result.output
    refusal = harness("pack", result.directory, "-o", tmp_path / "again.tar.gz").stderr
    assert "has no build trees" in refusal


def test_a_part_of_a_shard_is_still_that_shard(tmp_path, matrix_file, gcc):
    body = "add_test(NAME t COMMAND ${CMAKE_COMMAND} -E true)"
    source = project(tmp_path / "small", body, languages="NONE")
    matrix = matrix_file("[axes]\nflavour = ['a', 'b', 'c', 'd']", source)
    for number in (1, 2):
        here = tmp_path / str(number)
        built = run(here, matrix, "--shard", f"{number}/2", "--build-only")
        harness("pack", built.directory, "-k", next(iter(built.cells)), "-o", here / "cells.tar.gz")
        assert there(here, here / "cells.tar.gz").code == 0

    def merged(*directories):
        return harness("merge", *directories, "--report", "merged", cwd=tmp_path).returncode

    assert merged("1/tested") == merged("1/run", "2/run", "1/tested") == 4
    assert merged("1/tested", "2/tested") == merged("1/run", "2/run", "1/tested", "2/tested") == 0


def test_data_from_outside_an_in_place_project_comes_with_add(tmp_path, matrix_file, gcc):
    data = write(tmp_path / "data/set/word.txt", "seven").parent
    main = f'#include <stdio.h>\nint main() {{ return !fopen("{data}/word.txt", "r"); }}'
    listing = f"add_test(NAME linked COMMAND /bin/ls {data} ${{PROJECT_SOURCE_DIR}}/link/word.txt)"
    source = project(tmp_path / "small", SMALL + listing, main=main)
    (source / "link").symlink_to(data)
    run(tmp_path, matrix_file("in_place = true", source), "--build-only")
    without = harness("pack", tmp_path / "run", "-o", tmp_path / "without.tgz")
    assert f"{data} lies outside the project" in without.stdout
    harness("pack", tmp_path / "run", "-o", tmp_path / "with.tgz", "--add", data)
    for directory in (data, source, tmp_path / "work"):
        shutil.rmtree(directory)
    assert set(there(tmp_path, tmp_path / "without.tgz").verdicts.values()) == {"failed"}
    assert list(there(tmp_path, tmp_path / "with.tgz").verdicts.values()) == ["passed"] * 2


@pytest.mark.slow
def test_devices_are_those_of_the_host_that_tests(tmp_path, matrix_file, clang):
    """nvidia-smi is a stand-in, and the cases launch no kernel."""
    matrix = matrix_file('[axes]\ncompiler = "clang19"\nbackend = "cuda-sm90"', FIXTURES / "device")
    assert run(tmp_path, matrix, "--build-only").code == 0
    harness("pack", tmp_path / "run", "-o", archive := tmp_path / "a.tar.gz")
    shutil.rmtree(tmp_path / "work")
    assert set(there(tmp_path, archive).verdicts.values()) == {"not-run"}
    smi = script(tmp_path / "bin/nvidia-smi", "echo '0, GPU-bbb, NVIDIA H100, 9.0, 580.1'")
    result = there(tmp_path, archive, PATH=smi.parent)
    assert list(result.verdicts.values()) == ["passed"] * 4
    assert [device["name"] for device in result.cell["devices"]] == ["NVIDIA H100"]
