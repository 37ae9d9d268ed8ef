"""A test rule's `dumps` adds the kernels that cases write to a comparison."""

import json
import os
import shutil
import subprocess

import pytest

from harness.compare.kernels.dumps import matches_dump
from harness.model.errors import UsageError
from kernel_edits import keeping_alive, ptx
from quick import bare_project
from support import commit, harness, script, write

pytestmark = pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas on PATH")

LISTS = """
    file(COPY stale DESTINATION sub/out)
    add_test(NAME jit WORKING_DIRECTORY sub
             COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_SOURCE_DIR}/kernels out)
    add_test(NAME other COMMAND ${CMAKE_COMMAND} -E false)
"""
TABLES = ".const .align 4 .u32 a[4] = {1, 2, 3, 4};\n.const .align 4 .u32 b[4] = {5, 6, 7, %d};"
READS_B = "cvt.u64.u32 %d1, %r0; mov.u64 %d2, b; mad.lo.u64 %d2, %d1, 4, %d2;"
CALLS = "{ .param .b32 x; call.uni (x), far, (); ld.param.b32 %r0, [x]; }"
FAR = ".visible .func (.param .b32 x) far() { st.param.b32 [x], %d; ret; }"


def write_kernels(source, version):
    """Write what the case will dump. From version 0 to 1, each file changes."""
    directory = source / "kernels"
    limit = ".maxnreg 32" if version else ""
    write(directory / "spills.ptx", ptx(keeping_alive(60), name="spills", registers=limit))
    # This base lies in the table before the one that is read.
    before = ptx(READS_B + "ld.const.u32 %r0, [%d2+-4];", head=TABLES % version, name="before")
    scratch = write(source.parent / "before.ptx", before)
    subprocess.run(["ptxas", "-arch=sm_90", scratch, "-o", directory / "a.cubin"], check=True)
    write(directory / "caller.ptx", ptx(CALLS, head=".extern .func (.param .b32 x) far();"))
    far = ptx("", head=f"{FAR % version}\n.extern .func unused();", name="beside")
    write(directory / "far.ptx", far.replace("st.global", "call.uni unused, (); st.global"))
    write(directory / "text.cu", f"__global__ void k(int* p) {{\n  *p = {version};\n}}\n")
    write(directory / f"moved{version}.cu", "// A note.\n" * version + "__global__ void m() {}\n")
    write(source / "stale" / "stale.ptx", ptx(f"add.u32 %r0, %r0, {version};", name="stale"))


def compare(scratch, rule, **env):
    matrix = write(scratch / "m.toml", f"[project]\nsource = 'source'\n[[tests]]\n{rule}\n")
    places = "--report", scratch / "run", "--work", scratch / "work"
    done = harness("compare", matrix, "--json", "--base", "HEAD", *places, **env)
    (pair,) = json.loads(done.stdout)["pairs"]
    return done.returncode, pair


@pytest.fixture
def source(tmp_path):
    write_kernels(directory := bare_project(tmp_path / "source", LISTS), 0)
    commit(directory)
    return directory


def test_the_files_that_the_selected_cases_write_are_compared(tmp_path, source):
    write_kernels(source, 1)
    (source / "kernels" / "moved0.cu").unlink()
    code, pair = compare(tmp_path, "when = { binary = 'jit' }\ndumps = 'out/*'")
    assert (code, pair["errors"]) == (0, [])
    kernels = {kernel["name"]: kernel for kernel in pair["kernels"]}
    assert {name: kernel["architecture"] for name, kernel in kernels.items()} == {
        "before": "sm90",
        "far": "sm90",
        "spills": "sm90",
        "sub/out/text.cu": "source",
    }
    assert {kernel["change"] for kernel in kernels.values()} == {"changed"}
    assert kernels["spills"]["spill_bytes"][0] == 0 < kernels["spills"]["spill_bytes"][1]
    assert "-*p = 0;\n+*p = 1;" in kernels["sub/out/text.cu"]["diff"]


def test_what_cannot_be_read_or_was_not_written_is_an_error(tmp_path, source):
    cubin = source / "kernels" / "a.cubin"
    cubin.write_bytes(cubin.read_bytes()[:200])
    write(source / "kernels" / "caller.ptx", ptx("no such instruction;"))
    write(source / "kernels" / "log.txt", "Hello.\n")
    code, pair = compare(tmp_path, "when = { binary = 'jit' }\ndumps = ['out', '*.fatbin']")
    assert (code, pair["kernels"]) == (3, [])
    for words in (
        "a.cubin of host-cxxdefault-cpu were not compared: it is damaged",
        "caller.ptx of host-cxxdefault-cpu were not compared: ptxas",
        "log.txt of host-cxxdefault-cpu were not compared: it is no cubin",
        "No case of host-cxxdefault-cpu wrote a file that matches '*.fatbin'",
    ):
        assert any(words in error for error in pair["errors"]), pair["errors"]


def test_a_case_or_a_disassembler_that_fails_is_an_error(tmp_path, source):
    write_kernels(source, 1)
    version = "echo 'Cuda compilation tools, release 99.0, V99.0.0'"
    script(tmp_path / "bin" / "nvdisasm", version)
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    code, pair = compare(tmp_path, "dumps = '*.cubin'", PATH=path)
    assert (code, pair["kernels"], pair["kernels_compared"]) == (3, [], 0)
    assert "are incomplete, since other failed" in pair["errors"][0]
    assert "were not compared: nvdisasm printed 0 of its" in pair["errors"][-1]


@pytest.mark.parametrize(
    ("glob", "matches"),
    [("*.ptx", True), ("b/*.ptx", True), ("a/**/*.ptx", True), ("a", True), ("a/*.ptx", False)],
)
def test_a_glob_may_start_in_any_directory(glob, matches):
    assert matches_dump(glob, "top/a/b/k.ptx") is matches


@pytest.mark.parametrize("glob", ["/tmp/*.ptx", "../*.ptx", ""])
def test_a_glob_stays_in_the_cell(load, glob):
    with pytest.raises(UsageError, match=r"dumps"):
        load(f"[[tests]]\ndumps = '{glob}'")
