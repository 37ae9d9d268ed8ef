"""Each spelling gives what the clean one gives, wherever a value can stand."""

import json

import pytest

from harness import HarnessError, load_matrix
from harness.cluster.settings import read_cluster_settings
from harness.matrix.rules import CellRules
from harness.matrix.select.by_glob import select_by_globs
from harness.matrix.selectors import written_facts
from harness.toolchains.install import lockfile

SPELLINGS = [
    ("compiler", "gcc13", ["GCC-13", "g++-13", " gcc_13 ", "G++ 13", "gcc@13", "gcc\u201313"]),
    ("compiler", "gcc9", ["\uff47\uff43\uff43\uff19"]),
    ("compiler", "gcc13.2", ["gcc-13-2", "GCC_13_2", "gcc\u00a013.2"]),
    ("compiler", "clang19", ["Clang++-19", "clang 19\u200b"]),
    ("compiler", "clang-cl", ["Clang_CL", "clang-cl.exe"]),
    ("compiler", "mingw13", ["MinGW-w64-13"]),
    ("compiler", "msvc2022", ["Visual Studio 2022", "VS-2022"]),
    ("compiler", "my-trunk", ["My Trunk", "MY_TRUNK", "mytrunk"]),
    ("std", 20, ["20", "C++20", "c++ 20", "CXX_20", "cpp-20", "c++2a"]),
    ("std", "max", ["MAX", "C++ max"]),
    ("backend", "cuda-sm90", ["sm_90", "CUDA SM 90", "cuda_sm_90", "SM90", "9.0", "sm90+sm_90"]),
    ("backend", "hip-gfx90a+gfx942", ["HIP_gfx942, GFX90A", "gfx942+gfx90a+gfx942"]),
    ("config", "RelWithDebInfo", ["rel-with-deb-info", "REL WITH_DEB INFO"]),
    ("sanitizer", "address+undefined", ["UBSan, ASan", "Address + undefined + asan"]),
    ("stdlib", "libc++", ["LibC++", "lib_c++", "libcxx"]),
    ("cuda", "12.9", [12.9, "CUDA 12.9", "cuda-12-9", "12_9", "v12.9"]),
    ("cuda_compiler", "clang", ["Clang", "clang++"]),
    ("blas", "open-blas", ["Open BLAS", "OPEN_BLAS", "openblas"]),
]
OTHERS = {
    "compiler": "icx",
    "std": 11,
    "backend": "cuda-sm75",
    "config": "Debug",
    "sanitizer": "leak",
    "stdlib": "libstdc++",
    "cuda": 11,
    "cuda_compiler": "nvcc",
    "blas": "mkl",
}


def ids(matrix):
    return [cell.id for cell in matrix.cells]


def excluded(matrix):
    return [c.id for c in matrix.cells if CellRules(matrix).exclusion(c, written_facts(c))]


def pairs(table, between="\n"):
    return between.join(f"{key} = {json.dumps(value)}" for key, value in table.items())


@pytest.mark.parametrize(("axis", "clean", "spellings"), SPELLINGS)
def test_a_value_means_the_same_everywhere(load, axis, clean, spellings):
    def matrix(values, rest="", **arguments):
        axes = pairs({"backend": "cuda-sm75", axis: values})
        return load(f"[compilers]\nmy-trunk = 'g++'\n[axes]\n{axes}\n{rest}", **arguments)

    both = [clean, OTHERS[axis]]
    wanted, other = ids(matrix(both))
    assert ids(matrix([clean, *spellings, clean])) == [wanted]
    for spelling in spellings:
        cell = pairs({"backend": "cuda-sm75", axis: spelling}, ", ")
        assert ids(matrix(both, f"[[include]]\ncell = {{ {cell} }}")) == [wanted, other]
        rule = f"[[exclude]]\nwhen = {{ {pairs({axis: spelling})} }}"
        assert excluded(matrix(both, rule)) == [wanted], spelling
        assert ids(matrix(both, axes={axis: [spelling]})) == [wanted]
        if axis != "blas":
            assert ids(matrix(spelling)) == [wanted]


@pytest.mark.parametrize(
    ("axis", "values", "selectors"),
    [
        ("compiler", ["gcc13", "clang19"], ["G++-*", "GCC 1[2-4]", "G++ >= 12", "GCC", "gcc_1?"]),
        ("compiler", ["clang19", "msvc"], ["cl*", "Clang++-*"]),
        ("compiler", ["my-trunk", "gcc13"], ["My_Tr*", "*-TRUNK"]),
        ("std", [20, 17], ["C++2*", ">= C++20", "C++ > 17", ">=c++20, <c++23"]),
        ("backend", ["cuda-sm90", "cpu"], ["CUDA_*", "sm_9*", " CUDA ", "cuda sm_*"]),
        ("backend", ["hip-gfx942", "cpu"], ["GFX9*", "HIP *"]),
        ("config", ["MinSizeRel", "Debug"], ["min_size*"]),
        ("blas", ["open-blas", "mkl"], ["Open_B*", "OPEN *"]),
        ("kind", ["no-simd", "normal"], ["No-*"]),
    ],
)
def test_globs_and_specifiers_are_spelt_freely_too(load, axis, values, selectors):
    for selector in selectors:
        rule = f"[[exclude]]\nwhen = {{ {axis} = '{selector}' }}"
        matrix = load(f"[compilers]\nmy-trunk = 'g++'\n[axes]\n{axis} = {values}\n{rule}")
        assert excluded(matrix) == ids(matrix)[:1], selector


def test_numbers_that_only_a_dash_tells_apart_stay_apart(load):
    assert ids(load("[axes]\ntile = ['1-16', '11-6', '1_16', '11 6', '116']")) == [
        f"host-cxxdefault-cpu-tile_{tile}" for tile in ("1-16", "11-6", "116")
    ]


def test_an_accent_is_the_same_however_it_is_stored(load):
    matrix = load("[axes]\nsaison = ['e\u0301te\u0301', '\u00c9t\u00e9']")
    assert ids(matrix) == ["host-cxxdefault-cpu-saison_\u00e9t\u00e9"]


def test_a_quoted_false_is_no_reason_for_a_known_failure(load):
    rules = "".join(f"[[tests]]\nknown_failure = {each}\n" for each in ("'False'", "'true'"))
    assert [rule.known_failure for rule in load(rules).tests] == ["", "by the rule tests[2]"]


def test_names_under_compilers_and_minimum(load):
    matrix = load("""
        [axes]
        compiler = ["gcc13", "gcc-trunk"]
        [compilers]
        "G++ 13" = "thirteen"
        gcc_13 = "thirteen"
        "GCC Trunk" = "trunk"
        [minimum]
        "G++" = "v12.1"
        Clang_CL = ">= 17"
    """)
    assert [(c.compiler.name, c.compiler.program) for c in matrix.cells] == [
        ("gcc13", "thirteen"),
        ("gcctrunk", "trunk"),
    ]
    assert matrix.minimum == {"gcc": "12.1", "clang-cl": "17"}


def test_k_ignores_case_and_still_wants_the_whole_id(load):
    cells = load("[axes]\ncompiler = 'gcc13'\nbackend = ['cpu', 'sm90a']").cells
    assert (
        select_by_globs(cells, ["*-CPU"])
        == select_by_globs(cells, ["GCC_13-cxxdefault-cpu"])
        == cells[:1]
    )
    with pytest.raises(HarnessError, match="matches no cell"):
        select_by_globs(cells, ["*-SM90"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[compilers]\nmy-cc = 'a'\nMy_CC = 'b'", "compilers.My_CC: this name also means my-cc"),
        ("[minimum]\ngcc = 12\n'g++' = 13", "the minimum of gcc is 12 already"),
        ("[axes]\nstd = 'gnu++20'", "unknown C++ standard"),
        ("[axes]\nConfig = 'Debug'\n[[override]]\nwhen.Config = 'Debug'", "mean 'config'?"),
        ("[axes]\ncuda-compiler = 'clang'", "mean 'cuda_compiler'?"),
        ("[axes]\nstd =\u00a020", "Remove the no-break space (U+00A0)"),
        ("[axes]\ncompiler = [\u201cgcc\u201d]", "straight quotes"),
        ("[axes]\nstd = 20\n```\n", "line 5, column 1): '```'. Remove the Markdown fence."),
        ("[axes]\ncompiler = [gcc13, clang]", "Put a word in quotes"),
        ("force_std = True", "unless it is true or false"),
        ('root = "C:\\Users"', "in 'single quotes'"),
        ("[axes]\nstd = [17,", "not closed"),
        ("[axes]\ncompiler = ['gcc' 'clang']", "Put a comma between the values"),
        ("[axes]\nstd = 17\nstd = 20", "'std = 20'. That key or table is there already"),
        ("[axes]\n[axes]", "'[axes]'. That key or table is there already"),
        ("[axes]\ncompiler = 'gcc13, clang19'", "is not one value. For several, write a list"),
        ("[[exclude]]\nwhen.std = '17,20'", "is not one value"),
        ("[[tests]]\nbinary = 't'", "tests[1]: unknown key 'binary' here. It belongs under when."),
        ("flags = '-Wall'", "It belongs under [[override]]."),
        ("[[override]]\nlto = true", "It belongs under options."),
        ("[[tests]]\nwhen.case = ''", "an empty name selects nothing"),
        ("[[tests]]\ntimeout = '1e'", "'1e' is not a time"),
        ("[[tests]]\nlauncher = 'mpirun \"-n'", "ends inside a quote"),
    ],
)
def test_what_has_no_one_meaning_is_refused_with_its_cause(load, text, said):
    with pytest.raises(HarnessError) as caught:
        load(text)
    assert said in str(caught.value)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_file_may_be_saved_as_editors_do(matrix_file, tmp_path, encoding, newline):
    def save(file, text):
        file.write_text(text, encoding, newline=newline)
        return file

    file = matrix_file("# Déjà vu\n[[exclude]]\nwhen.std = 20\nreason = '''à\nb'''\n")
    clean = load_matrix(file)
    assert load_matrix(save(file, file.read_text("utf-8"))) == clean
    assert clean.excludes[0].reason == "à\nb"
    cluster = save(tmp_path / "cluster.toml", "wait = 5\n[slurm]\nqueue = 'é'\n")
    assert read_cluster_settings(str(cluster)).slurm.pools == {"cpu": {"queue": "é"}}
    save(lockfile.lock_file_of(file), "# Pins\nformat = 1\n")
    assert lockfile.read_lock_file(file) == ()


def test_a_legacy_encoding_is_not_guessed(matrix_file):
    file = matrix_file()
    file.write_bytes(file.read_bytes() + "# Déjà vu".encode("cp1252"))
    with pytest.raises(HarnessError, match="line 3 is neither UTF-8 nor UTF-16"):
        load_matrix(file)
