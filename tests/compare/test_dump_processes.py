"""The dumps of every process are compared, each with what the same test wrote before."""

import json
import shutil

import pytest

from harness.compare.kernels.dump_collector import DumpCollector
from harness.compare.kernels.dump_names import DumpName
from harness.compare.kernels.source_dumps import changed_sources
from kernel_edits import ptx
from quick import bare_project
from support import commit, harness, write

LISTS = """
    foreach(name add mul div)
      add_test(NAME ${name}
               COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_SOURCE_DIR}/${name} out)
    endforeach()
"""


def write_kernels(source, **constants):
    for test, n in constants.items():
        write(source / test / "k1.cu", f"__global__ void k(int* p) {{ *p = {n}; }}")
        write(source / test / "k1.ptx", ptx(f"add.u32 %r0, %r0, {n};"))


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas on PATH")
def test_processes_that_write_one_path_and_exchange_their_kernels_have_changed(tmp_path):
    write_kernels(source := bare_project(tmp_path / "source", LISTS), add=1, mul=2, div=3)
    commit(source)
    write_kernels(source, add=2, mul=1)
    matrix = write(tmp_path / "m.toml", "[project]\nsource = 'source'\n[[tests]]\ndumps = 'out'\n")
    places = "--report", tmp_path / "run", "--work", tmp_path / "work"
    done = harness("compare", matrix, "--json", "--base", "HEAD", "-j", "3", *places)
    (pair,) = json.loads(done.stdout)["pairs"]
    assert (pair["errors"], pair["kernels_compared"]) == ([], 6)
    assert sorted((each["file"], each["change"]) for each in pair["kernels"]) == [
        (f"out/k1.{kind} ({test})", "changed") for kind in ("cu", "ptx") for test in ("add", "mul")
    ]


def test_each_process_keeps_its_own_files_and_no_others(tmp_path):
    top, copies = tmp_path / "top", tmp_path / "copies"
    write(top / "stale.cu", "old")
    copies.mkdir()
    collector = DumpCollector([top], [top / "work"], ["*.cu"], copies)
    for binary, cases in [("a", "xy"), ("a", "zw"), ("b", "xy"), ("c", "x"), ("listed", "")]:
        with collector.watching(binary, [*cases]):
            write(top / "k.cu", cases)
            write(top / "work" / "of_another_cell.cu", cases)
    with collector.watching("silent", [None]):
        pass
    assert {str(name): copy.read_text() for name, copy in collector.files().items()} == {
        "k.cu (a x)": "xy",
        "k.cu (a z)": "zw",
        "k.cu (b)": "xy",
        "k.cu (c x)": "x",
    }


def dumps(text):
    """Dumps such as `k1=a t:k2=b,c`, each with its test, its path and its lines."""
    words = (word.split("=") for word in text.split())
    return {DumpName(*name.rpartition(":")[::-2]): lines.split(",") for name, lines in words}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("add=a mul=b", "add=b mul=a", "add changed; mul changed"),
        ("add=a mul=b", "add=b mul=b", "add changed"),
        ("f16=a f32=b", "f16=b f32=a", "f16 changed; f32 changed"),
        ("s:k1=a t:k1=b", "s:k1=b t:k1=a", "k1 (s) changed; k1 (t) changed"),
        ("k1=a k2=b", "k1=b k2=a", ""),
        ("k10=a k20=b", "k20=a k30=b", ""),
        ("k1=a k2=b", "k1=c k2=a k3=b", "k1 added"),
        ("k1=a,b", "k1=x,y k2=a,c", "k2 changed; k1 added"),
        ("one=a gone=b", "other=a", "gone removed"),
        ("s:k1=a", "t:k1=a u:k1=a", ""),
        ("s:k1=a", "t:k1=b", "k1 changed"),
    ],
)
def test_a_counter_is_no_part_of_a_name_and_all_else_is(old, new, expected):
    changes = changed_sources(dumps(old), dumps(new))
    assert "; ".join(f"{each.name} {each.change}" for each in changes) == expected
