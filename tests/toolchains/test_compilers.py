"""Real compilers stand behind every name here. Other versions are had by redefining macros."""

import pytest

from support import FIXTURES, planned, script, wrapper

CALC = ("--source", FIXTURES / "calc", "--offline")


def claiming(major, minor):
    macros = {"__GNUC__": major, "__GNUC_MINOR__": minor, "__GNUC_PATCHLEVEL__": 0}
    return [flag for name, n in macros.items() for flag in (f"-U{name}", f"-D{name}={n}")]


@pytest.fixture
def plan(tmp_path):
    """Plans one cell, with only tmp_path/bin on PATH and nothing installed."""

    def one(*arguments, **env):
        env = {"PATH": tmp_path / "bin", "HARNESS_CACHE": tmp_path / "cache", **env}
        (cell,) = planned(*CALC, *arguments, **env).values()
        return cell

    return one


def test_a_compiler_is_found_by_what_it_says_and_brings_its_c_compiler(tmp_path, gcc, plan):
    cxx = wrapper(tmp_path / "bin/g++-7", gcc["cxx"], *claiming(77, 1))
    cc = wrapper(tmp_path / "bin/gcc-7", gcc["cc"], *claiming(77, 1))
    wrapper(tmp_path / "bin/g++-88", gcc["cxx"])
    for name in ("gcc77", "gcc"):
        toolchain = plan("--compiler", name)["toolchain"]
        assert (toolchain["version"], toolchain["cxx"], toolchain["cc"]) == (
            "77.1.0",
            str(cxx),
            str(cc),
        )
    assert plan("--compiler", cc)["status"] == "excluded"  # Its id says gcc7.
    missing = plan("--compiler", "gcc88")
    assert missing["status"] == "unavailable"
    assert "--offline" in missing["reason"]


def test_a_path_whose_name_lies_is_refused(tmp_path, clang, plan):
    cell = plan("--compiler", wrapper(tmp_path / "g++-13", clang["cxx"]))
    assert (cell["id"], cell["status"]) == ("gcc13-cxxdefault-cpu", "unavailable")
    assert "says that it is clang 19" in cell["reason"]


def test_the_host_compiler_follows_cxx_and_cc(tmp_path, gcc, clang, plan):
    wrapper(tmp_path / "bin/c++", gcc["cxx"])
    assert plan()["toolchain"]["compiler"] == "gcc"
    assert plan(CXX=f"ccache {clang['cxx']}")["toolchain"]["cc"] == clang["cc"]
    assert plan(CC=clang["cc"])["toolchain"]["cxx"] == clang["cxx"]
    assert plan("--compiler", "gcc", CXX=clang["cxx"])["toolchain"]["compiler"] == "gcc"


def test_the_floor_applies_to_the_real_version(tmp_path, gcc, plan, matrix_file):
    wrapper(tmp_path / "bin/g++-11", gcc["cxx"], *claiming(11, 3))
    cell = plan("--compiler", "gcc11")
    assert cell["status"] == "excluded"
    assert "11.3.0 is below the minimum, 11.4" in cell["reason"]
    assert plan(matrix_file("[minimum]\ngcc = 11.2"), "--compiler", "gcc11")["status"] == "ready"


def test_rules_and_standards_see_the_real_version(tmp_path, gcc, plan, matrix_file):
    wrapper(tmp_path / "bin/c++", gcc["cxx"], *claiming(13, 2))
    rule = "[[exclude]]\nwhen = { compiler = 'gcc<=13' }\nreason = 'too old for us'"
    assert plan(matrix_file(rule))["reason"] == "too old for us"
    assert plan("--std", 26)["reason"] == "gcc 13.2.0 has no C++26, which needs gcc 14"
    assert plan("--std", "max")["notes"][-1].endswith("is C++23")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--compiler", "/no/such/g++"], "no program at /no/such/g++"),
        (["--compiler", "msvc"], "msvc cannot build here"),
        (["--backend", "cuda-sm90", "--axis", "cuda=99"], "CUDA 99 is not on this host"),
    ],
)
def test_what_cannot_be_built_says_why(gcc, plan, arguments, reason):
    cell = plan(*arguments, CXX=gcc["cxx"])
    assert cell["status"] == "unavailable"
    assert reason in cell["reason"]


def test_a_broken_compiler_is_quoted(tmp_path, plan):
    cell = plan("--compiler", script(tmp_path / "g++", "echo 'licence expired'; exit 1"))
    assert cell["status"] == "unavailable"
    assert "licence expired" in cell["reason"]


def test_sanitizers_that_cannot_be_combined_are_excluded():
    (cell,) = planned("--source", FIXTURES / "calc", "--axis", "sanitizer=thread+address").values()
    assert cell["status"] == "excluded"
    assert "thread and address" in cell["reason"]
