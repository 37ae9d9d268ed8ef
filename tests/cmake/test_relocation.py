"""An object that another cell compiled is the one that this cell would compile."""

import re
import subprocess
from pathlib import Path

import pytest

from harness.cmake import build_tool_path, cell_home, source_copy_in
from harness.cmake.ninja import launchers
from harness.launcher import object_file, storage
from harness.launcher.settings import GNU, LAUNCHER_SETTINGS_VARIABLE, CompilerLauncherSettings
from support import environment, needs_linux, write

pytestmark = needs_linux("ELF objects, and conda-forge's ccache")

HOLDS_ITS_PATH = """
    #include "made.h"
    void use(const char*, int = 0);
    const char* whole() { return __FILE__; }
    void cut(char* to) { __builtin_strcpy(to, __FILE__); }
    void shifted(char* to) { __builtin_strcpy(to, "failed in " __FILE__ " at line 7"); }
    void defined(char* to) { __builtin_strcpy(to, BUILD "/generated"); use(MADE); }
    void caller(const char* file = __builtin_FILE()) { use(file); }
    void call(int* p) { int unused; caller(); use(0, *p + 1); }
"""


class LauncherCell:
    """A cell's directory with one source, which is compiled with the launcher and without it."""

    def __init__(self, scratch, ccache, work, cell, checkout):
        self.home = cell_home(scratch / work, cell)
        self.top = source_copy_in(self.home, Path(checkout))
        self._scratch, self._ccache = scratch, ccache

    def compile(self, compiler, flags, code):
        """Return where the object came from, once it has proved equal to the compiler's own."""
        build = write(self.home / "build/made.h", f'#define MADE "{self.top}/data/file"').parent
        source = write(self.top / "library/a.cpp", code)
        settings = CompilerLauncherSettings(
            home=str(self.home),
            top=str(self.top),
            cache=str(self._scratch / "cache"),
            scans=str(self.home.parent / "scans"),
            compilers={str(Path(compiler).resolve()): (GNU, "one compiler")},
            wrappers={},
            ccache=[str(self._ccache), str(build_tool_path("ninja")), "--version"],
            ccache_variables={"CCACHE_DIR": str(self._scratch / "ccache")},
            recompile=False,
        )
        storage.save(str(self.home / "settings"), vars(settings))
        words = [compiler, *flags.split(), "-Wall", f"-I{build}", f'-DBUILD="{build}"']
        words += ["-MD", "-MF", "a.d", "-o", "a.o", "-c", source]
        env, results = environment(**{LAUNCHER_SETTINGS_VARIABLE: self.home / "settings"}), []
        for command in ([*launchers.launcher_command(), *words], words):
            done = subprocess.run(command, cwd=build, env=env, capture_output=True, check=True)
            results.append(
                (_comparable(build / "a.o", flags), (build / "a.d").read_bytes().split())
            )
            results[-1] += (done.stderr,)
            (build / "a.o").unlink()
        assert results[0] == results[1]
        return Path(settings.log).read_text().splitlines()[-1].split()[0]


def _comparable(file, flags):
    """Return the sections. gcc sorts its debug strings by a hash, so there only paths count."""
    data = bytearray(file.read_bytes())
    sections = [bytes(data[each.start : each.end]) for each in object_file.sections_of(data)]
    if "-g" not in flags.split():
        return sections
    return sorted(
        text for each in sections for text in re.findall(rb"[\w./ -]{8,}", each) if b"/" in text
    )


@pytest.fixture
def cell(tmp_path, installed):
    ccache = installed("ccache") / "bin/ccache"
    # The two work directories differ in length, and pad their cells to the same one.
    scratch = tmp_path / ("x" * max(1, 80 - len(str(tmp_path))))
    return lambda name, work="work", checkout="ours": LauncherCell(
        scratch, ccache, work, name, checkout
    )


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("gcc", "-O0 -g -gz"),
        ("gcc", "-O3"),
        ("gcc", "-O2 -mno-sse"),
        ("gcc", "-O2 -g -fsanitize=address,undefined"),
        ("clang", "-O2 -gdwarf-4"),
        ("clang", "-O2 --target=aarch64-linux-gnu"),
        ("clang", "-O2 --target=arm64-apple-macos"),
    ],
)
def test_a_moved_object_is_the_one_the_compiler_would_make(request, cell, family, flags):
    compiler = request.getfixturevalue(family)["cxx"]
    cells = [cell("one"), cell("another"), cell("one", "some other work", "their checkout")]
    sources = [each.compile(compiler, flags, HOLDS_ITS_PATH) for each in cells]
    assert sources == ["compiled", "reused", "reused"]


@pytest.mark.parametrize(
    "code",
    [
        "constexpr int sum(const char* p) { return *p ? *p + sum(p + 1) : 0; }\n"
        "int f() { return sum(__FILE__); }",
        'const wchar_t* f() { return L"" __FILE__; }',
        "static unsigned hash(const char* p) { unsigned h = 0;\n"
        "#pragma GCC unroll 200\nfor (int n = 0; n < 140; n++) h = h * 33 + p[n]; return h; }\n"
        "unsigned f() { return hash(__FILE__); }",
        "static unsigned mix(const char* p) { unsigned h = 0;\n"
        "#pragma GCC unroll 200\nfor (int n = 0; n < 140; n++) h = h * 33 + p[n]; return h; }\n"
        "static unsigned hash(const char* p) { return mix(p); }\n"
        "static unsigned id(const char* file) { return hash(file) + 1; }\n"
        "unsigned f() { return id(__FILE__); }",
        "static void widen(const char* p, int* __restrict to) {\n"
        "#pragma GCC unroll 200\nfor (int n = 0; n < 140; n++) to[n] = p[n]; }\n"
        "void f(int* to) { widen(__FILE__, to); }",
    ],
)
def test_what_the_compiler_makes_of_the_path_stays_in_its_cell(cell, gcc, code):
    sources = [cell(name).compile(gcc["cxx"], "-O3", code) for name in ("one", "another")]
    assert sources == ["compiled", "compiled"]


@pytest.mark.parametrize(
    ("code", "other"),
    [
        ("int f() { return sizeof __FILE__; }", {"work": "w" * 70}),
        ("int f() { return __builtin_strchr(__FILE__, 'u') - __FILE__; }", {"checkout": "them"}),
        ("int f() { return __builtin_strchr(__FILE__, 'e') - __FILE__; }", {"work": "other"}),
        ("void f(char* to) { __builtin_strcpy(to, __FILE__ + 147); }", {"checkout": "n" * 30}),
    ],
)
def test_cells_that_cannot_take_an_object_share_one_of_their_own(cell, gcc, code, other):
    cells = [cell("one"), cell("one", **other), cell("another", **other)]
    sources = [each.compile(gcc["cxx"], "-O2", code) for each in cells]
    assert sources == ["compiled", "compiled", "reused"]


# AT is the offset of the letters in which the names of two cells' directories differ.
MISREAD = {
    "a plain function without a loop": """
        static int read(const char* p) { return p[AT] + 256 * p[AT + 1]; }
        int f() { return read(__FILE__); }""",
    "a call through a pointer": """
        static unsigned mix(const char* p) { unsigned h = 0;
          for (int n = 0; n < 4; n++) h = h * 33 + p[AT + n]; return h; }
        static unsigned (*const through)(const char*) = mix;
        unsigned f() { return through(__FILE__); }""",
    "a copy of a few characters": "void f(char* to) { __builtin_memcpy(to, &__FILE__[AT], 3); }",
}


@pytest.mark.parametrize("family", ["gcc", "clang"])
@pytest.mark.parametrize("kind", MISREAD)
def test_characters_that_the_optimiser_reads_stay_in_their_cell(request, cell, family, kind):
    compiler, cells = request.getfixturevalue(family)["cxx"], [cell("one"), cell("another")]
    code = MISREAD[kind].replace("AT", str(len(str(cells[0].home.parent)) + 1))
    assert [each.compile(compiler, "-O2", code) for each in cells] == ["compiled", "compiled"]


def test_two_cells_that_agree_by_chance_do_not_answer_for_a_third(cell, gcc):
    cells = [cell("one"), cell("another"), cell("a third")]
    columns = enumerate(zip(*(str(each.home) for each in cells), strict=True))
    at, letter = next((at, last) for at, (*others, last) in columns if last not in others)
    code = f"static bool has(const char* p) {{ return p[{at}] == '{letter}'; }}\n"
    code += "bool f() { return has(__FILE__); }"
    assert [each.compile(gcc["cxx"], "-O2", code) for each in cells] == ["compiled"] * 3
