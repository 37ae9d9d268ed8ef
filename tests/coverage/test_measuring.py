"""Coverage of real builds, with real gcov, llvm-cov and gcovr."""

import shutil
import signal
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from clusters import Cluster
from coverage_files import ON, cobertura, hits, plain_gcovr
from harness.pipeline import load_built_cell
from killing import doomed
from quick import quick_project
from support import (
    ROOT,
    commit,
    harness,
    needs_linux,
    planned,
    project,
    run,
    show,
    wait_for,
    write,
)

pytestmark = needs_linux("gcov and llvm-cov")

BODY = """
    file(WRITE ${PROJECT_BINARY_DIR}/made.cpp "int made() { return 1; }")
    add_executable(app main.cpp lib.cpp third_party/theirs.cpp ${PROJECT_BINARY_DIR}/made.cpp)
    add_library(unused OBJECT unused.cpp)
    add_custom_command(TARGET app POST_BUILD COMMAND app b)
    add_test(NAME one COMMAND app 1)
    add_test(NAME two COMMAND app 2)
"""
MAIN = """
    int pick(char), made(), theirs();
    int main(int, char** argv) { return pick(*argv[1]) + made() + theirs() < 0; }
"""
LIB = """
    #include "twice.h"
    int pick(char c) {
      if (c == 'b')
        return 0;
      if (c == '1')
        return twice(1);
      if (c == '2')
        return twice(2.0);
      if (c == 'x') return 8;  // GCOVR_EXCL_LINE
      return 9;
    }
    #ifdef __clang__
    int family() { return 1; }
    #else
    int family() { return 2; }
    #endif
"""
BY_BUILD, BY_ONE, BY_TWO, NEVER, OF_CLANG, OF_GCC = 4, 6, 8, 10, 13, 15
THREE_RETURNS = BY_BUILD, BY_ONE, BY_TWO


def sample(directory, body=""):
    source = quick_project(directory, BODY + body, main=MAIN, lib=LIB, unused="void unused() {}")
    write(source / "twice.h", "template <class T> T twice(T x) { return x + x; }\n")
    write(source / "third_party/theirs.cpp", "int theirs() { return 1; }\n")
    return source


def matrix_of(source, *compilers, text=""):
    axes = f"[axes]\ncompiler = {[*compilers]}\nconfig = ['Debug']\n"
    return write(source.with_suffix(".toml"), f"[project]\nsource = '{source}'\n{axes}{ON}{text}")


def returns(run_dir):
    return [hits(run_dir)["lib.cpp"][line] for line in THREE_RETURNS]


def gcov_of(scratch, cell):
    setup = load_built_cell((scratch / "work" / cell).resolve()).coverage
    return f"{setup.program}{' gcov' * (setup.tool == 'llvm-cov')}"


@pytest.fixture(scope="module")
def both(tmp_path_factory, gcc, sanitizing_clang):
    """A run with gcc and clang, and the same as two shards from two other checkouts."""
    top = tmp_path_factory.mktemp("both")
    names, source = ("gcc", sanitizing_clang["name"]), sample(top / "whole/small")
    commit(source)
    whole = run(top / "whole", matrix_of(source, *names), GCOV_PREFIX=top / "astray")
    assert whole.code == 0, whole.output
    shards = []
    for number in (1, 2):
        copy = shutil.copytree(source, top / f"shard{number}/small")
        shards.append(run(copy.parent, matrix_of(copy, *names), "--shard", f"{number}/2"))
    return SimpleNamespace(top=top, source=source, whole=whole, shards=shards)


def test_each_compiler_gives_what_gcovr_gives_on_a_plain_build(both, tmp_path):
    families = set()
    for number, shard in enumerate(both.shards):
        cell, scratch = shard.cell, shard.directory.parent
        cxx, gcov = cell["toolchain"]["cxx"], gcov_of(scratch, cell["id"])
        plain = plain_gcovr(both.source, tmp_path / str(number), cxx, gcov)
        assert plain.pop("third_party/theirs.cpp") and hits(shard.directory) == plain
        families.add(cell["toolchain"]["compiler"])
    assert families == {"gcc", "clang"}


def test_cells_are_merged_with_the_checkouts_paths_and_only_its_own_files(both):
    checkout, files = cobertura(both.whole.directory)
    assert (checkout, {*files}) == (both.source, {"lib.cpp", "main.cpp", "twice.h", "unused.cpp"})
    assert returns(both.whole.directory) == [2, 2, 2]
    assert [files["lib.cpp"].get(n) for n in (9, NEVER, OF_CLANG, OF_GCC)] == [None, 0, 0, 0]
    assert (files["unused.cpp"], files["twice.h"]) == ({1: 0}, {1: 4})
    total = both.whole.json["coverage"]
    assert (total["covered"], total["lines"], total["complete"]) == (10, 14, True)
    assert "coverage: 71.43% of lines (10 of 14, in 2 cells)" in both.whole.output


def test_two_shards_merged_equal_one_run_even_without_their_checkouts(both, tmp_path):
    assert [shard.json["coverage"]["complete"] for shard in both.shards] == [False, False]
    first = both.top / "shard1/small"
    first.rename(away := first.with_name("away"))
    done = harness("merge", *(s.directory for s in both.shards), "--report", tmp_path)
    away.rename(first)
    assert done.returncode == 0 and show(tmp_path)["coverage"] == both.whole.json["coverage"]
    merged, whole = (
        (d / "coverage/lcov.info").read_text() for d in (tmp_path, both.whole.directory)
    )
    assert merged == whole.replace(str(both.source), str(first))
    assert cobertura(tmp_path) == (first, hits(both.whole.directory))


def test_a_reused_tree_has_no_earlier_counts_and_history_gives_the_change(tmp_path, gcc):
    source = sample(tmp_path / "small")
    lists = source / "CMakeLists.txt"
    write(lists, lists.read_text().replace("add_custom_command", "#"))
    arguments = matrix_of(source, "gcc"), "--history", tmp_path / "history.sqlite"
    assert returns(run(tmp_path, *arguments).directory) == [0, 1, 1]

    narrowed = run(tmp_path, *arguments, "--filter", "one")
    assert "no work to do" in narrowed.log("build") and returns(narrowed.directory) == [0, 1, 0]
    assert "coverage: incomplete" in narrowed.output and not narrowed.json["coverage"]["change"]

    config = "filter = .*\nexclude = unused  # No.\nhtml = out.html\nfail-under-line = 99\n"
    # The other objects now come from the compiler cache, with their notes.
    write(source / "main.cpp", MAIN.replace("pick(*argv[1])", "pick('1')"))
    write(source / "gcovr.cfg", config)
    edited = run(tmp_path, *arguments)
    assert returns(edited.directory) == [0, 2, 0] and "unused.cpp" not in hits(edited.directory)
    assert edited.code == 0 and not [*tmp_path.rglob("out.html")]
    assert "fail-under-line in gcovr.cfg is not applied" in edited.output
    change = edited.json["coverage"]["change"]
    # The filter takes the vendored line too, which makes it 7 of 12.
    assert (change["covered"], change["lines"], change["points"]) == (8, 12, -8.33)
    assert "third_party/theirs.cpp" in hits(edited.directory)

    write(source / "gcovr.cfg", "exclude-throw-branches = perhaps\n")
    broken = run(tmp_path, *arguments, "--strict")
    assert broken.code == 3 and "coverage: not measured" in broken.output
    assert 'exclude-throw-branches: boolean option must be "yes" or "no"' in broken.output
    assert not (broken.directory / "coverage").exists()


def test_an_archive_is_measured_on_a_host_with_neither_compiler_nor_tree(both, tmp_path):
    file = tmp_path / "cells.tar.gz"
    assert harness("pack", both.whole.directory, "--output", file).returncode == 0
    (both.top / "whole/work").rename(both.top / "whole/gone")
    done = harness("test", file, "--report", tmp_path / "far", PATH=tmp_path)
    assert done.returncode == 0, done.stdout
    assert show(tmp_path / "far")["coverage"] == both.whole.json["coverage"]
    assert cobertura(tmp_path / "far") == cobertura(both.whole.directory)


def test_a_resumed_cell_has_the_counts_of_all_its_tests_once(tmp_path, gcc):
    gate = write(tmp_path / "gate", "")
    wait = f'sh -c "test ! -e {gate} || (echo here > {gate}; sleep 300)"'
    body = f"add_test(NAME gate COMMAND {wait})\nset_tests_properties(gate PROPERTIES DEPENDS two)"
    matrix = matrix_of(sample(tmp_path / "small", body), "gcc")
    with doomed(tmp_path, matrix, "-j1") as first:
        wait_for(gate.read_text)
        first.kill(signal.SIGTERM)
    assert not first.remains().json["coverage"]["complete"]
    gate.unlink()
    resumed = run(tmp_path, matrix, "-j1", "--resume")
    assert resumed.json["coverage"]["complete"] and returns(resumed.directory) == [1, 1, 1]


def test_listings_do_not_count_and_threads_and_remapped_paths_do(tmp_path, gcc):
    main = """
        #include <gtest/gtest.h>
        void spin();
        int start() { return 1; }
        int started = start();
        TEST(Spin, Twice) {
          auto work = +[](void*) -> void* { for (int i = 0; i < 1000000; ++i) spin(); return 0; };
          pthread_t other;
          pthread_create(&other, 0, work, 0), work(0), pthread_join(other, 0);
        }
    """
    body = """
        find_package(GTest REQUIRED)
        add_library(spin spin.cpp)
        target_compile_options(spin PRIVATE -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.)
        add_library(namesake OBJECT other/spin.cpp)
        add_executable(test_spin main.cpp)
        target_link_libraries(test_spin spin GTest::gtest_main pthread)
    """
    source = project(tmp_path / "small", body, main=main, spin="void spin() {}")
    write(source / "other/spin.cpp", "void never() {}")
    files = hits(run(tmp_path, matrix_of(source, "gcc"), "-j1").directory)
    assert (files["main.cpp"][3], files["spin.cpp"]) == (1, {1: 2_000_000})
    assert files["other/spin.cpp"] == {1: 0}


def test_vendored_code_is_named_and_a_filter_brings_it_in(both, tmp_path, gcc):
    assert "coverage leaves out third_party as vendored code" in both.whole.output
    source = sample(tmp_path / "small")
    write(source / "gcovr.cfg", "filter = third_party/\n")
    assert [*hits(run(tmp_path, matrix_of(source, "gcc")).directory)] == ["third_party/theirs.cpp"]


def test_a_project_that_drops_the_flag_is_a_mismatch(tmp_path, gcc):
    source = sample(tmp_path / "small", 'set(CMAKE_CXX_FLAGS "")')
    result = run(tmp_path, matrix_of(source, "gcc"))
    assert result.cell["status"] == "mismatch" and "no --coverage" in result.cell["reason"]
    assert result.json["coverage"]["gaps"] == [f"{result.cell['id']}: the status is mismatch"]


def test_another_compiler_is_told_why(tmp_path):
    (cell,) = planned(matrix_of(sample(tmp_path / "small"), "mingw14")).values()
    assert cell["status"] == "excluded" and "with gcc and clang" in cell["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gcc", "gcc14", "clang20"])
def test_the_bundled_example_equals_gcovr_on_a_plain_build(tmp_path, name):
    source = Path(shutil.copytree(ROOT / "examples/fuser", tmp_path / "fuser"))
    result = run(tmp_path, matrix_of(source, name), "-j1")
    built = load_built_cell((tmp_path / "work" / result.cell["id"]).resolve())
    variables = built.tree.variables
    given = [f"-DCMAKE_PREFIX_PATH={variables.get('CMAKE_PREFIX_PATH', '').replace(':', ';')}"]
    given += ["-DBUILD_TEST=ON", f"-DCMAKE_EXE_LINKER_FLAGS={variables['LDFLAGS']}"]
    cxx, gcov = result.cell["toolchain"]["cxx"], gcov_of(tmp_path, result.cell["id"])
    plain = plain_gcovr(source, tmp_path / "plain", cxx, gcov, *given, programs="tests/test_*")
    assert hits(result.directory) == plain


@pytest.mark.slow
def test_host_code_in_cuda_sources_is_measured(tmp_path):
    body = "add_executable(app main.cu)\nadd_test(NAME app COMMAND app)"
    source = project(tmp_path / "small", body, languages="CXX CUDA")
    code = """
        __global__ void fill(int* out) { *out = 1; }
        int main(int count, char**) {
          if (count > 1)
            fill<<<1, 1>>>(nullptr);
          return 0;
        }
    """
    write(source / "main.cu", code)
    matrix = matrix_of(source, "gcc", text="[[tests]]\ngpus = 0\n")
    files = hits(run(tmp_path, matrix, "--backend", "cuda-sm90").directory)
    assert [*files] == ["main.cu"] and [files["main.cu"][n] for n in (3, 4, 5)] == [1, 0, 1]


@pytest.mark.slow
def test_a_cell_that_two_workers_share_is_measured_by_both(tmp_path, gcc):
    compiles = 'sh -c "./app 3" ${CMAKE_CXX_COMPILER}'
    body = f"find_package(CUDAToolkit)\nadd_test(NAME compiles COMMAND {compiles})"
    source = sample(tmp_path / "small", body)
    matrix = matrix_of(source, "gcc", text="[[tests]]\ngpus = 0\n")
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        cluster.add("builder")
        cluster.add("tester", gpu="0, GPU-bbb, NVIDIA H100, 9.0, 580.1")
        far = run(tmp_path, matrix, "--backend", "cuda-sm90", "--cluster", cluster.address)
    assert len(far.cell["coverage"]) == 2 and far.json["coverage"]["complete"], far.output
    checkout, files = cobertura(far.directory)
    assert checkout == source and [files["lib.cpp"][n] for n in (BY_ONE, NEVER)] == [1, 1]
