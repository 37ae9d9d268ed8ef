"""With Makefiles, all holds that holds with Ninja, and a project that needs them gets them."""

import json
import os

import pytest

from harness.cmake import obstacle_in_commands, scan_cmake_project
from harness.cmake.cell_dir import build_tool_path
from harness.cmake.make.output import MakeOutputReader
from quick import bare_project, quick_project
from support import capture, harness, needs_linux, needs_posix, planned, run, script, write

pytestmark = needs_posix("GNU make")
MAIN = "int main() {}\n"
CHOSEN = 'inferred generator = "Makefiles"'
PASSES = "add_test(NAME fine COMMAND ${CMAKE_COMMAND} -E true)\n"
UNDECLARED = """
    add_custom_target(maker COMMAND ${CMAKE_COMMAND} -E touch table.txt)
    add_custom_target(user ALL DEPENDS ${CMAKE_BINARY_DIR}/table.txt)
    add_dependencies(user maker)
    add_test(NAME has_table COMMAND test -f table.txt)
"""


def matrix(scratch, generator="Makefiles", more=""):
    text = f'format = 1\n[project]\nsource = "p"\ngenerator = "{generator}"\n{more}'
    return write(scratch / "m.toml", text)


def notes(result):
    return "\n".join(result.cell["notes"])


def stages(result):
    return [stage["stage"] for stage in result.cell["stages"]]


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (UNDECLARED, "no rule declares that it makes table.txt"),
        ("add_custom_target(sub ALL COMMAND $(MAKE) --version)", "bad $-escape"),
        (
            """
            file(WRITE ${CMAKE_BINARY_DIR}/lib/Makefile "lib:\\n\\ttrue\\n")
            add_custom_target(sub ALL COMMAND ${CMAKE_MAKE_PROGRAM} -C lib)
            """,
            "a command of the build expects make",
        ),
        (
            """
            add_custom_target(one ALL COMMAND touch same BYPRODUCTS same)
            add_custom_target(two ALL COMMAND touch same BYPRODUCTS same)
            """,
            "same",
        ),
        (
            """
            if(NOT CMAKE_GENERATOR STREQUAL "Unix Makefiles")
              message(FATAL_ERROR "unsupported")
            endif()
            """,
            "unsupported",
        ),
        ("add_custom_target(say ALL COMMAND @echo hello)", "@echo"),
        ("add_test(NAME again COMMAND make all)", "a test runs make, and expects Makefiles"),
    ],
    ids=["undeclared", "syntax", "make_program", "two_rules", "refusal", "prefix", "test"],
)
def test_a_project_that_needs_makefiles_gets_them_and_pays_once(tmp_path, body, why):
    source = bare_project(tmp_path / "p", f"{body}\n{PASSES}")
    first, second = (run(tmp_path, "--source", source) for _ in range(2))
    for result in (first, second):
        assert result.cell["status"] == "passed", result.output
        assert notes(result).count(CHOSEN) == 1
        assert why in notes(result)
    assert stages(first).count("configure") == 2
    assert stages(second) == ["configure", "build", "test"]


def test_ninja_comes_back_once_the_project_is_mended(tmp_path):
    source = bare_project(tmp_path / "p", UNDECLARED)
    assert CHOSEN in notes(run(tmp_path, "--source", source))
    bare_project(
        source, UNDECLARED.replace("touch table.txt", "touch table.txt BYPRODUCTS table.txt")
    )
    mended = run(tmp_path, "--source", source)
    assert (mended.cell["status"], notes(mended)) == ("passed", "")


def test_a_header_that_only_makes_order_provides_is_in_time(tmp_path):
    body = """
        add_executable(second second.cpp)
        add_library(first first.cpp)
        add_custom_command(TARGET first POST_BUILD COMMAND touch late.h)
        target_include_directories(second PRIVATE ${CMAKE_BINARY_DIR})
        target_link_libraries(second first)
        add_test(NAME second COMMAND second)
    """
    source = quick_project(tmp_path / "p", body, first="", second=f'#include "late.h"\n{MAIN}')
    result = run(tmp_path, "--source", source, "-j1")
    assert result.cell["status"] == "passed", result.output
    assert "ninja does not make late.h before it is needed" in notes(result)


@needs_linux("a linker that takes a version script")
def test_a_path_that_is_relative_to_its_target_is_found(tmp_path):
    source = quick_project(tmp_path / "p", "add_subdirectory(sub)", main=MAIN)
    body = """
        file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/names.map "{ global: *; };")
        add_executable(a ../main.cpp)
        target_link_options(a PRIVATE -Wl,--version-script=names.map)
        add_test(NAME a COMMAND a)
    """
    write(source / "sub/CMakeLists.txt", body)
    result = run(tmp_path, "--source", source)
    assert result.cell["status"] == "passed", result.output
    assert "looks for names.map in the directory of its target" in notes(result)


def test_a_nested_build_with_makefiles_is_audited(tmp_path):
    quick_project(tmp_path / "p/inner", "add_library(a a.cpp)", a="")
    body = """
        include(ExternalProject)
        ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner INSTALL_COMMAND ""
          CMAKE_ARGS -DCMAKE_CXX_STANDARD=11)
    """
    bare_project(tmp_path / "p", body)
    result = run(tmp_path, matrix(tmp_path), "--std", "14")
    assert result.cell["status"] == "mismatch"
    assert "C++11" in result.cell["reason"]


def test_make_goes_on_with_one_job_where_only_that_order_works(tmp_path):
    body = """
        add_custom_target(a ALL COMMAND sh -c "until test -f tried || test -f ../tried; do sleep 0.05; done; touch late" VERBATIM)
        add_custom_target(b ALL COMMAND sh -c "cat late || { touch tried ../tried; false; }" VERBATIM)
    """  # noqa: E501
    bare_project(tmp_path / "p", body + PASSES)
    result = run(tmp_path, matrix(tmp_path), "-j2")
    assert result.cell["status"] == "passed", result.output
    assert "make needs one job here, since a step does not wait for late" in notes(result)


def test_make_goes_on_with_one_job_where_two_targets_run_one_command(tmp_path):
    body = """
        add_custom_command(OUTPUT made COMMAND sh ${CMAKE_SOURCE_DIR}/once.sh)
        add_custom_target(a ALL DEPENDS made)
        add_custom_target(b ALL DEPENDS made)
    """
    source = bare_project(tmp_path / "p", body + PASSES)
    waits = "until test -f ../met; do sleep 0.05; done"
    write(source / "once.sh", f"mkdir dir || {{ touch ../met; exit 1; }}\n{waits}\ntouch made\n")
    result = run(tmp_path, matrix(tmp_path), "-j2")
    assert result.cell["status"] == "passed", result.output
    assert "one job here, since the command for made fails beside other steps" in notes(result)


@pytest.mark.parametrize(
    ("body", "needs_them"),
    [
        ("add_test(t make install)", True),
        ("add_test(NAME t COMMAND make -C ${CMAKE_BINARY_DIR})", True),
        ("add_test(NAME t COMMAND make -C ${CMAKE_SOURCE_DIR}/example)", False),
        ("add_test(NAME t COMMAND ${CMAKE_MAKE_PROGRAM} -C ${CMAKE_SOURCE_DIR}/example)", True),
        ("add_test(NAME t COMMAND ${CMAKE_MAKE_PROGRAM} install)", False),
        ("if(CMAKE_GENERATOR MATCHES Make)\nadd_test(t make)\nendif()", False),
        ("execute_process(COMMAND make)", False),
        (
            "execute_process(COMMAND cmake -G${CMAKE_GENERATOR})\nexecute_process(COMMAND make)",
            True,
        ),
    ],
)
def test_commands_that_expect_makefiles_are_known_by_their_text(tmp_path, body, needs_them):
    scan = scan_cmake_project(bare_project(tmp_path / "p", body))
    assert bool(obstacle_in_commands(scan)) == needs_them


def test_a_compile_error_is_built_once(tmp_path):
    source = quick_project(tmp_path / "p", "add_executable(a a.cpp)", a='#include "absent.h"\n')
    result = run(tmp_path, "--source", source)
    assert (result.cell["status"], notes(result)) == ("build-failed", "")
    assert stages(result).count("build") == 1


def test_a_file_that_nothing_makes_is_ninjas_error(tmp_path):
    source = bare_project(tmp_path / "p", "add_custom_target(user ALL DEPENDS /no/such/table.txt)")
    result = run(tmp_path, "--source", source)
    assert result.cell["status"] == "build-failed"
    assert "table.txt', needed by" in result.cell["reason"]
    assert "missing and no known rule" in result.log("build")
    assert "Makefiles were tried too" in notes(result)
    assert CHOSEN not in notes(result)


def test_an_error_behind_ninjas_is_the_one_that_is_reported(tmp_path):
    broken = 'add_custom_target(z ALL COMMAND sh -c "echo error: out of ink; false" VERBATIM)'
    result = run(tmp_path, "--source", bare_project(tmp_path / "p", UNDECLARED + broken))
    assert (result.cell["status"], result.cell["reason"]) == ("build-failed", "error: out of ink")
    assert CHOSEN in notes(result)


def test_a_configure_error_under_both_is_reported_as_it_is(tmp_path):
    body = 'if(CMAKE_GENERATOR MATCHES "Xcode")\nendif()\nmessage(FATAL_ERROR "no ink")'
    result = run(tmp_path, "--source", bare_project(tmp_path / "p", body))
    assert (result.cell["status"], notes(result)) == ("configure-failed", "")
    assert result.cell["reason"].endswith("no ink")


def test_a_matrix_that_names_ninja_keeps_it_and_is_given_the_line(tmp_path):
    bare_project(tmp_path / "p", UNDECLARED)
    result = run(tmp_path, matrix(tmp_path, "Ninja"))
    assert result.cell["status"] == "build-failed"
    assert 'may need generator = "Makefiles"' in notes(result)


def test_a_host_without_a_recent_make_is_told_what_to_do(tmp_path):
    for name in ("make", "gmake"):
        script(tmp_path / "bin" / name, "echo GNU Make 3.81")
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "HARNESS_CACHE": tmp_path / "cache"}
    result = run(tmp_path, "--source", bare_project(tmp_path / "p", UNDECLARED), "--offline", **env)
    assert result.cell["status"] == "unavailable"
    assert 'add generator = "Makefiles" under [project]' in result.cell["reason"]
    (cell,) = planned(matrix(tmp_path), "--offline", **env).values()
    assert cell["reason"].startswith("GNU make 4.2 or newer is not on this host")


def test_make_and_the_builds_nested_in_it_keep_to_the_job_limit(tmp_path):
    job = script(
        tmp_path / "job",
        f"""
        mkdir -p {tmp_path}/running; touch {tmp_path}/running/$$; sleep 0.25
        ls {tmp_path}/running | wc -l >>{tmp_path}/counts; rm {tmp_path}/running/$$
        """,
    )
    write(tmp_path / "p/inner.make", f"all: a b c d\na b c d:\n\t{job}\n")
    edges = "".join(f"build $builddir/{name}: job\n" for name in "abcd")
    write(tmp_path / "p/inner.ninja", f"builddir = n\nrule job\n  command = {job}\n{edges}")
    body = """
        add_custom_target(makes ALL COMMAND $(MAKE) -f ${CMAKE_SOURCE_DIR}/inner.make)
        add_custom_target(ninjas ALL COMMAND ninja -f ${CMAKE_SOURCE_DIR}/inner.ninja)
    """
    bare_project(tmp_path / "p", body + PASSES)
    result = run(tmp_path, matrix(tmp_path, more="[axes]\nside = ['a', 'b']"), "-j3")
    assert result.code == 0, result.output
    counts = [*map(int, (tmp_path / "counts").read_text().split())]
    assert (len(counts), max(counts)) == (16, 3)


def test_the_audit_reads_the_commands_of_the_makefiles(tmp_path):
    source = quick_project(tmp_path / "p", 'add_subdirectory("sub dir")')
    write(source / "sub dir/a.cpp", MAIN)
    body = "add_executable(a a.cpp)\nset_source_files_properties(a.cpp PROPERTIES COMPILE_FLAGS {})"
    write(source / "sub dir/CMakeLists.txt", body.format("-std=c++14"))
    result = run(tmp_path, matrix(tmp_path), "--std", "17")
    assert result.cell["status"] == "mismatch"
    assert "C++14" in result.cell["reason"]
    rule = 'set(CMAKE_CXX_COMPILE_OBJECT "/bin/true <FLAGS> -o <OBJECT> -c <SOURCE>")\n'
    write(source / "sub dir/CMakeLists.txt", rule + body.format("-O1"))
    assert "compiled with /bin/true" in run(tmp_path, matrix(tmp_path)).cell["reason"]


def test_a_failed_build_has_its_diagnostics_and_tests_only_what_it_made(tmp_path):
    body = """
        add_library(core core.cpp)
        add_executable(user main.cpp)
        target_link_libraries(user core)
        add_executable(other EXCLUDE_FROM_ALL other.cpp)
        add_test(NAME user COMMAND user)
        add_test(NAME other COMMAND other)
    """
    source = quick_project(tmp_path / "p", body, core="", main=MAIN, other=f"#warning hm\n{MAIN}")
    assert set(run(tmp_path, matrix(tmp_path)).verdicts.values()) == {"passed"}
    write(source / "core.cpp", "int broken = nowhere;\n")
    result = run(tmp_path, matrix(tmp_path), "--verbose")
    assert result.cell["status"] == "build-failed"
    assert result.cell["reason"].startswith(f"{source}/core.cpp:1:14: error: ")
    found = [(each["severity"], each["file"], each["line"]) for each in result.cell["diagnostics"]]
    assert found == [("error", f"{source}/core.cpp", 1), ("warning", f"{source}/other.cpp", 1)]
    assert result.verdicts["other", None] == "passed"
    assert result.verdicts.get(("user", None)) != "passed"
    assert "other.cpp.o was kept from the cell's last build" in result.output
    triaged = harness("triage", result.directory)
    assert "The source is rejected without -Werror too" in triaged.stdout, triaged.stdout


def test_a_rerun_sees_a_file_that_make_knows_nothing_of(tmp_path):
    data = write(tmp_path / "outside.txt", "good")
    body = f"""
        add_custom_command(OUTPUT copy.txt COMMAND cp {data} copy.txt)
        add_custom_target(copies ALL DEPENDS copy.txt)
        add_test(NAME good COMMAND grep good copy.txt)
    """
    bare_project(tmp_path / "p", body)
    assert run(tmp_path, matrix(tmp_path)).cell["status"] == "passed"
    write(data, "bad")
    assert run(tmp_path, matrix(tmp_path)).cell["status"] == "failed"


def test_init_and_export_name_the_generator_without_a_build(tmp_path):
    source = bare_project(tmp_path / "p", UNDECLARED)
    made = harness("init", tmp_path / "own", "--source", source, "--compiler", "gcc", "--offline")
    assert made.returncode == 0, made.stderr
    assert '\ngenerator = "Makefiles"\n' in (tmp_path / "own/matrices/default.toml").read_text()
    harness("export", "presets", "--source", source, "--work", tmp_path / "work")
    (preset,) = json.loads((source / "CMakeUserPresets.json").read_text())["configurePresets"]
    assert preset["generator"] == "Unix Makefiles"
    cmake = build_tool_path("cmake")
    for words in ([cmake], [cmake, "--build"], [build_tool_path("ctest")]):
        done = capture([*words, "--preset", preset["name"]], cwd=source)
        assert done.returncode == 0, done.stdout + done.stderr


def test_makes_output_takes_ninjas_form():
    lines = []
    reader = MakeOutputReader(lines.append, {"a.o": "cc -c a.c"}.get)
    for line in [
        "[ 25%] Building C object a.o",
        "cc: out of luck",
        "make[2]: *** [CMakeFiles/a.dir/build.make:76: a.o] Killed",
        "make[2]: Target 'CMakeFiles/a.dir/build' not remade because of errors.",
        "make[1]: *** [CMakeFiles/Makefile2:83: CMakeFiles/a.dir/all] Error 2",
        "[ 50%] Built target b",
        "make: *** [Makefile:91: all] Error 2",
    ]:
        reader.feed(line)
    reader.close()
    assert lines == [
        "[25/100] Building C object a.o",
        "FAILED: [code=137] a.o",
        "cc -c a.c",
        "cc: out of luck",
        "[50/100] Built target b",
    ]
