"""The header check finds a public header that does not stand alone, and excuses what need not."""

from pathlib import PurePath

import pytest

from harness.checks.headers.include_lines import IncludeLine, include_lines
from harness.checks.headers.names import other_platform_in, why_not_alone
from packaged import checked, results_of, verdicts_of
from quick import quick_project
from support import harness, needs_linux, project, run, write

pytestmark = needs_linux("headers for other platforms to fail")
AREA, LENGTH = "include/shapes/area.h", "include/shapes/detail/length.h"
PRIVATE = (
    "# more",
    "target_compile_definitions(shapes PRIVATE SHAPES_SCALE=2 SHAPES_CONFIGURED)\n"
    "target_include_directories(shapes PRIVATE src)",
)
FAULTS = {
    "size.h": ("#pragma once\nsize_t count(void);\n", "does not compile alone"),
    "point.h": ("struct point { int x; };\n", "cannot be included twice"),
    "scale.h": ("#pragma once\nenum { scale = SHAPES_SCALE };\n", "that is PRIVATE there"),
    "solve.h": ('#pragma once\n#include "roots.h"\n', "that is PRIVATE there"),
    "setup.h": ("#ifndef SHAPES_CONFIGURED\n#error no setup\n#endif\n", "that is PRIVATE there"),
    "typo.h": ("#include <shapes/aera.h>\n", "shapes/aera.h"),
}
SOUND = {
    "detail/needs_context.h": ("length twice(length);\n", "lies in detail/"),
    "area-inl.h": ("length twice(length);\n", "a fragment"),
    "kinds.h": ("KIND(circle)\n", "in the middle of their code"),
    "console.h": ("#include <windows.h>\n", "needs windows.h"),
    "win32/handle.h": ("HANDLE open_it(void);\n", "another platform"),
    "wrapper.h": ("namespace shapes {}\n", "it is C++"),
    "part.h": ('#error "Do not include this directly"\n', "refuses"),
    "wide.h": ("wide_register load(void);\n", "only under a condition"),
}
UMBRELLA = """
    #pragma once
    #define KIND(name) name,
    enum kind {
    #include "kinds.h"
    };
    #ifdef HAS_WIDE_REGISTERS
    #include "wide.h"
    #endif
    """


def headers(table):
    return {f"include/shapes/{name}": text for name, (text, _) in table.items()}


def test_each_kind_of_fault_is_found_and_named(tmp_path):
    late = (
        "int main(void)",
        'int code;\n#include <stddef.h>\n#include "shapes/size.h"\nint main(void)',
    )
    done = checked(
        tmp_path, "headers", PRIVATE, late, **headers(FAULTS), **{"src/roots.h": "int r;\n"}
    )
    expected = dict.fromkeys(headers(FAULTS), "failed") | {AREA: "passed", LENGTH: "skipped"}
    assert verdicts_of(done, "headers") == expected
    results = results_of(done, "headers")
    for name, (_, words) in FAULTS.items():
        assert words in results[f"include/shapes/{name}"]["message"], name
    place = tmp_path / "shapes/include/shapes/size.h:2: "
    assert results["include/shapes/size.h"]["message"].startswith(str(place))
    assert (done.code, done.cell["reason"]) == (1, "6 cases of the headers check failed")


def test_headers_that_need_not_stand_alone_are_skipped_with_the_reason(tmp_path):
    more = {**headers(SOUND), "include/shapes/all.h": UMBRELLA.replace("#ifdef", "#if defined")}
    done = checked(tmp_path, "headers", flags=["--strict"], **more)
    assert (done.code, done.cell["status"]) == (0, "passed"), done.output
    results = results_of(done, "headers")
    assert results["include/shapes/all.h"]["verdict"] == "passed"
    for name, (_, words) in SOUND.items():
        result = results[f"include/shapes/{name}"]
        assert result["verdict"] == "skipped"
        assert words in result["message"], name


def test_rules_add_skip_and_excuse_headers(tmp_path):
    matrix = """
        headers = { add = ["src/*.h", "include/shapes/console.h", "gone/*.h"], skip = "**/size.h" }
        [[tests]]
        when = { binary = "(headers)", case = "*/point.h" }
        known_failure = "a list"
        """.replace("        ", "")
    more = {
        **headers({name: (FAULTS | SOUND)[name] for name in ("size.h", "point.h", "console.h")}),
        "src/roots.h": "double root(double);\n",
    }
    done = checked(tmp_path, "headers", matrix=matrix, **more)
    assert verdicts_of(done, "headers") == {
        AREA: "passed",
        LENGTH: "skipped",
        "src/roots.h": "passed",
        "include/shapes/size.h": "skipped",
        "include/shapes/point.h": "expected-failure",
        "include/shapes/console.h": "failed",
    }
    assert [note for note in done.cell["notes"] if "match" in note] == [
        "`add` under `headers` matches no file: 'gone/*.h'. Check the path."
    ]


def test_the_printed_command_repeats_one_header_and_triage_blames_no_compiler(tmp_path):
    done = checked(tmp_path, "headers", **headers({"size.h": FAULTS["size.h"]}))
    assert "--check headers" in done.output
    assert "--filter include/shapes/size.h" in done.output
    assert "debug:" not in done.output
    triaged = harness("triage", done.directory, "--offline", "--json")
    assert "size_t" in triaged.stdout
    assert "undefined-behaviour" not in triaged.stdout
    flags = [tmp_path / "matrix.toml", "--check", "headers"]
    for narrowing in (["--last-failed"], ["--filter", "include/shapes/size.h"]):
        again = run(tmp_path, *flags, *narrowing)
        assert again.verdicts == {("(headers)", "include/shapes/size.h"): "failed"}
    assert run(tmp_path, *flags, "--filter", "area").verdicts == {("area", None): "passed"}


def test_a_header_only_library_gets_its_targets_standard_and_the_cells_flags(tmp_path):
    body = """
        add_library(modern INTERFACE)
        target_sources(modern INTERFACE FILE_SET HEADERS BASE_DIRS new FILES new/concept.hpp)
        target_compile_features(modern INTERFACE cxx_std_20)
        add_library(older INTERFACE)
        target_include_directories(older INTERFACE old)
        add_compile_options(-Werror -Wunused-function)
        """
    source = quick_project(tmp_path / "source", body)
    text = "#pragma once\ntemplate <class> concept any = FROM_THE_MATRIX;\nstatic void idle() {}\n"
    for name in ("new/concept.hpp", "new/unlisted.hpp", "old/concept.hpp", "old/tests/help.hpp"):
        write(source / name, text)
    matrix = '[project]\nsource = "source"\nchecks = "headers"\n[axes]\nstd = 17\n[[override]]\n'
    done = run(tmp_path, write(tmp_path / "m.toml", f'{matrix}flags = "-DFROM_THE_MATRIX=true"'))
    assert verdicts_of(done, "headers") == {
        "new/concept.hpp": "passed",
        "old/concept.hpp": "failed",
    }


@pytest.mark.parametrize("top", ["NONE", "C"])
def test_cxx_need_not_be_enabled_at_the_top(tmp_path, top):
    source = project(tmp_path / "source", "add_subdirectory(lib)", languages=top)
    lists = """
        add_library(lib INTERFACE)
        target_include_directories(lib INTERFACE include)
        target_compile_features(lib INTERFACE cxx_std_20)
        """
    write(source / "lib/CMakeLists.txt", "        enable_language(CXX)" * (top == "C") + lists)
    write(source / "lib/include/a.hpp", "#pragma once\ntemplate <class> concept any = true;\n")
    done = run(tmp_path, "--source", source, "--check", "headers")
    assert verdicts_of(done, "headers") == {"lib/include/a.hpp": "passed"}


def test_neither_cxx_nor_a_habit_of_the_sources_excuses_a_header(tmp_path):
    uses = '#define _GNU_SOURCE\n#include "shapes/bare.h"\n#include <stdbool.h>\nint code;\n'
    edits = (
        ("LANGUAGES C", "LANGUAGES C CXX"),
        ("double root(double);", f'{uses}#include "shapes/flag.h"\ndouble root(double);'),
    )
    more = {
        "include/shapes/flag.h": "#pragma once\nbool is_round(void);\n",
        "include/shapes/bare.h": "struct bare { int x; };\n",
        "include/shapes/plane.hpp": '#pragma once\n#include "vector3.hpp"\n',
    }
    verdicts = verdicts_of(checked(tmp_path, "headers", *edits, **more), "headers")
    assert [verdicts[name] for name in more] == ["failed"] * 3


def test_a_passing_check_does_not_stand_in_for_tests(tmp_path):
    done = checked(tmp_path, "headers", ("add_test(", "# ("), flags=["--strict"])
    assert verdicts_of(done, "headers")[AREA] == "passed"
    assert (done.code, done.cell["status"]) == (3, "built")


def test_a_library_that_nothing_can_link_to_fails_the_check_and_not_the_build(tmp_path):
    edit = ("# more", "add_library(odd INTERFACE)\ntarget_link_libraries(odd INTERFACE No::where)")
    done = checked(tmp_path, "headers", edit)
    assert done.verdicts == {("(headers)", None): "failed", ("area", None): "passed"}
    assert "No::where" in done.tests["(headers)", None]["message"]


def test_includes_are_read_with_what_surrounds_them(tmp_path):
    text = """
        // #include "comment.h"
        #ifndef A_H
        #define A_H
        #ifdef __cplusplus
        #include <first.h>
        #endif
        #if WIDE
        #  include "wide.h"
        #endif
        #define ITEM(x) x
        #include "list.h"
        int code;
        #include "tail.h"
        #endif
        """
    assert [*include_lines(write(tmp_path / "a.h", text))] == [
        IncludeLine("first.h", False, False, ""),
        IncludeLine("wide.h", True, False, ""),
        IncludeLine("list.h", False, False, "ITEM"),
        IncludeLine("tail.h", False, True, ""),
    ]


@pytest.mark.parametrize(
    "path", ["lib/window.h", "lib/simple.h", "lib/macros.h", "lib/robot_arm.h"]
)
def test_an_ordinary_name_excuses_nothing(path):
    assert not why_not_alone(PurePath(path))
    assert not other_platform_in(PurePath(path), {"Linux", "x86", "cpu"})
