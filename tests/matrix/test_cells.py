import pytest

from harness import load_matrix
from support import FIXTURES, ROOT


def ids(matrix):
    return [cell.id for cell in matrix.cells]


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ("", "host-cxxdefault-cpu"),
        *(
            (f"compiler = '{spelling}'", "gcc13-cxxdefault-cpu")
            for spelling in ["gcc13", "g++-13", "GCC 13", "/nowhere/x86_64-linux-gnu-g++-13"]
        ),
        ("compiler = 'gcc'\nstd = 'c++20'", "gcc-cxx20-cpu"),
        ("compiler = '/opt/my tools/cc++'", "ccxx-cxxdefault-cpu"),
        ("std = 'max'\nbackend = 'sm_90a'", "host-cxxmax-cuda-sm90a"),
        ("backend = 'cuda-sm90+sm80+PTX'", "host-cxxdefault-cuda-sm80+sm90+ptx"),
        ("backend = 'hip-gfx942'\ncuda = '12.9'", "host-cxxdefault-hip-gfx942"),
        ("config = 'release'\nsanitizer = 'none'", "host-cxxdefault-cpu"),
        ("backend = 'cuda-sm90'\ncuda = 12.10", "host-cxxdefault-cuda-sm90-cuda_12.10"),
        (
            "cuda = '12.9'\nconfig = 'Debug'\nbackend = 'cuda-sm90'\nstd = 20\ncompiler = 'gcc13'",
            "gcc13-cxx20-cuda-sm90-config_debug-cuda_12.9",
        ),
        ("sanitizer = 'asan'\nblas = 'MKL'", "host-cxxdefault-cpu-blas_mkl-sanitizer_address"),
    ],
)
def test_ids_come_from_the_text_alone(load, axes, expected):
    assert ids(load(f"[axes]\n{axes}")) == [expected]


def test_repeats_collapse_and_cuda_axes_multiply_cuda_cells_only(load):
    axes = "compiler = ['gcc13', 'g++-13']\nbackend = ['cpu', 'cuda-sm90']\ncuda = [12, 13]"
    assert ids(load(f"[axes]\n{axes}")) == [
        "gcc13-cxxdefault-cpu",
        "gcc13-cxxdefault-cuda-sm90-cuda_12",
        "gcc13-cxxdefault-cuda-sm90-cuda_13",
    ]


WITH_INCLUDES = """
[axes]
compiler = ["gcc12", "trunk"]
std = [17]
[compilers]
trunk = "trunk/bin/g++"
[[include]]
cell = { compiler = "gcc14", std = 20, sanitizer = "address" }
[[include]]
cell = { compiler = "gcc12", std = 17 }
"""


def test_includes_add_cells_and_aliases_start_at_the_file(load, tmp_path):
    matrix = load(WITH_INCLUDES)
    assert ids(matrix) == [
        "gcc12-cxx17-cpu",
        "trunk-cxx17-cpu",
        "gcc14-cxx20-cpu-sanitizer_address",
    ]
    assert matrix.cells[1].compiler.program == str(tmp_path / "trunk/bin/g++")


def test_flags_replace_axes_and_drop_includes_outside_them(load):
    assert ids(load(WITH_INCLUDES, axes={"compiler": ["clang19"]})) == ["clang19-cxx17-cpu"]
    assert ids(load(WITH_INCLUDES, axes={"compiler": ["g++-14"]})) == [
        "gcc14-cxx17-cpu",
        "gcc14-cxx20-cpu-sanitizer_address",
    ]


def test_flags_alone_are_a_matrix():
    matrix = load_matrix(source=FIXTURES / "calc", axes={"std": [17, "20"]})
    assert ids(matrix) == ["host-cxx17-cpu", "host-cxx20-cpu"]


def test_the_default_matrix_has_both_compilers_standards_and_backends():
    assert set(ids(load_matrix(ROOT / "matrices/default.toml"))) == {
        f"{compiler}-cxx{std}-{backend}"
        for compiler in ("gcc", "clang")
        for std in (17, 20)
        for backend in ("cpu", "cuda-sm90")
    }
