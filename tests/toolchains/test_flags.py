"""The matrix's flags for each language, and what a test that compiles is given."""

import shutil

import pytest

from support import needs_linux, project, run, write

pytestmark = needs_linux("GNU-style compilers and ELF")


def test_each_kind_of_flag_reaches_only_its_own_tool(tmp_path, matrix_file):
    body = "add_executable(t a.cpp b.c)\nadd_test(NAME t COMMAND t)"
    a = """
        #if defined FOR_C || !defined FOR_CXX
        #error
        #endif
        extern "C" int alias();
        int main() { return alias() - 7; }
    """
    source = project(tmp_path / "source", body, languages="C CXX", a=a)
    write(source / "b.c", "#ifndef FOR_CXX\nint __wrap_alias(void) { return FOR_C; }\n#endif\n")
    rules = """
        [[override]]
        flags = "-DFOR_CXX"
        c_flags = "-DFOR_C=7"
        link_flags = "-Wl,--wrap=alias"
        [[override]]
        link_flags = ["-Wl,-rpath,$ORIGIN/my libs"]
    """
    result = run(tmp_path, matrix_file(rules, source))
    assert (result.cell["status"], result.cell["notes"]) == ("passed", []), result.output
    assert b"\0$ORIGIN/my libs" in (tmp_path / "work" / result.cell["id"] / "build/t").read_bytes()


def test_a_nested_configure_gets_the_library_and_the_sanitizer(
    tmp_path, matrix_file, sanitizing_clang
):
    body = """
        add_library(words STATIC words.cpp)
        add_test(NAME user COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test
          ${CMAKE_SOURCE_DIR}/user user --build-generator ${CMAKE_GENERATOR}
          --build-options -DWORDS=$<TARGET_FILE:words> --test-command user)
    """
    words = "#include <string>\nint size(const std::string& s) { return s.size(); }\n"
    source = project(tmp_path / "source", body, words=words)
    user = """
        #include <string>
        #if !__has_feature(address_sanitizer)
        #error
        #endif
        int size(const std::string&);
        int main() { int unused; return size("") ; }
    """
    links = "add_executable(user user.cpp)\ntarget_link_libraries(user ${WORDS})"
    project(source / "user", links, user=user)
    rules = "[[override]]\nflags = '-Wall -Werror -D_GLIBCXX_USE_CXX11_ABI=0'"
    axes = ["--compiler", sanitizing_clang["name"], "--axis", "sanitizer=address"]
    result = run(tmp_path, matrix_file(rules, source), *axes)
    assert result.cell["status"] == "passed", result.output


def test_a_test_is_told_of_libcxx(tmp_path):
    body = 'add_test(NAME t COMMAND sh -c "$CXX $CXXFLAGS ${CMAKE_SOURCE_DIR}/t.cpp && ./a.out")'
    main = "#include <new>\nint main() { delete new int; return MINE != !!_LIBCPP_VERSION; }"
    source = project(tmp_path / "source", body, languages="NONE", t=main)
    axes = ["--compiler", "clang19", "--axis", "stdlib=libc++"]
    assert run(tmp_path, "--source", source, *axes, CXXFLAGS="-DMINE").cell["status"] == "passed"


@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
def test_fortran_links_with_clangs_sanitizers_and_they_work(tmp_path, sanitizing_clang):
    body = """
        add_library(twice SHARED twice.f90)
        add_library(peek STATIC peek.c)
        add_executable(from_cxx main.cpp)
        target_link_libraries(from_cxx twice)
        add_executable(from_fortran main.f90)
        target_link_libraries(from_fortran peek twice)
        add_test(NAME cxx COMMAND from_cxx)
        add_test(NAME fortran COMMAND from_fortran)
        add_test(NAME overflow COMMAND from_fortran beyond)
    """
    main = 'extern "C" void twice(int*);\nint main() { int n = 2; twice(&n); return n - 4; }\n'
    source = project(tmp_path / "source", body, languages="C CXX Fortran", main=main)
    write(source / "twice.f90", "subroutine twice(n) bind(c)\nn = 2 * n\nprint *, n\nend\n")
    write(source / "main.f90", "call peek(command_argument_count())\nend\n")
    peek = "int* volatile p = calloc(1, sizeof(int)); int n = p[*at]; free(p); return n;"
    write(source / "peek.c", f"#include <stdlib.h>\nint peek_(int* at) {{ {peek} }}\n")
    axes = ["--compiler", sanitizing_clang["name"], "--axis", "sanitizer=address+undefined"]
    result = run(tmp_path, "--source", source, *axes)
    passed = {binary: verdict == "passed" for (binary, _), verdict in result.verdicts.items()}
    assert passed == {"cxx": True, "fortran": True, "overflow": False}, result.output
    assert "heap-buffer-overflow" in result.tests["overflow", None]["output"]


def test_an_installed_clang_builds_modules(tmp_path):
    body = """
        cmake_policy(VERSION 3.28)
        add_executable(t t.cpp)
        target_sources(t PRIVATE FILE_SET CXX_MODULES FILES name.cppm)
        add_test(NAME t COMMAND t)
    """
    source = project(tmp_path / "source", body, t="import name;\nint main() { return size() - 2; }")
    size = 'export int size() { return std::string_view("ab").size(); }'
    write(source / "name.cppm", f"module;\n#include <string_view>\nexport module name;\n{size}\n")
    result = run(tmp_path, "--source", source, "--compiler", "clang20", "--std", 20)
    assert result.cell["status"] == "passed", result.output


def test_link_flags_that_the_project_drops_are_noted(tmp_path, matrix_file):
    body = 'set(CMAKE_EXE_LINKER_FLAGS "")\nadd_executable(t t.cpp)'
    source = project(tmp_path / "source", body, t="int main() {}")
    result = run(tmp_path, matrix_file("[[override]]\nlink_flags = '-s'", source), "--build-only")
    assert "1 of 1 programs are linked without the matrix's -s" in result.cell["notes"][0]


def test_an_installed_gcc_has_a_gfortran_of_its_version(tmp_path):
    body = "include(FortranCInterface)\nFortranCInterface_VERIFY()"
    source = project(tmp_path / "source", body, languages="C Fortran")
    result = run(tmp_path, "--source", source, "--compiler", "gcc14", "--build-only")
    assert result.cell["status"] == "built", result.output
    assert "Fortran compiler identification is GNU 14" in result.log("configure")
