"""The compiler shows which code only holds its path, and which may read the path's characters."""

import subprocess

import pytest

from harness.launcher.command import CompilerInvocation
from harness.launcher.proof.opaque_path import PathMentions
from harness.launcher.proof.probe import characters_that_matter
from harness.launcher.settings import GNU, CompilerLauncherSettings
from support import needs_linux, write

pytestmark = needs_linux("gcc's and clang's flags")

HEAD = """
    void fail(const char*, int = 0);
    struct At { const char* file; int line; };
    inline int first(const char* p) { return *p; }
    constexpr int sum(const char* p) { return *p ? *p + sum(p + 1) : 0; }
"""
HOLDS = """
    const char* whole() { return __FILE__; }
    void straight() { fail("in " __FILE__ ":", __LINE__); fail(&__FILE__[12]); }
    static void report(At at) { fail(at.file, at.line); }
    void in_a_record() { report({__FILE__, __LINE__}); }
    constexpr At table[] = {{__FILE__, 1}, {"other", 2}};
    void from_a_table(int n) { report(table[n]); }
    void by_default(const char* file = __builtin_FILE()) { fail(file); }
    void in_a_lambda() { [file = __FILE__] { fail(file); by_default(); }(); }
    int measured() { return sizeof __FILE__ + __builtin_strlen(__FILE__); }
    int beside(const char* other) { fail(__FILE__); return first(other) + first("other"); }
"""
READS = {
    "a subscript": "int f() { return __FILE__[40]; }",
    "a constant": "constexpr int n = sum(__FILE__); int f() { return n; }",
    "a constant function": "int f() { return sum(__FILE__) % 2; }",
    "an array": "int f() { char p[] = __FILE__; return p[40]; }",
    "a wide string": 'auto f() { return L"" __FILE__; }',
    "a wide load": "long f() { long n; __builtin_memcpy(&n, __FILE__, sizeof n); return n; }",
    "a record's bytes": "struct S { int a[9], b; }; int f() { S s;\n"
    "__builtin_memcpy(&s, __FILE__, sizeof s); return s.b; }",
    "a union": "union U { char c[400]; struct { long a, b; } s; }; long f() { U u;\n"
    "__builtin_strcpy(u.c, __FILE__); return u.s.b; }",
    "a copy": "int f() { char p[400]; __builtin_strcpy(p, __FILE__); return p[40]; }",
    "a result": "static auto here() { return __FILE__; } int f() { return first(here()); }",
    "a field": "int f() { At at{__FILE__, 1}; At* p = &at; return first(p->file); }",
    "an argument that is written": "static void get(const char** to) { *to = __FILE__; }\n"
    "int f() { const char* p; get(&p); return *p; }",
    "a table": "static const At all[] = {{__FILE__, 1}}; static const At* const one = all;\n"
    "int f(int n) { return *one[n].file; }",
    "a local table": "int f(int n) { const char* all[40] = {" + "__FILE__, " * 40 + "};\n"
    "return *all[n]; }",
    "a variable": "static const char* kept; static void keep(const char* p) { kept = p; }\n"
    "static int use() { return *kept; } int f() { keep(__FILE__); return use(); }",
    "a constructor": "struct K { int n; K(const char* p) : n(*p) {} }; K k(__FILE__);",
    "a lambda": "int f() { auto p = __FILE__; return [=] { return *p; }(); }",
    "a choice": 'int f(bool b) { return *(b ? __FILE__ : "") + 1; }',
    "a pointer to a function": "static int with(int (*g)(const char*)) { return g(__FILE__); }\n"
    "int f() { return with(first); }",
    "a virtual function": "struct B { virtual int g(const char* p) { return *p; } };\n"
    "static int with(B& b) { return b.g(__FILE__); } int f() { B b; return with(b); }",
    "a virtual result": "struct B { virtual const char* g() { return __FILE__; } };\n"
    "static int with(B& b) { return *b.g(); } int f() { B b; return with(b); }",
    "a number": "int f() { auto n = (unsigned long)__FILE__; return *(const char*)(n + 40); }",
    "a search": 'bool f() { return __builtin_strstr(__FILE__, "ours"); }',
    "a default argument": "inline int g(const char* p = __builtin_FILE()) { return p[40]; }\n"
    "int f() { return g(); }",
    "a branch for constants": "int slow(const char*); constexpr int g(const char* p) {\n"
    "return __builtin_is_constant_evaluated() ? p[40] : slow(p); } int n = g(__FILE__);",
    "a union in a register": "union U { long n; const char* p; }; int g(U u) { return *u.p; }\n"
    "int f() { U u; u.p = __FILE__; return g(u); }",
    "two variables with one name": "int f() { const char* p = __FILE__; auto q = p;\n"
    "{ char p = q[40]; if (p == 'b') return 1; } return 0; }",
    "a part of the path": 'const char* f() { return "zxwvrqpnmk/a.cpp"; }',
}
GOOGLETEST = """
    #include <gtest/gtest.h>
    TEST(Plain, Case) { std::string text = "ab"; SCOPED_TRACE(1); EXPECT_EQ(text[0], 'a'); }
    struct Each : testing::TestWithParam<int> { std::string text = "ab"; };
    TEST_P(Each, Case) { ASSERT_TRUE(text[GetParam()]); }
    INSTANTIATE_TEST_SUITE_P(All, Each, testing::Values(0, 1));
"""
STRINGS = "#include <string>\n"
READS_WITH_THE_LIBRARY = {
    "a string": STRINGS + 'int f() { return (std::string(__FILE__) + ":")[40]; }',
    "a part of a string": STRINGS + "auto f() { return std::string(__FILE__, 9); }",
    "a range": "#include <filesystem>\n"
    "auto f() { auto p = __FILE__; return std::filesystem::path(p, p + 9); }",
    "a source_location": "#include <source_location>\n"
    "int f() { return std::source_location::current().file_name()[40]; }",
}


@pytest.fixture(params=["gcc", "clang"])
def probe(request, tmp_path):
    """Return a function that gives the characters that matter to some code, or None for all."""
    compiler, home = request.getfixturevalue(request.param)["cxx"], tmp_path / "zxwvrqpnmk"
    settings = CompilerLauncherSettings(
        **dict.fromkeys(("home", "top", "cache", "scans"), str(home)),
        **dict.fromkeys(("compilers", "wrappers", "ccache_variables"), {}),  # noqa: RUF024
        ccache=[],
        recompile=False,
    )

    def characters(code, *flags):
        flags = flags or ("-std=c++20", "-include", str(write(tmp_path / "head.h", HEAD)))
        words = [compiler, "-O2", *flags, "-c", str(write(home / "a.cpp", code)), "-o", "a.o"]
        return characters_that_matter(CompilerInvocation(words, settings, GNU, "compiler"))

    return characters


def test_code_that_only_passes_the_path_on_is_proved_to(probe):
    assert probe(HOLDS) == b"%"


def test_so_is_c(probe):
    code = """void fail(const char*); int f(char* to) {
        static struct { const char* file; } here = {__FILE__};
        __builtin_strcpy(to, __FILE__); fail(here.file); return %s; }"""
    assert [probe(code % each, "-x", "c") for each in ("0", "here.file[40]")] == [b"%", None]


def test_so_are_messages_that_the_standard_library_puts_together(probe):
    code = """
        #include <source_location>
        #include <stdexcept>
        #include <string>
        void f(int n) { throw std::runtime_error(std::string(__FILE__) + ":" + std::to_string(n)); }
        void g() { fail(std::source_location::current().file_name()); }
    """
    assert probe(code) == b"%"


def test_so_are_googletests_sources(probe, installed):
    assert probe(GOOGLETEST, "-std=c++17", f"-I{installed('gtest') / 'include'}") == b"%"


def test_googletests_own_macros_need_no_probe(tmp_path, gcc, installed):
    source = write(tmp_path / "zxwvrqpnmk/a.cpp", GOOGLETEST)
    text = subprocess.check_output([gcc["cxx"], "-E", f"-I{installed('gtest')}/include", source])
    mentions = PathMentions(text, bytes(source.parent), is_clang=True)
    assert (mentions.is_named, mentions.needs_proof) == (True, False)


def test_a_search_for_one_character_makes_only_its_places_matter(probe):
    assert probe("void f() { fail(__builtin_strrchr(__FILE__, '/') + 1); }") == b"%/"


@pytest.mark.parametrize("kind", READS | READS_WITH_THE_LIBRARY)
def test_no_read_of_the_characters_is_missed(probe, kind):
    code = (READS | READS_WITH_THE_LIBRARY)[kind]
    assert probe(code) is None
    if kind in READS and "__FILE__" in code:
        # The answer is not that of a mistake in the code.
        assert probe(code.replace("__FILE__", f'"{"x" * 99}"')) == b"%"


@pytest.mark.parametrize(
    ("code", "is_named", "needs_proof"),
    [
        ("int f();", False, False),
        (
            'void f() { __assert_fail ("x", FILE, 1, __extension__ __PRETTY_FUNCTION__); }',
            True,
            False,
        ),
        ('void f() { __assert_fail ("x", FILE + FILE[9], 1, 0); }', True, True),
        ('void __assert_fail(T a) {} void f() { __assert_fail ("x", FILE, 1, 0); }', True, True),
        ('__attribute__((device)) void f() { __assert_fail ("x", FILE, 1, 0); }', True, True),
        ("void f() { fail(FILE); }", True, True),
        ("auto at = ::testing::internal::CodeLocation(FILE, 1);", True, False),
        ("auto at = ::testing::internal::CodeLocation(cut(FILE, 1), 1);", True, True),
        ("auto h = ::testing::internal::AssertHelper(a::b, FILE, 1, FILE);", True, True),
        ("auto f() { return __PRETTY_FUNCTION__; }", True, True),
    ],
)
def test_only_code_that_could_read_the_path_is_probed(code, is_named, needs_proof):
    text = f"# 1 FILE\n{code}".replace("FILE", '"/work/name/a.cpp"')
    mentions = PathMentions(text.encode(), b"/work/name", is_clang=True)
    assert (mentions.is_named, mentions.needs_proof) == (is_named, needs_proof)


def test_code_that_asks_what_is_folded_is_not_shared(probe):
    code = "int slow(const char*); int f() {{ return {} ? sum(__FILE__) : slow(__FILE__); }}"
    assert probe(code.format("__builtin_constant_p(sum(__FILE__))")) is None
    assert probe(code.format("false")) == b"%"
