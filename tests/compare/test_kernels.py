"""`harness compare` names each kernel whose machine code has changed, and no other."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest

from clusters import Cluster, Started
from kernel_edits import HARMLESS, HIDDEN, KERNELS, NEUTRAL, PLANTED, ptx, write_project
from quick import bare_project
from support import commit, harness, run, write

SM90 = "--backend", "cuda-sm90"


def compare(scratch, *arguments, base="HEAD"):
    places = "--report", scratch / "run", "--work", scratch / "work", "--source", scratch / "source"
    done = harness("compare", "--json", "--base", base, *places, *arguments)
    (pair,) = json.loads(done.stdout)["pairs"]
    return done.returncode, pair


def named(pair):
    assert pair["errors"] == []
    return sorted((kernel["name"], kernel["change"]) for kernel in pair["kernels"])


def test_twenty_changes_are_each_named_and_twenty_neutral_edits_are_not(tmp_path):
    assert len(PLANTED) == len(NEUTRAL) == 20
    first = commit(write_project(source := tmp_path / "source"))
    nightly = "--source", source, *SM90, "--build-only", "--history", tmp_path / "history"
    before = run(tmp_path, *nightly)

    write_project(source, [*NEUTRAL.values(), *HARMLESS])
    code, pair = compare(tmp_path, *SM90, "--fail-on-regression")
    assert (code, named(pair), pair["kernels_compared"]) == (0, [], KERNELS)

    write_project(source, (PLANTED | HIDDEN).values())
    code, pair = compare(tmp_path, *SM90, "--fail-on-regression")
    assert (code, named(pair)) == (1, sorted(PLANTED | HIDDEN))
    kernels = {kernel["name"].partition("(")[0]: kernel for kernel in pair["kernels"]}
    spills, shared = kernels["spills"], kernels["shares"]["shared_bytes"]
    assert spills["spill_bytes"][0] == 0 < spills["spill_bytes"][1]
    assert (spills["architecture"], spills["registers"][1]) == ("sm90", 32)
    assert shared[1] - shared[0] == 32 * 4
    assert kernels["twin"]["file"].endswith("second.cu.o")
    assert kernels["obsolete"]["instructions"][1] is None
    changed = [line for line in kernels["counts"]["diff"].splitlines()[2:] if line[0] in "+-"]
    assert [line.rpartition("[")[2] for line in changed] == ["&hits]", "&misses]"]

    # The nightly sees the same spill, in objects that it takes from the compiler cache.
    second = commit(source)
    after = run(tmp_path / "elsewhere", *nightly)
    assert len({kernel["name"] for kernel in before.cell["kernels"]}) == KERNELS
    assert [k["name"] for k in after.cell["kernels"] if k["spill_bytes"]] == [spills["name"]]
    (news,) = after.json["changes"]["new_spills"]
    assert (news["kernel"], news["commits"]) == (spills["name"], [first, second])
    assert (news["registers"], news["spill_bytes"]) == (spills["registers"], spills["spill_bytes"])
    unchanged = run(tmp_path / "elsewhere", *nightly)
    assert unchanged.cell["kernels"] == after.cell["kernels"]
    assert unchanged.json["changes"]["new_spills"] == []


PLUGIN = """__device__ float leaky(float x) { return x > 0 ? x : x * 0.%d5f; }
__device__ float (*chosen)(float) = leaky;
__global__ void apply(float* p, float (*f)(float)) { p[0] = f(p[1]); }
__global__ void plug(float* p) { p[0] += 1%d; }
"""
CUSTOM_COMMANDS = """
    set(VENDOR "%s" CACHE FILEPATH "")
    add_custom_target(plug ALL
        COMMAND nvcc -arch=sm_90 -rdc=true -shared -Xcompiler -fPIC --cudart=none
                ${CMAKE_SOURCE_DIR}/plug.cu -o libplug.so.1
        COMMAND ${CMAKE_COMMAND} -E copy ${VENDOR} .)
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on PATH")
def test_a_custom_commands_library_is_read_with_what_only_a_pointer_reaches(tmp_path):
    theirs, vendor = write(tmp_path / "k.ptx", ptx("")), tmp_path / "libvendor.so"
    subprocess.run(["ptxas", "-arch=sm_90", theirs, "-o", vendor], check=True)
    source = bare_project(tmp_path / "source", CUSTOM_COMMANDS % vendor.as_posix())
    write(source / "plug.cu", PLUGIN % (2, 2))
    commit(source)
    write(source / "plug.cu", PLUGIN % (7, 7))
    _, pair = compare(tmp_path)
    assert named(pair) == [(name, "changed") for name in ("chosen", "leaky(float)", "plug(float*)")]
    assert {kernel["file"] for kernel in pair["kernels"]} == {"libplug.so.1"}
    assert pair["kernels_compared"] == 2


@pytest.mark.slow
def test_each_of_twenty_neutral_commits_reports_no_kernel(tmp_path):
    commit(write_project(source := tmp_path / "source"))
    edits = [*NEUTRAL.values()]
    for count, name in enumerate(NEUTRAL, 1):
        commit(write_project(source, edits[:count]))
        _, pair = compare(tmp_path, *SM90, base="HEAD~1")
        assert (named(pair), pair["kernels_compared"]) == ([], KERNELS), name


@pytest.mark.slow
def test_each_of_twenty_planted_changes_is_named_alone(tmp_path):
    commit(write_project(source := tmp_path / "source"))
    for expected, edit in PLANTED.items():
        write_project(source, [edit])
        assert named(compare(tmp_path, *SM90)[1]) == [expected]


RDC = "-DCMAKE_CUDA_SEPARABLE_COMPILATION=ON"
WAYS = {
    "compressed, with line information": (
        *("--backend", "cuda-sm80+sm120"),
        "-DCMAKE_CUDA_FLAGS=-lineinfo -Xfatbin=-compress-all",
    ),
    "debug": (*SM90, "-DCMAKE_CUDA_FLAGS=-G"),
    "relocatable": (*SM90, RDC),
    "linked": (*SM90, RDC, "-DBUILD_SHARED_LIBS=ON"),
    "link-time optimisation": (
        *(*SM90, RDC, "--axis", "cuda=12.9", "-DBUILD_SHARED_LIBS=ON"),
        "-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON",
    ),
    "an old toolkit": ("--backend", "cuda-sm60+sm90", "--axis", "cuda=12.4"),
    "clang": (*SM90, "--compiler=clang19", "--axis=cuda=12.4", "--axis=cuda_compiler=clang"),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_same_holds_however_the_code_is_compiled(tmp_path, way):
    commit(write_project(source := tmp_path / "source", links=True))
    architectures = 1 + WAYS[way][1].count("+")
    write_project(source, (PLANTED | HIDDEN).values(), links=True)
    assert named(compare(tmp_path, *WAYS[way])[1]) == sorted([*PLANTED, *HIDDEN] * architectures)
    write_project(source, [*NEUTRAL.values(), *HARMLESS], links=True)
    assert named(compare(tmp_path, *WAYS[way])[1]) == []


@pytest.mark.slow
def test_a_worker_of_a_cluster_records_the_same_kernels(tmp_path):
    arguments = "--source", write_project(tmp_path / "source"), *SM90, "--build-only"
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        cluster.add("one")
        remote = Started(tmp_path / "remote", *arguments, "--cluster", cluster.address).finished()
    assert len({kernel["name"] for kernel in remote.cell["kernels"]}) == KERNELS
    assert remote.cell["kernels"] == run(tmp_path, *arguments).cell["kernels"]
