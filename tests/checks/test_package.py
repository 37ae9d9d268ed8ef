"""The package check finds each kind of packaging fault, and passes a sound package."""

import subprocess
from xml.etree import ElementTree

import pytest

from packaged import checked, packaged, results_of, verdicts_of
from support import contents, harness, needs_linux, run, write

pytestmark = needs_linux("ldd and $ORIGIN")
TARGET, PC = "Shapes::shapes", "shapes.pc"
SOUND = dict.fromkeys(["install", TARGET, "Shapes::units", PC], "passed")
STATIC = (
    ("shapes SHARED src/area.c", "shapes STATIC src/area.c src/roots.c"),
    ("PRIVATE $<TARGET_FILE:roots>", "PRIVATE m"),
)
ALL_HEADERS = "install(DIRECTORY include/ DESTINATION include)"
FAULTS = {
    "an included header is not installed": (
        [(ALL_HEADERS, "install(FILES include/shapes/area.h DESTINATION include/shapes)")],
        {TARGET, PC},
        "includes shapes/detail/length.h, which is not installed",
    ),
    "the header that users include is not installed": (
        [(ALL_HEADERS, "install(DIRECTORY include/ DESTINATION include PATTERN area.h EXCLUDE)")],
        {TARGET, PC},
        "does not install include/shapes/area.h",
    ),
    "find_dependency is missing": (
        [
            (
                "# more",
                "find_package(Threads)\ntarget_link_libraries(shapes PUBLIC Threads::Threads)",
            )
        ],
        {TARGET},
        "Threads::Threads but the target was not found.\nHave ShapesConfig.cmake find it",
    ),
    "the package names its prefix": (
        [("INSTALL_INTERFACE:include", "INSTALL_INTERFACE:${CMAKE_INSTALL_PREFIX}/include")],
        {TARGET, "Shapes::units"},
        "absolute path, which is <install prefix>/include",
    ),
    "the .pc file names the sources": (
        [("-I${prefix}/include", "-I@PROJECT_SOURCE_DIR@/include")],
        {PC},
        "lib/pkgconfig/shapes.pc:5: the package holds an absolute path",
    ),
    "a private library is not installed": (
        [
            (
                "install(TARGETS roots DESTINATION lib)",
                "",
            )
        ],
        {"install", TARGET, PC},
        "libroots.so is not installed",
    ),
    "a private library is not found": (
        [('"$ORIGIN"', '""')],
        {TARGET},
        "libroots.so is installed, but not found. Set INSTALL_RPATH",
    ),
    "the library fails as it is loaded": (
        [
            (
                "double root(double);",
                "double root(double);\n#include <stdlib.h>\n#include <unistd.h>\n"
                "__attribute__((constructor)) static void start(void) "
                "{ if (access(__FILE__, R_OK)) abort(); }",
            )
        ],
        {TARGET, PC},
        "a program that only loads the library fails, SIGABRT",
    ),
    "the config file loads no target": (
        [('include("${CMAKE_CURRENT_LIST_DIR}/ShapesTargets.cmake")', "set(Shapes_FOUND ON)")],
        {TARGET, "Shapes::units"},
        "Have ShapesConfig.cmake include ShapesTargets.cmake",
    ),
    "there is no config file": (
        [("install(FILES ${PROJECT_BINARY_DIR}/ShapesConfig.cmake", "# (")],
        {TARGET, "Shapes::units"},
        "no config file beside it",
    ),
    "the target has no include directory": (
        [(" $<INSTALL_INTERFACE:include>", "")],
        {TARGET},
        "no include directory leads to include/shapes/area.h",
    ),
    "a define is only for the build tree": (
        [("INTERFACE SHAPES_UNIT=double", "INTERFACE $<BUILD_INTERFACE:SHAPES_UNIT=double>")],
        {TARGET},
        "shapes/area.h compiles in the build tree, but not as installed",
    ),
    "the .pc file of a static library lacks a library": (
        STATIC,
        {PC},
        "undefined reference to `cbrt'",
    ),
    "the .pc file has the wrong libdir": (
        [("-L${prefix}/lib", "-L${prefix}/lib64")],
        {PC},
        "no -L that leads to lib/libshapes.so",
    ),
    "an installed link leads into the sources": (
        [
            (
                "# more",
                "file(CREATE_LINK ${CMAKE_SOURCE_DIR}/pc.in ${CMAKE_BINARY_DIR}/notes SYMBOLIC)\n"
                "install(FILES ${PROJECT_BINARY_DIR}/notes DESTINATION share)",
            )
        ],
        {"install"},
        "the installed link share/notes",
    ),
    "the headers are installed one level too deep": (
        [("DIRECTORY include/ DEST", "DIRECTORY include DEST")],
        {TARGET, PC},
        "users would have to write <include/shapes/area.h>",
    ),
    "the .pc file links to nothing": (
        [("-L${prefix}/lib -lshapes", "")],
        {PC},
        "does not link to lib/libshapes.so",
    ),
    "the version file is not installed": (
        [("# more", "configure_file(config.in ShapesConfigVersion.cmake)")],
        {TARGET, "Shapes::units"},
        "does not install it beside ShapesConfig.cmake",
    ),
    "the guard of the config file is inverted": (
        [('include("${', 'if(NOT TARGET Shapes::shapes)\nreturn()\nendif()\ninclude("${')],
        {TARGET, "Shapes::units"},
        "find_package(Shapes) does not define",
    ),
    "a public header includes a private one": (
        [
            (
                "# more",
                "target_include_directories(shapes PRIVATE .)\n"
                "target_include_directories(test_area PRIVATE .)",
            ),
            ("struct square", "#include <private.h>\nstruct square"),
        ],
        {TARGET, PC},
        "includes private.h, which is not installed",
    ),
    "the install fails": (
        [("# more", "install(FILES LICENSE DESTINATION share)")],
        {"install"},
        "file INSTALL cannot find",
    ),
}
CONSUMER = """
    cmake_minimum_required(VERSION 3.22)
    project(user C)
    find_package(Shapes REQUIRED)
    add_executable(user ../{})
    target_link_libraries(user Shapes::shapes)
    """


def test_a_sound_package_passes_and_leaves_the_sources_and_the_build_as_they_were(tmp_path):
    source = packaged(tmp_path / "shapes")
    before = contents(source)
    for _ in range(2):
        done = run(tmp_path, "--source", source, "--check", "package")
        assert (done.code, done.cell["status"]) == (0, "passed"), done.output
        assert verdicts_of(done, "package") == SOUND
    assert "Nothing that the build reads has changed" in done.log("build")
    assert contents(source) == before
    names = [
        case.get("name")
        for case in ElementTree.parse(done.directory / "junit.xml").iter("testcase")
    ]
    assert any(TARGET in name for name in names)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_fault_is_found_and_named(tmp_path, fault):
    edits, cases, words = FAULTS[fault]
    done = checked(tmp_path, "package", *edits, **{"private.h": ""})
    red = {case: r for case, r in results_of(done, "package").items() if r["verdict"] == "failed"}
    assert red.keys() == cases, done.output
    assert all(words in result["message"] for result in red.values()), red
    assert (done.code, done.cell["status"], done.verdicts["area", None]) == (1, "failed", "passed")


def test_another_copy_on_the_host_does_not_make_up_for_a_header(tmp_path):
    other = packaged(tmp_path / "other") / "include"
    edits, cases, _ = FAULTS["an included header is not installed"]
    matrix = f'[[override]]\nenv = {{ C_INCLUDE_PATH = "{other}" }}'
    results = results_of(checked(tmp_path, "package", *edits, matrix=matrix), "package")
    assert all("this host has another copy" in results[case]["message"] for case in cases)


def test_sound_habits_are_no_fault(tmp_path):
    """A hook for users to define, an optional header, a component, and Makefiles."""
    edits = [
        *STATIC,
        ("-lshapes", "-lshapes\nLibs.private: -lm"),
        ("return root(area);", "void on_area(void); on_area(); return root(area);"),
        ("int main(void)", "void on_area(void) {} int main(void)"),
        (
            "# more",
            "add_library(extra INTERFACE)\ninstall(TARGETS extra EXPORT extra)\n"
            "install(EXPORT extra NAMESPACE Shapes:: DESTINATION lib/cmake/Shapes)",
        ),
        (
            'ShapesTargets.cmake")',
            'ShapesTargets.cmake")\nforeach(part ${Shapes_FIND_COMPONENTS})\n'
            "include(${CMAKE_CURRENT_LIST_DIR}/${part}.cmake)\nendforeach()",
        ),
    ]
    edits += [
        ("void on_area(void) {}", '#include "shapes/test_help.h"\nvoid on_area(void) {}'),
        ("DESTINATION include)", "DESTINATION include PATTERN test_* EXCLUDE)"),
    ]
    more = {
        "include/shapes/draw.h": "#include <no_such_toolkit/canvas.h>\n",
        "include/shapes/test_help.h": "",
    }
    done = checked(tmp_path, "package", *edits, matrix='generator = "Makefiles"', **more)
    assert done.code == 0, done.output
    hooked = dict.fromkeys([TARGET, PC], "skipped")
    assert verdicts_of(done, "package") == {**SOUND, **hooked, "Shapes::extra": "passed"}
    assert "to define on_area" in results_of(done, "package")[TARGET]["message"]


def test_nothing_is_installed_on_the_host_whatever_the_prefix_and_the_destinations(tmp_path):
    host = tmp_path / "host"
    edit = ("# more", f"install(FILES pc.in DESTINATION {host}/etc)")
    done = checked(tmp_path, "package", edit, flags=[f"-DCMAKE_INSTALL_PREFIX={host}/usr"])
    assert verdicts_of(done, "package") == SOUND
    assert not host.exists()


def test_helpers_copies_and_headers_that_are_left_out_on_purpose_are_no_fault(tmp_path):
    lines = """
        include_directories(include)
        add_library(strict INTERFACE)
        add_library(plugin MODULE src/plugin.c)
        target_link_libraries(plugin PRIVATE shapes)
        install(TARGETS strict plugin EXPORT ShapesTargets DESTINATION lib/plugins)
        install(FILES include/shapes/detail/length.h DESTINATION include)
        install(FILES include/shapes/area.h DESTINATION include)
        install(FILES include/shapes/on_linux.h DESTINATION include/shapes RENAME system.h)
        add_executable(tool tool.c)
        """
    left_out = "include PATTERN tool EXCLUDE PATTERN on_linux.h EXCLUDE PATTERN gui.h EXCLUDE)"
    more = {
        "src/plugin.c": "double side_of(double);\ndouble one(void) { return side_of(1); }\n",
        "include/shapes/on_linux.h": "",
        "include/shapes/gui.h": '#include "shapes/gui_export.h"\n',
        "include/shapes/ext/own.h": "",
        "include/tool/options.h": "",
        "tool.c": '#include "tool/options.h"\nint main(void) { return 0; }\n',
    }
    edits = ("# more", lines), ("include/ DESTINATION include)", f"include/ DESTINATION {left_out}")
    done = checked(tmp_path, "package", *edits, flags=["--check", "headers"], **more)
    assert done.code == 0, done.output
    helpers = dict.fromkeys(["Shapes::strict", "Shapes::plugin"], "passed")
    assert verdicts_of(done, "package") == SOUND | helpers
    headers = verdicts_of(done, "headers")
    assert [headers[f"include/shapes/{n}"] for n in ("gui.h", "ext/own.h")] == ["skipped", "passed"]


def test_cmakes_own_use_of_usr_and_a_space_in_a_path_are_no_fault(tmp_path):
    generate = (
        "include(CMakePackageConfigHelpers)\nconfigure_package_config_file(config.in "
        "ShapesConfig.cmake INSTALL_DESTINATION lib/cmake/Shapes)"
    )
    edits = (
        ("configure_file(config.in ShapesConfig.cmake @ONLY)", generate),
        ('include("${', '@PACKAGE_INIT@\ninclude("${'),
    )
    done = checked(tmp_path / "a b", "package", *edits, flags=["-DCMAKE_INSTALL_PREFIX=/usr"])
    assert verdicts_of(done, "package") == SOUND


def test_last_failed_tries_what_a_failed_install_had_blocked(tmp_path):
    second = FAULTS["the .pc file links to nothing"][0]
    checked(tmp_path, "package", *FAULTS["the install fails"][0], *second)
    again = checked(tmp_path, "package", *second, flags=["--last-failed"])
    assert verdicts_of(again, "package") == {**SOUND, PC: "failed"}


def test_the_projects_own_consumers_are_built_and_run_without_the_sources(tmp_path):
    tested = "enable_testing()\n    add_test(NAME uses COMMAND user)"
    peeking = f"target_include_directories(user PRIVATE {tmp_path}/nowhere)"
    more = {
        "good/CMakeLists.txt": CONSUMER.format("test_area.c"),
        "wrong/CMakeLists.txt": CONSUMER.format("wrong.c") + tested,
        "untested/CMakeLists.txt": CONSUMER.format("wrong.c"),
        "private/CMakeLists.txt": CONSUMER.format("private.c") + peeking,
        "wrong.c": "int main(void) { return 3; }\n",
        "private.c": "#include <roots.h>\n",
    }
    matrix = 'consumers = ["good", "wrong", "shapes/untested", "private"]'
    results = results_of(checked(tmp_path, "package", matrix=matrix, **more), "package")
    assert results["good"]["verdict"] == "passed"
    assert results["wrong"]["message"] == "the consumer's tests failed: uses (Failed)"
    assert results["untested"]["message"].startswith("user failed: exit status 3")
    assert "roots.h" in results["private"]["message"]


def test_exported_presets_have_nothing_of_the_checks(tmp_path):
    flags = ["--source", packaged(tmp_path / "shapes"), "--work", tmp_path / "work", "-o", "-"]
    printed = harness("export", "presets", "--check", "package", *flags).stdout
    assert "host-cxxdefault-cpu" in printed
    assert "probes" not in printed and "CMAKE_INSTALL_PREFIX" not in printed


def test_a_project_that_installs_no_package_is_told_so(tmp_path):
    write(tmp_path / "bare/CMakeLists.txt", "cmake_minimum_required(VERSION 3.22)\nproject(b C)")
    done = run(tmp_path, "--source", tmp_path / "bare", "--check", "package")
    assert done.code == 1
    assert "the project installs nothing" in results_of(done, "package")["install"]["message"]


def test_what_a_killed_check_left_hidden_comes_back(tmp_path):
    first = checked(tmp_path, "package")
    home = (tmp_path / "work" / first.cell["id"]).resolve()
    (home / ".harness-hidden").mkdir()
    subprocess.run(
        ["mv", *home.glob("source*"), home / "build", home / ".harness-hidden"], check=True
    )
    again = run(tmp_path, tmp_path / "matrix.toml", "--check", "package")
    assert verdicts_of(again, "package") == SOUND
    assert "Nothing that the build reads has changed" in again.log("build")
