"""A kernel that begins to spill is followed through new lambda numbers and template arguments."""

import shutil
from collections import namedtuple

import pytest

from harness.compare.kernels.matching import code_likeness, differing_pairs
from harness.compare.kernels.pairing import take_likest
from harness.compare.kernels.reading import SideKernel
from harness.compare.kernels.spill_tracking import SpillTracker, spill_bytes_among
from harness.kernels import CubinKernel
from harness.model.comparison import ChangeKind, FormerKernel, KernelChange
from harness.model.kernels import function_name
from kernel_edits import keeping_alive, ptx
from quick import bare_project
from support import commit, harness, write

Module = namedtuple("Module", "file architecture")
COUNTS = dict.fromkeys(("registers", "shared_bytes", "instructions"), (1, 1))


def kernel(name, spills=0, file="k.o", code=""):
    return SideKernel(name, Module(file, "sm90"), CubinKernel(code, 32, spills, 0))


def change(name, old, new, succeeds=None):
    kind = ChangeKind.ADDED if succeeds else ChangeKind.CHANGED
    place = {"name": name, "architecture": "sm90", "file": "k.o", "change": kind}
    return KernelChange(**place, spill_bytes=(old, new), succeeds=succeeds, **COUNTS)


def test_lambdas_are_paired_by_their_code_and_not_by_their_numbers():
    def lambdas(*tiles):
        work = ["LDG R1, [R2+{}]", "FFMA R1, R3, R4, {}", "STG [R2+{}], R1"]
        for number, tile in enumerate(tiles, 1):
            lines = ["S2R R0", "STG [R0], RZ", *(w.format(n) for w in work for n in range(tile))]
            code = "".join(f"    {line}\n" for line in [*lines, "EXIT"])
            yield kernel(f"void each<{{lambda()#{number}}}>()", tile, code=code)

    def tiles(old, new):
        likeness = code_likeness(lambda each: each.resources.symbol)
        pairs = differing_pairs([*lambdas(*old)], [*lambdas(*new)], is_same, likeness)
        return {tuple(each and each.resources.spill_bytes for each in pair) for pair in pairs}

    def is_same(a, b):
        return a.resources == b.resources

    assert tiles([8], [0, 40]) == {(8, 40), (None, 0)}
    assert tiles([0, 8], [40]) == {(8, 40), (0, None)}
    assert tiles([48, 8], [9, 47]) == {(48, 47), (8, 9)}


def test_thousands_are_all_paired_without_measuring_each_against_each():
    old, new, measured = [*range(400)], [*range(410)], []
    pairs = take_likest(old, new, lambda n: 0, lambda a, b: measured.append(a) or -abs(a - b))
    assert (pairs, old, new) == ([(n, n) for n in range(400)], [], [*range(400, 410)])
    assert len(measured) < 400 * 101


@pytest.mark.skipif(
    not (shutil.which("ptxas") and shutil.which("c++filt")), reason="needs ptxas and c++filt"
)
def test_an_added_kernel_is_a_regression_against_the_one_that_it_succeeds(tmp_path):
    def write_kernels(**sizes):
        for file in source.glob("*.ptx"):
            file.unlink()
        for symbol, size in sizes.items():
            text = ptx(keeping_alive(size), name=symbol, registers=".maxnreg 32")
            write(source / f"{symbol}.ptx", text)

    lists = "file(GLOB all *.ptx)\nadd_test(NAME jit COMMAND ${CMAKE_COMMAND} -E copy ${all} .)"
    source = bare_project(tmp_path / "source", lists)
    write_kernels(_Z4gemmILi8EEvPi=8, _Z4gemmILi90EEvPi=90)
    base = commit(source)
    write_kernels(_Z4gemmILi60EEvPi=60, _Z4gemmILi90EEvPi=90)
    cause = commit(source)
    write_kernels(_Z4gemmILi50EEvPi=50, _Z4gemmILi90EEvPj=90, _Z5otherPi=60)
    matrix = write(
        tmp_path / "m.toml", "[project]\nsource = 'source'\n[[tests]]\ndumps = '*.ptx'\n"
    )
    places = "--report", tmp_path / "run", "--work", tmp_path / "work"
    done = harness("compare", matrix, "--base", base, "--fail-on-regression", "--bisect", *places)
    said = " ".join(done.stdout.split())
    assert done.returncode == 1 and "3 added, 2 removed" in said and ": 1 regression" in said
    assert "in place of a kernel that spilled nothing: void gemm<8>(int*)" in said
    assert f"It began with {cause[:10]}" in said


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("plain", "plain"),
        ("a::f(int, b<c>)", "a::f"),
        ("void (anonymous namespace)::f<g(int)::{lambda()#1}>(int)", "f"),
        ("void cub::CUB_300001_SM_900::detail::Empty<void>()", "cub::Empty"),
        ("std::enable_if<((2)==(2)), void>::type a::f<b<2> >(int)", "a::f"),
        ("_ZN1a4gemmILi8EEEvPf", "a::gemm"),
    ],
)
def test_a_function_is_named_without_its_arguments(name, function):
    assert function_name(name) == function


@pytest.mark.parametrize(
    ("old", "new", "step", "expected"),
    [
        ([0], [220], [96], 96),
        ([0], [220], [], None),
        ([0], [220], [None], None),
        ([300, 0], [220, 300], [300, 0], 0),
        ([300, 0], [220, 300], [300, 220], 220),
        ([300, 0, 0], [220, 300, 0], [0, 300, 96], 96),
        ([300, 0], [220, 300], [310, 96], 96),
        ([300, 0], [220, 300], [310, 0], None),
        ([300, 0], [220, 300], [300], None),
        ([0], [220, 300], [0, 300], 0),
        ([0], [220, 300], [300], None),
        ([0], [220, 0], [0, 220], 220),
        ([0, 0], [220, 220], [0, 220], None),
    ],
)
def test_a_step_answers_only_for_the_kernel_in_question(old, new, step, expected):
    assert spill_bytes_among(change("k", 0, 220), old, new, step) == expected


def test_the_number_of_a_lambda_in_another_commit_means_nothing():
    first, second = (f"void each<{{lambda()#{n}}}>()" for n in (1, 2))
    old, new = [kernel(first, 300), kernel(second)], [kernel(first, 220), kernel(second, 300)]
    tracker = SpillTracker(change(first, 0, 220), old, new)
    assert (tracker.spill_bytes_in(old), tracker.spill_bytes_in(new)) == (0, 220)


def test_a_successor_is_followed_through_other_arguments_and_files():
    small, large, other = (
        kernel("void g<8>()"),
        kernel("void g<40>()", 220),
        kernel("void g<9>()", 5),
    )
    regression = change(large.name, None, 220, FormerKernel(small.name, 0))
    tracker = SpillTracker(regression, [small, other], [large, other])
    steps = [small], [small, large], [kernel("void g<32>()", 96, "moved.o")], []
    assert [tracker.spill_bytes_in([other, *step]) for step in steps] == [0, 220, 96, None]
