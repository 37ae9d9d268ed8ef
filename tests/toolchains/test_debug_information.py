"""Debug information in Microsoft's style, with the real clang-cl and CMake."""

import pytest

from support import FIXTURES, needs_linux, run

pytestmark = [pytest.mark.slow, needs_linux("clang-cl as a cross compiler")]


def test_it_is_embedded_so_that_a_debug_build_is_cached(tmp_path, matrix_file):
    matrix = matrix_file("[[override]]\nflags = '-DYEAR=2020'", FIXTURES / "bare")
    arguments = ["--compiler", "clang-cl19", "--std", 20, "--axis", "config=Debug", "--build-only"]
    run(tmp_path, matrix, *arguments)
    again = run(tmp_path, matrix, *arguments, "-D", "CMAKE_RULE_MESSAGES=OFF")
    assert (again.cell["status"], again.cell["compiled"]) == ("built", {}), again.output
    assert "no work to do" not in again.log("build")
    manifest = (tmp_path / "work" / again.cell["id"] / "build/build.ninja").read_text()
    assert ("-Z7" in manifest, "-Zi" in manifest or "/Zi" in manifest) == (True, False)
