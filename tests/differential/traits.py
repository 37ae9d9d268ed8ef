"""Ways in which a project depends on an input. Each has a test that fails once its input is off.

In the texts, TRAIT stands for the trait's name, and OUT for its own directory outside the project.
A path is relative to the trait's directory in the project, unless it begins with OUT.
"""

import re
from dataclasses import dataclass, field

PROGRAM = "add_executable(TRAIT t.cpp)\nadd_test(NAME TRAIT COMMAND TRAIT)\n"
RETURNS_V = '#include "v.h"\nint main() { return V; }\n'
GOOD, BAD = "#define V 0\n", "#define V 1\n"
HEADERS = (GOOD, BAD)


@dataclass(frozen=True)
class Trait:
    cmake: str
    files: dict = field(default_factory=dict)
    """Each is a text, or a pair of texts for on and off. None stands for no file."""
    env: dict = field(default_factory=dict)
    """Each with its pair of values."""
    needs: str = ""
    is_traceable: bool = True
    """Whether the harness can know all of its inputs, and so may skip steps."""

    @property
    def uses_a_compiler(self):
        return bool(re.search(r"add_executable|check_\w+_cxx", self.cmake))


def verdict_by(condition):
    """A test that CMake decides as it configures."""
    return f"""
        if({condition})
          add_test(NAME TRAIT COMMAND ${{CMAKE_COMMAND}} -E true)
        else()
          add_test(NAME TRAIT COMMAND ${{CMAKE_COMMAND}} -E false)
        endif()
    """


def including(*directories, kind=""):
    return f"{PROGRAM}target_include_directories(TRAIT {kind} PRIVATE {' '.join(directories)})\n"


def with_options(options):
    return f"{PROGRAM}target_compile_options(TRAIT PRIVATE {options})\n"


def if_found(test):
    return f"#if {test}\nint main() {{ return 1; }}\n#else\nint main() {{}}\n#endif\n"


def shell(command):
    return f"add_test(NAME TRAIT COMMAND sh -c [[{command}]])\n"


@dataclass(frozen=True)
class Library:
    """The content of a static library whose function `answer` returns this."""

    answer: int


CALLS = 'extern "C" int answer();\nint main() { return answer(); }\n'
LIBRARIES = (Library(0), Library(1))
FALLS = """int main(int n, char**) {{
  switch (n) {{ case 7: n = 1; {}
  case 8: n = 2; }}
  return n < 0;
}}
"""
ON_HOST = """__host__ __device__ int lanes() {{
#ifdef __CUDA_ARCH__
  return 32;
#else
  return {};
#endif
}}
__global__ void k(int* p) {{ *p = lanes(); }}
int main() {{ return lanes(); }}
"""
CUDA_PROGRAM = PROGRAM.replace(".cpp", ".cu")
CASES = """#include <fstream>
#include <gtest/gtest.h>
struct Listed : testing::Test { void TestBody() override {} };
struct Fails : testing::Test { void TestBody() override { FAIL(); } };
int main(int argc, char** argv) {
  testing::RegisterTest("TRAIT", "a", nullptr, nullptr, "", 0, [] { return new Listed; });
  if (std::ifstream("OUT/more"))
    testing::RegisterTest("TRAIT_more", "b", nullptr, nullptr, "", 0, [] { return new Fails; });
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
"""

COMPILES = {
    "source": Trait(PROGRAM, {"t.cpp": ("int main() { return 0; }", "int main() { return 1; }")}),
    "header": Trait(PROGRAM, {"t.cpp": RETURNS_V, "v.h": HEADERS}),
    "outside_header": Trait(
        including("OUT", kind="SYSTEM"), {"t.cpp": RETURNS_V, "OUT/v.h": HEADERS}
    ),
    "hides_a_system_header": Trait(
        including("include"),
        {
            "t.cpp": "#include <ctime>\nint main() { return !std::time(0); }",
            "include/time.h": (None, ""),
        },
    ),
    "hides_from_a_new_dir": Trait(
        including("OUT/first", "second"),
        {
            "t.cpp": RETURNS_V.replace("v.h", "a/v"),
            "second/a/v": GOOD,
            "OUT/first/a/v": (None, BAD),
        },
    ),
    "hides_beside_its_includer": Trait(
        including("OUT/a", "OUT/b"),
        {
            "t.cpp": RETURNS_V.replace("v.h", "sub/outer.h"),
            "OUT/a/sub/outer.h": '#line 1 "elsewhere/outer.y"\n#include "v.h"\n',
            "OUT/a/sub/v.h": (None, BAD),
            "OUT/b/v.h": GOOD,
        },
    ),
    "has_include": Trait(
        including("OUT"), {"t.cpp": if_found("__has_include(<a/b.h>)"), "OUT/a/b.h": (None, "")}
    ),
    "has_include_in_a_macro": Trait(
        including("OUT"),
        {
            "t.cpp": "#define MY_HAS_INCLUDE(x) __has_include(x)\n"
            + if_found("MY_HAS_INCLUDE(<b.h>)"),
            "OUT/b.h": (None, ""),
        },
    ),
    "has_include_by_a_longer_name": Trait(
        including("OUT"),
        {
            "t.cpp": "#define MY_HAS_INCLUDE __has_include\n" + if_found("MY_HAS_INCLUDE(<b.h>)"),
            "OUT/b.h": (None, ""),
        },
    ),
    "has_include_by_another_name": Trait(
        including("OUT"),
        {
            "t.cpp": "#define MY_HAS_INCLUDE __has_include\n#define HAS MY_HAS_INCLUDE\n"
            + if_found("HAS(<b.h>)"),
            "OUT/b.h": (None, ""),
        },
        is_traceable=False,
    ),
    "has_include_of_a_macro": Trait(
        including("OUT"),
        {"t.cpp": "#define H <b.h>\n" + if_found("__has_include(H)"), "OUT/b.h": (None, "")},
        is_traceable=False,
    ),
    "has_include_after_a_byte_order_mark": Trait(
        including("OUT"),
        {"t.cpp": "\ufeff" + if_found("__has_include(<b.h>)"), "OUT/b.h": (None, "")},
    ),
    "has_include_of_a_parameter": Trait(
        including("OUT"),
        {
            "t.cpp": "#define HAS(x) __has_include(<x>)\n" + if_found("HAS(b.h)"),
            "OUT/b.h": (None, ""),
        },
        is_traceable=False,
    ),
    "has_include_from_another_dir": Trait(
        including("OUT"),
        {
            "t.cpp": "#include <has.h>\n" + if_found("HAS"),
            "OUT/has.h": '#define HAS __has_include("b.h")',
            "b.h": (None, ""),
        },
        is_traceable=False,
    ),
    "define_that_a_pragma_reads": Trait(
        PROGRAM + "target_compile_definitions(TRAIT PRIVATE N=$ENV{TRAIT})",
        {
            "t.cpp": "#pragma pack(N)\nstruct S { char c; int i; };\n"
            "int main() { return sizeof(S) != 5; }"
        },
        env={"TRAIT": ("1", "4")},
        needs="clang",
    ),
    "comment_that_a_warning_reads": Trait(
        with_options("-Werror=implicit-fallthrough"),
        {"t.cpp": (FALLS.format("// fall through"), FALLS.format("// just a remark"))},
        needs="gcc",
    ),
    "response_file": Trait(
        with_options("@OUT/flags"),
        {"t.cpp": "int main() { return V; }", "OUT/flags": ("-DV=0", "-DV=1")},
    ),
    "response_file_within_another": Trait(
        with_options("@OUT/flags"),
        {
            "t.cpp": "int main() { return V; }",
            "OUT/flags": "@OUT/more",
            "OUT/more": ("-DV=0", "-DV=1"),
        },
    ),
    "precompiled_header": Trait(
        f"{PROGRAM}target_precompile_headers(TRAIT PRIVATE OUT/v.h)",
        {"t.cpp": "int main() { return V; }", "OUT/v.h": HEADERS},
        is_traceable=False,
    ),
    "assembler_input": Trait(
        PROGRAM,
        {
            "t.cpp": 'asm(".data\\nbyte_: .incbin \\"OUT/byte\\"\\n.text");\n'
            "extern \"C\" char byte_;\nint main() { return byte_ != '0'; }",
            "OUT/byte": ("0", "1"),
        },
        is_traceable=False,
    ),
    "embed": Trait(
        with_options("-w"),
        {"t.cpp": 'int main() { return 48 !=\n#embed "OUT/byte"\n; }', "OUT/byte": ("0", "1")},
        needs="clang",
        is_traceable=False,
    ),
    "module": Trait(
        f"""{PROGRAM}
        target_sources(TRAIT PRIVATE FILE_SET CXX_MODULES FILES m.cppm)
        target_compile_features(TRAIT PRIVATE cxx_std_20)
        """,
        {
            "t.cpp": "import m;\nint main() { return v; }",
            "m.cppm": tuple(f"export module m;\nexport constexpr int v = {n};" for n in (0, 1)),
        },
        needs="modules",
        is_traceable=False,
    ),
    "cuda_host_branch": Trait(
        CUDA_PROGRAM, {"t.cu": (ON_HOST.format(0), ON_HOST.format(1))}, needs="cuda"
    ),
    "cuda_host_header": Trait(
        f"{CUDA_PROGRAM}target_include_directories(TRAIT PRIVATE OUT second)",
        {
            "t.cu": "#ifndef __CUDA_ARCH__\n#include <v.h>\n#endif\n" + ON_HOST.format("V"),
            "second/v.h": GOOD,
            "OUT/v.h": (None, BAD),
        },
        needs="cuda",
    ),
}

CONFIGURES = {
    "option_default": Trait(
        "foreach(d inner)\nadd_subdirectory(${d}/x)\nendforeach()\n" + verdict_by("NOT TRAIT_OFF"),
        {"inner/x/CMakeLists.txt": ('option(TRAIT_OFF "" OFF)', 'option(TRAIT_OFF "" ON)')},
    ),
    "variable": Trait(verdict_by('"$ENV{TRAIT}" STREQUAL on'), env={"TRAIT": ("on", "off")}),
    "variable_of_a_terminal": Trait(
        verdict_by('"$ENV{TERM_TRAIT}" STREQUAL on'),
        env={"TERM_TRAIT": ("on", "off")},
        is_traceable=False,
    ),
    "exists": Trait(verdict_by("NOT EXISTS OUT/a/b"), {"OUT/a/b": (None, "")}),
    "read": Trait("file(READ OUT/a said)\n" + verdict_by("said"), {"OUT/a": ("1", "0")}),
    "glob": Trait("file(GLOB all OUT/*.txt)\n" + verdict_by("NOT all"), {"OUT/a.txt": (None, "")}),
    "recursive_glob": Trait(
        "file(GLOB_RECURSE all OUT/*.txt)\n" + verdict_by("NOT all"),
        {"OUT/a/b/keep": "", "OUT/a/b/a.txt": (None, "")},
        is_traceable=False,
    ),
    "optional_include": Trait(
        "list(APPEND CMAKE_MODULE_PATH OUT)\ninclude(Extra OPTIONAL)\n" + verdict_by("NOT extra"),
        {"OUT/Extra.cmake": (None, "set(extra ON)")},
    ),
    "template": Trait(
        "configure_file(OUT/v.h.in v.h)\n" + including("${CMAKE_CURRENT_BINARY_DIR}"),
        {"t.cpp": RETURNS_V, "OUT/v.h.in": HEADERS},
    ),
    "find_module": Trait(
        "set(CMAKE_MODULE_PATH ${CMAKE_CURRENT_SOURCE_DIR})\nfind_package(Dep)\n"
        + including("${TRAIT_DIR}"),
        {
            "FindDep.cmake": "find_path(TRAIT_DIR v.h HINTS $ENV{TRAIT})",
            "t.cpp": RETURNS_V,
            "OUT/a/v.h": GOOD,
            "OUT/b/v.h": BAD,
        },
        env={"TRAIT": ("OUT/a", "OUT/b")},
    ),
    "find_path": Trait(
        "find_path(TRAIT_DIR a/TRAIT.h HINTS OUT PATH_SUFFIXES x)\n" + verdict_by("NOT TRAIT_DIR"),
        {"OUT/x/a/keep": "", "OUT/x/a/TRAIT.h": (None, "")},
    ),
    "find_library": Trait(
        "find_library(TRAIT_LIB TRAIT HINTS OUT)\n" + verdict_by("NOT TRAIT_LIB"),
        {"OUT/libTRAIT.a": (None, Library(0))},
    ),
    "find_library_in_a_dir": Trait(
        "find_library(TRAIT_LIB a/libTRAIT.a HINTS OUT)\n" + verdict_by("NOT TRAIT_LIB"),
        {"OUT/a/keep": "", "OUT/a/libTRAIT.a": (None, Library(0))},
    ),
    "find_package": Trait(
        "find_package(TRAIT QUIET PATHS OUT)\n" + verdict_by("NOT TRAIT_FOUND"),
        {"OUT/lib/cmake/TRAIT-1/keep": "", "OUT/lib/cmake/TRAIT-1/TRAITConfig.cmake": (None, "")},
    ),
    "find_package_in_a_new_prefix": Trait(
        "find_package(TRAIT QUIET)\n" + verdict_by("NOT TRAIT_FOUND"),
        {"OUT/new/share/TRAIT/TRAITConfig.cmake": (None, "")},
        env={"TRAIT_ROOT": ("OUT/new", "OUT/new")},
    ),
    "package_file": Trait(
        "find_package(TRAIT PATHS OUT)\n" + verdict_by("fine"),
        {"OUT/TRAITConfig.cmake": ("set(fine 1)", "set(fine 0)")},
    ),
    "copied_data": Trait(
        "file(COPY data DESTINATION .)\n" + shell("test -e data/a"),
        {"data/keep": "", "data/a": ("", None)},
    ),
    "configure_check": Trait(
        "include(CheckIncludeFileCXX)\nset(CMAKE_REQUIRED_INCLUDES OUT)\n"
        "check_include_file_cxx(a/b.h TRAIT_HAS)\n" + verdict_by("NOT TRAIT_HAS"),
        {"OUT/a/keep": "", "OUT/a/b.h": (None, "")},
        is_traceable=False,
    ),
    "program_of_the_configure": Trait(
        "if(UNIX)\nexecute_process(COMMAND sh OUT/tool OUTPUT_VARIABLE said)\nendif()\n"
        + verdict_by("said"),
        {"OUT/tool": "cat OUT/its_own", "OUT/its_own": ("1", "0")},
        is_traceable=False,
    ),
}

BUILDS = {
    "generator": Trait(
        "add_custom_command(OUTPUT v.h COMMAND sh OUT/tool > v.h)\n"
        + including("${CMAKE_CURRENT_BINARY_DIR}")
        + "target_sources(TRAIT PRIVATE v.h)",
        {"t.cpp": RETURNS_V, "OUT/tool": "cat OUT/its_own", "OUT/its_own": HEADERS},
        is_traceable=False,
    ),
    "generated_header_that_hides": Trait(
        "add_custom_target(TRAIT_copy COMMAND cp -r OUT/. made)\n"
        + including("${CMAKE_CURRENT_BINARY_DIR}/made", "second")
        + "add_dependencies(TRAIT TRAIT_copy)",
        {"t.cpp": RETURNS_V, "second/v.h": GOOD, "OUT/v.h": (None, BAD)},
        is_traceable=False,
    ),
    "data_copied_after_a_link": Trait(
        "add_executable(TRAIT t.cpp)\n"
        "add_custom_command(TARGET TRAIT POST_BUILD\n"
        "COMMAND cp ${CMAKE_CURRENT_SOURCE_DIR}/a OUT/b .)\n" + shell("grep 0 a || grep 0 b"),
        {"t.cpp": "int main() {}", "a": ("0", "1"), "OUT/b": ("0", "1")},
        is_traceable=False,
    ),
    "outside_library": Trait(
        f"{PROGRAM}target_link_libraries(TRAIT OUT/liba.a)",
        {"t.cpp": CALLS, "OUT/liba.a": LIBRARIES},
    ),
    "library_that_hides": Trait(
        f"{PROGRAM}target_link_libraries(TRAIT a)\n"
        "target_link_directories(TRAIT PRIVATE OUT/1 OUT/2)",
        {"t.cpp": CALLS, "OUT/1/liba.a": (None, Library(1)), "OUT/2/liba.a": Library(0)},
    ),
    "library_in_two_words": Trait(
        PROGRAM + 'target_link_libraries(TRAIT "-L OUT -l a")',
        {"t.cpp": CALLS, "OUT/liba.a": LIBRARIES},
    ),
    "linker_script": Trait(
        f"{PROGRAM}target_link_libraries(TRAIT OUT/liba.so)",
        {"t.cpp": CALLS, "OUT/liba.so": "INPUT(OUT/x/real.a)", "OUT/x/real.a": LIBRARIES},
        is_traceable=False,
    ),
    "discovered_cases": Trait(
        "find_package(GTest REQUIRED)\ninclude(GoogleTest)\nadd_executable(TRAIT t.cpp)\n"
        "target_link_libraries(TRAIT GTest::gtest)\ngtest_discover_tests(TRAIT)",
        {"t.cpp": CASES, "OUT/more": (None, "")},
        needs="gtest",
        is_traceable=False,
    ),
    "leftovers": Trait(
        shell("test ! -e left && touch left && grep 0 OUT/a"), {"OUT/a": ("0", "1")}
    ),
    "spoilt_data": Trait(
        "file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/a 0)\n"
        + shell("grep 0 a && echo 1 >a && grep 0 OUT/a"),
        {"OUT/a": ("0", "1")},
        is_traceable=False,
    ),
}

TRAITS = COMPILES | CONFIGURES | BUILDS
