"""An object that another cell compiled is the one that this cell would compile."""

import re
import subprocess
from pathlib import Path

import pytest

from harness.cmake import build_tool_path, cell_home, source_copy_in
from harness.cmake.ninja import launchers
from harness.launcher import object_file, storage
from harness.launcher.path_use import CellPathUse
from harness.launcher.settings import GNU, LAUNCHER_SETTINGS_VARIABLE, CompilerLauncherSettings
from support import environment, needs_linux, write

pytestmark = needs_linux("ELF objects, and conda-forge's ccache")

HOLDS_ITS_PATH = """
    #include "made.h"
    void use(const char*, int = 0);
    const char* whole() { return __FILE__; }
    void cut(char* to) { __builtin_memcpy(to, __FILE__, sizeof __FILE__); }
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
        ('bool f() { return __builtin_strstr(__FILE__, "ours/"); }', {"checkout": "them"}),
        ("int f() { return __builtin_strchr(__FILE__, 'u') - __FILE__; }", {"work": "other"}),
        ("void f(char* to) { __builtin_strcpy(to, __FILE__ + 147); }", {"checkout": "n" * 30}),
    ],
)
def test_cells_that_cannot_take_an_object_share_one_of_their_own(cell, gcc, code, other):
    cells = [cell("one"), cell("one", **other), cell("another", **other)]
    sources = [each.compile(gcc["cxx"], "-O2", code) for each in cells]
    assert sources == ["compiled", "compiled", "reused"]


HASH = "constexpr int hash(const char* p) { return *p; }"
KEY = "struct Key { int h; consteval Key(const char* p) : h(*p) {} };"
USES = {
    'void f() { fail("x", FILE, 1); }': False,
    "void f() { if (x) { log({FILE, 1}, [&] { return 1; }); } }": False,
    "auto data = std::filesystem::path(FILE).parent_path();": False,
    "void f() { out << FILE << ':' << 1'000; }": False,
    "constexpr const char* here = FILE; void f() { fail(here); }": False,
    "constexpr int f(int x) { x ? void() : __assert_fail(FILE); return x; }": False,
    "struct At { constexpr At(const char* f) : f(f) {} }; void g() { at(At(FILE)); }": False,
    f"{HASH} void f() {{ fail(hash(FILE)); }}": True,
    f"{HASH} using string_view = V; void f() {{ fail(hash(string_view{{FILE}})); }}": True,
    f"{HASH} static const char here[] = FILE; int f() {{ return hash(here); }}": True,
    f"{HASH} constexpr auto a = FILE; constexpr auto b = a; int f() {{ return hash(b); }}": True,
    f"{HASH} int f() {{ return hash(std::source_location::current().file_name()); }}": True,
    "constexpr const char* here() { return FILE; }": True,
    "constexpr auto at = std::string_view(FILE).find('.');": True,
    "auto h = [](auto p) { return *p; }; constexpr int x = h(FILE);": True,
    "constexpr std::string_view here{FILE}; void f() { fail(here); }": False,
    f"{HASH} int plain(const char*); int x = hash(plain(FILE));": False,
    f"{HASH} struct Box {{}}; int x = hash(Box{{FILE}});": True,
    "constexpr At here(const char* f = __builtin_FILE()) { return {.file = f}; }": False,
    "constexpr int here(const char* f = __builtin_FILE()) { return f[40]; }": True,
    f"{KEY} static const Key id(FILE);": True,
    f"{KEY} const Key id = FILE;": True,
    f"{KEY} int channel(const Key& key); int f() {{ return channel(FILE); }}": True,
    f"{KEY} int other(const char*); int f() {{ return other(FILE); }}": False,
    "consteval int f(source_location l) { for (auto p = l.file_name(); *p; ++p) {} }": True,
    "constexpr __attribute__((cold)) int h(const char* p) { return *p; } K<h(FILE)> k;": True,
    "constexpr auto name() { return __PRETTY_FUNCTION__; }": True,
    "constexpr int f() { fail(FILE); } __attribute__((global)) void k() { f(); }": True,
    "void f() { if constexpr (a) fail(FILE); if constexpr (b) { out << FILE; } }": False,
    "void f() { fail((enum Level)0, &FILE[12]); }": False,
    "static constexpr Place here{FILE, 1};": False,
    "void f() { const char* file = FILE; fail(file); } int g(char* file) { return *file; }": False,
    "static_assert(check(FILE));": True,
    "int h(const char* p) { return *p ? *p + h(p + 1) : 0; } int x = h(FILE);": True,
    "void stop() { for (;;) {} } void no(const char* p) { stop(); } void f() { no(FILE); }": False,
    "char f() { return FILE[40]; }": True,
    "char f() { return *(FILE + 40); }": True,
    "Named<FILE> x;": True,
    "Named<1, FILE, 2> x;": True,
    'auto x = FILE ""_hash;': True,
    "__attribute__((global)) void k(int x) { if (x) { fail(FILE); } }": True,
    "__attribute__((global)) void k() {} void host() { fail(FILE); }": False,
    'auto x = "work/.name/a.cpp";': True,
}


def use_in(code):
    file = '"/work/.name/c++/a.cpp"'
    text = f"# 1 {file}\n{re.sub(r'(?<!_)FILE', file, code)}"
    return CellPathUse(text.encode(), b"/work/.name", is_clang=True)


@pytest.mark.parametrize("code", USES)
def test_a_use_of_the_path_is_told_from_a_computation_with_it(code):
    assert use_in(code).is_evaluated == USES[code]


SEARCHES = {
    "auto p = strstr(FILE, root);": True,
    "auto p = std::string_view(FILE).find(root);": True,
    "const char* here = FILE; auto p = strchr(here, '.');": True,
    "auto cut(const char* p) { return strstr(p, root); } auto p = cut(FILE);": True,
    "auto p = strrchr(FILE, '/') ? strrchr(FILE, '/') + 1 : FILE;": False,
    "void f() { if (strcmp(a, b)) fail(FILE); }": False,
}


@pytest.mark.parametrize("code", SEARCHES)
def test_a_search_in_the_path_is_noticed(code):
    use = use_in(code)
    assert (use.is_evaluated, use.is_searched) == (False, SEARCHES[code])
