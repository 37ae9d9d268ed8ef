import shutil

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.diagnostics.collect import BuildDiagnosticsCollector
from harness.cmake.diagnostics.first_error import BuildErrorParser
from harness.model.changes import MAX_DIAGNOSTICS
from quick import quick_project
from support import run, write

BODY = """
    add_compile_options(-Wall)
    file(GLOB sources *.cpp)
    add_executable(a ${sources})
    add_custom_command(OUTPUT made COMMAND ${CMAKE_COMMAND} -E echo "x.in:1: warning: custom"
                       COMMAND ${CMAKE_COMMAND} -E touch made COMMENT "Making it" VERBATIM)
    add_custom_target(custom ALL DEPENDS made)
"""


def unused(name):
    return f'#include "sub/../shared.h"\nint {name}() {{ int in_{name}; return 0; }}\n'


def places(result):
    found = result.cell["diagnostics"]
    return [(each["severity"], each["file"].rpartition("/")[2], each["line"]) for each in found]


def objects(result):
    return {name.rpartition("/")[2] for name in result.cell["compiled"]}


def test_an_incremental_build_says_what_a_fresh_one_would(tmp_path, gcc):
    sources = {"a": unused("main"), "b": unused("b"), "c": unused("c")}
    source = quick_project(tmp_path / "my source", BODY, **sources)
    write(source / "shared.h", "inline void shared() { int in_header; }")
    write(source / "sub/empty.h", "")

    def build():
        arguments = "--source", source, "--compiler", "gcc", "--build-only"
        return run(tmp_path, *arguments, CCACHE_DIR=tmp_path / "ccache")

    fresh = build()
    rest = [("warning", "shared.h", 1), ("warning", "x.in", 1)]
    assert places(fresh) == [*(("warning", f"{name}.cpp", 2) for name in "abc"), *rest]
    assert objects(fresh) == {"a.cpp.o", "b.cpp.o", "c.cpp.o"}
    first, *_, header, _ = fresh.cell["diagnostics"]
    assert (first["file"], first["flag"]) == (f"{source}/a.cpp", "-Wunused-variable")
    assert f"\n{source}/a.cpp:2:18: warning" in first["text"]
    assert "int in_main;" in first["text"]
    assert header["file"] == f"{source}/shared.h"

    idle = build()
    assert (idle.cell["diagnostics"], objects(idle)) == (fresh.cell["diagnostics"], set())

    shutil.rmtree(tmp_path / "work")
    cached = build()
    assert (places(cached), objects(cached)) == (places(fresh), set())
    assert cached.cell["diagnostics"][0] == first

    write(source / "b.cpp", "int b() { return nothing; }")
    (source / "c.cpp").unlink()
    assert places(build()) == [("error", "b.cpp", 1), ("warning", "a.cpp", 2), *rest]

    write(source / "b.cpp", "")
    mended = build()
    assert (places(mended), objects(mended)) == ([("warning", "a.cpp", 2), *rest], {"b.cpp.o"})


def heard(tmp_path, *ninjas):
    transcript = BuildDiagnosticsCollector(CellDirectory(home=tmp_path, source=tmp_path))
    for lines in ninjas:
        with transcript.recording() as keep:
            for line in lines:
                keep(line)
    return transcript


def messages(transcript):
    return [each.message for each in transcript.conclude(print)]


def test_a_step_that_is_tried_again_loses_its_error_and_others_keep_their_warnings(tmp_path):
    failed = "[2/2] Building CXX object a.o", "FAILED: a.o", "cc", "a.c:1:1: error: old"
    first = "[1/2] Building CXX object b.o", "b.c:1:1: warning: kept", *failed
    assert messages(heard(tmp_path, first)) == ["old", "kept"]
    assert messages(heard(tmp_path, first, ["[1/1] Building CXX object a.o"])) == ["kept"]


def test_errors_keep_the_compilers_order_whichever_step_ends_first(tmp_path):
    cause = "z.h:9:28: error: cause"
    one = ["[1/3] Building CXX object a.o", "FAILED: a.o", "cc", cause]
    one += ["z.h:9:20: error: same line", "a.c:1:1: error: other file"]
    other = ["[2/3] Building CXX object b.o", "FAILED: b.o", "cc", "b.c:1:1: error: other step"]
    around = ["[3/3] Nested build", "FAILED: a-stamp", "ninja"]
    for lines in (one + other + around, around + other + one):
        *said, _ = messages(heard(tmp_path, lines))
        assert said == ["cause", "same line", "other file", "other step"]
        errors = BuildErrorParser()
        for line in lines:
            errors.feed(line)
        assert errors.first == cause


def test_a_step_that_fails_with_no_error_gives_its_last_words(tmp_path):
    lines = "[1/2] Generating b", "FAILED: b.o", "gen error: x", "KeyError: 'op'"
    assert messages(heard(tmp_path, lines)) == ["Generating b: KeyError: 'op'"]


def test_too_many_are_cut_with_a_note_and_errors_come_first(tmp_path):
    notes = []
    flood = [f"a.c:{n + 1}:1: warning: odd" for n in range(2 * MAX_DIAGNOSTICS)]
    transcript = heard(
        tmp_path, ["[1/1] Making", "FAILED: a.o", "cc", *flood, "z.c:1:1: error: real"]
    )
    found = transcript.conclude(notes.append)
    assert (len(found), found[0].message) == (MAX_DIAGNOSTICS, "real")
    assert f"only {MAX_DIAGNOSTICS} are listed" in notes[0]


def test_a_headers_warning_is_quoted_alike_whichever_compile_ends_first(tmp_path):
    def step(name):
        return [
            f"[1/2] Building CXX object {name}.o",
            f"In file included from {name}:1:",
            "shared.h:1:5: warning: unused variable [-Wunused-variable]",
        ]

    for first, second in (("a.cpp", "b.cpp"), ("b.cpp", "a.cpp")):
        (warning,) = heard(tmp_path, step(first) + step(second)).conclude(print)
        assert warning.text.startswith("In file included from a.cpp:1:")
