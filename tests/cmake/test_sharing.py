"""What builds share: the compiler cache, cores, memory and the cache's room."""

import os

import pytest

from quick import bare_project, quick_project
from support import harness, project, run, script, write

ONE_TEST = "add_executable(a a.cpp)\nadd_test(NAME a COMMAND a)\n"


@pytest.fixture
def compiler(tmp_path, gcc):
    """Makes a real gcc that first runs a script whenever it is to compile a.cpp."""

    def make(action):
        body = f'case "$*" in *" -E "*|-E*) ;; *-c*a.cpp*) {action};; esac\n'
        return script(tmp_path / "bin/g++", f'{body}exec {gcc["cxx"]} "$@"\n')

    return make


def test_a_header_generated_in_the_sources_is_never_stale(tmp_path):
    body = f"""{ONE_TEST}
        add_custom_command(OUTPUT ${{CMAKE_SOURCE_DIR}}/made.h DEPENDS made.txt
          COMMAND cp made.txt made.h WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}})
        target_sources(a PRIVATE made.h)
    """
    source = quick_project(
        tmp_path / "source", body, a='#include "made.h"\nint main() { return CODE; }'
    )
    for code in (0, 1):
        write(source / "made.txt", f"#define CODE {code}")
        assert run(tmp_path, "--source", source).code == code


def test_a_changed_default_or_variable_reaches_an_old_tree(tmp_path):
    body = 'set(SAID "{}$ENV{{MORE}}" CACHE STRING "")\nadd_test(NAME t_${{SAID}} COMMAND true)'
    for default, more in (("a", ""), ("b", ""), ("b", "c")):
        source = bare_project(tmp_path / "source", body.format(default))
        assert list(run(tmp_path, "--source", source, MORE=more).tests) == [
            (f"t_{default}{more}", None)
        ]
    result = run(tmp_path, "--source", source, "-j", 1, "-D", "SLIP=1", MORE="c")
    result = run(tmp_path, "--source", source, "-j", 3, "-D", "SLIP=1", MORE="c", OLDPWD="/")
    assert "was not run" in result.log("configure")
    assert "does not read SLIP" in result.output


@pytest.mark.parametrize("tool", ["ninja", "make"])
def test_a_nested_build_draws_on_the_jobserver_and_gets_max_jobs(tmp_path, installed, tool):
    (tmp_path / "busy").mkdir()
    count = "touch busy/$$; sleep 0.3; ls busy | wc -l >> counts; rm busy/$$; echo $MAX_JOBS > said"
    step = script(tmp_path / "step", f"cd {tmp_path}; {count}")
    body = f"add_custom_target(nested ALL COMMAND {tool} -f ${{CMAKE_SOURCE_DIR}}/{tool}.rules)"
    source = bare_project(tmp_path / "source", body)
    goals = "a b c d e f g h i j k l"
    edges = "".join(f"build {goal}: r\n" for goal in goals.split())
    write(source / "ninja.rules", f"rule r\n command = {step}\n{edges}")
    (source / "make.rules").write_text(f"all: {goals}\n{goals}:\n\t{step}\n")
    path = f"{installed('make>=4.4') / 'bin'}:{os.environ['PATH']}"
    arguments = ["--source", source, "--build-only", "-j", 7]
    assert run(tmp_path, *arguments, CMAKE_BUILD_PARALLEL_LEVEL=99, PATH=path).code == 0
    assert max(map(int, (tmp_path / "counts").read_text().split())) == 7
    assert (tmp_path / "said").read_text() == "7\n"


def test_a_cell_is_tested_while_another_still_builds(tmp_path):
    wait = script(
        tmp_path / "wait", f"timeout 60 sh -c 'until [ -e {tmp_path}/ran ]; do sleep 0.1; done'"
    )
    body = f"""
        add_test(NAME t COMMAND touch {tmp_path}/ran)
        if(CMAKE_CXX_STANDARD EQUAL 17)
          add_custom_target(slow ALL COMMAND {wait})
        endif()
    """
    source = bare_project(tmp_path / "source", body)
    assert run(tmp_path, "--source", source, "--std", 17, "--std", 20, "-j", 2).code == 0


def killing(tmp_path, times):
    """Has the compiler proper die as the kernel would have it, so that gcc's own words are read."""
    killer = script(
        tmp_path / "killer",
        f"""
        echo >> {tmp_path}/tries
        [ $(wc -l < {tmp_path}/tries) -gt {times} ] || kill -9 $$
        exec "$@"
        """,
    )
    body = f"{ONE_TEST}target_compile_options(a PRIVATE -wrapper {killer})\nadd_library(b b.cpp)"
    source = quick_project(tmp_path / "source", body, a="int main() {}", b="")
    return ["--source", source, "--compiler", "gcc", "-j", 8, "-D", "CMAKE_CXX_COMPILER_LAUNCHER="]


def test_a_compiler_killed_for_memory_is_retried_with_fewer_jobs(tmp_path):
    result = run(tmp_path, *killing(tmp_path, 2))
    assert (result.code, result.cell["status"]) == (0, "passed")
    assert "a build step ran out of memory" in result.output
    assert [" -j2 " in result.log("build"), " -j1 " in result.log("build")] == [True, True]


def test_one_that_is_always_killed_is_the_hosts_fault_and_hides_no_error(tmp_path):
    arguments = killing(tmp_path, 99)
    result = run(tmp_path, *arguments)
    assert (result.code, result.cell["status"]) == (4, "interrupted")
    assert "Give the machine or the container more memory" in result.cell["reason"]
    write(tmp_path / "source/b.cpp", "int x = y;")
    result = run(tmp_path, *arguments)
    assert (result.code, result.cell["status"]) == (1, "build-failed")
    assert "b.cpp:1" in result.cell["reason"]


@pytest.mark.parametrize(
    ("signal", "times", "status"), [(9, 1, "passed"), (11, 99, "build-failed")]
)
def test_behind_the_launcher_a_kill_is_told_from_a_crash(tmp_path, compiler, signal, times, status):
    """As with clang, which compiles in the process that the launcher starts."""
    tries = tmp_path / "tries"
    dying = compiler(f"echo >> {tries}; [ $(wc -l < {tries}) -gt {times} ] || kill -{signal} $$")
    source = quick_project(tmp_path / "source", ONE_TEST, a="int main() {}")
    result = run(tmp_path, "--source", source, "--compiler", dying, CCACHE_DIR=tmp_path / "ccache")
    assert result.cell["status"] == status
    assert ("ran out of memory" in result.output) == (signal == 9)


def test_the_least_recently_used_trees_make_room(tmp_path, gcc):
    source = project(tmp_path / "source", "add_test(NAME t COMMAND true)", languages="NONE")
    (source / "large").write_bytes(bytes(2_000_000))

    def trees_after(std, limit):
        for record in (tmp_path / "cache").glob("work/*/_/*.use"):
            os.utime(record, (0, record.stat().st_mtime - 100))
        flags = ["--source", source, "--compiler", gcc["cxx"], "--std", std, "--offline"]
        done = harness(
            "run", *flags, cwd=tmp_path, HARNESS_CACHE=tmp_path / "cache", HARNESS_CACHE_LIMIT=limit
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return sorted(
            tree.parent.name[-6:-4] for tree in (tmp_path / "cache").glob("work/*/*/build")
        )

    assert [trees_after(std, "1G") for std in (14, 17, 14)][-1] == ["14", "17"]
    assert trees_after(20, "8M") == ["14", "20"]
    assert trees_after(20, "1K") == ["20"]
    done = harness("run", "--source", source, cwd=tmp_path, HARNESS_CACHE_LIMIT="lots")
    assert (done.returncode, "Give a size" in done.stderr) == (2, True)


STALE = {
    "what a toolchain file includes": (
        f"{ONE_TEST}include_directories(second)",
        ("flags.cmake", "set(CMAKE_CXX_FLAGS_INIT -DCODE=1)"),
    ),
    "a program that is no longer built": (
        "include_directories(second)\ninclude(more.cmake)\nadd_test(NAME t COMMAND sh -c ./helper)",
        ("more.cmake", ""),
    ),
}


@pytest.mark.parametrize("change", STALE)
def test_nothing_stale_keeps_a_cell_green(tmp_path, change):
    body, (file, text) = STALE[change]
    source = quick_project(
        tmp_path / "source", body, a='#include "code.h"\nint main() { return CODE; }'
    )
    write(source / "second/code.h", "#ifndef CODE\n#define CODE 0\n#endif")
    write(source / "more.cmake", "add_executable(helper a.cpp)")
    write(source / "flags.cmake", "")
    toolchain = write(source / "tools.cmake", "include(${CMAKE_CURRENT_LIST_DIR}/flags.cmake)")
    arguments = ["--source", source, "-D", f"CMAKE_TOOLCHAIN_FILE={toolchain}"]
    assert run(tmp_path, *arguments).cell["status"] == "passed"
    write(source / file, text)
    assert run(tmp_path, *arguments).cell["status"] == "failed"


@pytest.mark.parametrize("through", ["a flag", "the compiler's own directories"])
def test_a_librarys_header_may_ask_where_its_user_is(tmp_path, through):
    library = write(tmp_path / "library/here.h", "#define HERE __FILE__").parent
    main = "#include <here.h>\nint main() { return *HERE != 47; }"
    body = ONE_TEST + f"include_directories({library})" * (through == "a flag")
    env = {} if through == "a flag" else {"CPLUS_INCLUDE_PATH": library}
    assert run(tmp_path, "--source", project(tmp_path / "source", body, a=main), **env).code == 0
