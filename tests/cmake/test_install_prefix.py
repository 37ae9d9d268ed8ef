"""Projects whose tests need them installed, or are behind an option of an unusual name."""

from quick import bare_project
from support import run, write

INSTALLS = """
    if(NO_SUCH_SYSTEM)
      set(CMAKE_INSTALL_PREFIX /opt/small CACHE PATH "" FORCE)
    endif()
    install(FILES CMakeLists.txt DESTINATION share/small)
    add_test(NAME finds
      COMMAND ${CMAKE_COMMAND} -E cat ${CMAKE_INSTALL_PREFIX}/share/small/CMakeLists.txt)
"""


def test_the_line_that_installs_is_given_and_installs_in_the_cell(tmp_path, matrix_file):
    source, line = bare_project(tmp_path / "source", INSTALLS), 'targets = ["all", "install"]'
    result = run(tmp_path, matrix_file("", source))
    assert (result.cell["status"], line in result.output) == ("failed", True), result.output
    assert run(tmp_path, matrix_file(line, source)).cell["status"] == "passed"
    build = tmp_path / "work" / result.cell["id"] / "build"
    assert (build / "installed/share/small/CMakeLists.txt").is_file()

    chosen = run(tmp_path, matrix_file(line, source), f"-DCMAKE_INSTALL_PREFIX={tmp_path}/mine")
    assert (chosen.code, (tmp_path / "mine/share/small").is_dir()) == (0, True)


def test_an_option_for_tests_is_inferred_or_else_named(tmp_path):
    body = "include(SmallUtils.cmake)\noption({0} on OFF)\nif({0})\n{1}\nendif()"
    passes = "add_test(NAME t COMMAND ${CMAKE_COMMAND} -E true)"
    write(tmp_path / "source/SmallUtils.cmake", "")
    source = bare_project(tmp_path / "source", body.format("SMALL_UTILS_TESTING", passes))
    assert run(tmp_path, "--source", source).code == 0
    bare_project(source, body.format("SMALL_ONLINE_TESTS", passes))
    result = run(tmp_path, "--source", source)
    assert (result.code, "Try -D SMALL_ONLINE_TESTS=ON" in result.output) == (3, True)
