import pytest

from harness import HarnessError, load_matrix
from support import write


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        ("defnes = {}", ["project", "'defnes'", "'defines'"]),
        ("[axis]", ["'axis'", "'axes'"]),
        ("[axes]\ncompilers = ['gcc']", ["axes.compilers", "'compiler'"]),
        ("[axes]\nsdt = [17]", ["axes.sdt", "'std'"]),
        ("[axes]\ncase = ['a']", ["axes.case", "cannot name an axis"]),
        ("[axes]\ncompiler = ['gcc', 'clnag19']", ["axes.compiler[2]", "'clang19'"]),
        ("[axes]\nbackend = 'cdua-sm80'", ["axes.backend", "'cuda-sm80'"]),
        ("[axes]\nstd = 21", ["axes.std", "20, 23"]),
        ("[axes]\nstd = []", ["axes.std", "at least one value"]),
        ("[axes]\nstd = [[17]]", ["axes.std[1]", "one word or number"]),
        ("[axes]\nconfig = 'Debgu'", ["axes.config", "'Debug'"]),
        ("[axes]\nblas = '../x'", ["axes.blas", "cell id"]),
        ("[minimum]\ngcc = 'new'", ["minimum.gcc", "not a version"]),
        ("[minimum]\ngc = '12'", ["minimum", "'gcc'"]),
        ("[[exclude]]\nreason = 'x'", ["exclude[1]", "'when' is missing"]),
        ("[[exclude]]\nwhen = { complier = 'gcc' }", ["exclude[1].when", "'compiler'"]),
        ("[[exclude]]\nwhen = { binary = 'x' }", ["exclude[1].when", "'binary'"]),
        ("[[exclude]]\nwhen = { compiler = 'gcc=>12' }", ["when.compiler", "version specifier"]),
        ("[[exclude]]\nwhen = 'gcc'", ["exclude[1].when", "a table"]),
        ("[axes]\nblas = 'mkl'\n[[exclude]]\nwhen = { blas = 'mlk' }", ["when.blas", "'mkl'"]),
        ("[[override]]\ndefine = {}", ["override[1]", "'defines'"]),
        ("[[override]]\nenv = { 'A=B' = 1 }", ["override[1].env", "cannot name a variable"]),
        ("[[tests]]\ngpus = -1", ["tests[1].gpus", "whole number"]),
        ("[[tests]]\ntimeout = 0", ["tests[1].timeout", "above 0"]),
        ("[[tests]]\nrun = 'yes'", ["tests[1].run", "true or false"]),
        ("[[tests]]\nrun = false", ["tests[1].run", "skip = true"]),
        ("[[override]]\nwhen = { backend = 'cdua-*' }", ["when.backend", "'cuda'"]),
        ("[axes", ["not valid TOML"]),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(load, text, fragments):
    with pytest.raises(HarnessError) as caught:
        load(text)
    assert caught.value.exit_code == 2
    for fragment in ["matrix.toml", *fragments]:
        assert fragment in str(caught.value)


def test_two_compilers_may_not_share_an_id(load):
    with pytest.raises(HarnessError, match=r"gcc13-cxxdefault-cpu.*/a/g\+\+-13.*/b/g\+\+-13"):
        load("[axes]\ncompiler = ['/a/g++-13', '/b/g++-13']")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2\n[novelty]", "reads format 1, not 2"),
        ("[axes]", "'source' is missing"),
        ("project.source = 'absent'", "absent does not exist"),
        ("project.source = '.'", "has no CMakeLists.txt"),
    ],
)
def test_a_matrix_needs_a_known_format_and_a_project(tmp_path, text, message):
    with pytest.raises(HarnessError, match=message):
        load_matrix(write(tmp_path / "matrix.toml", text))
