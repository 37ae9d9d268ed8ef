import pytest

from properties.readers import diagnostics as parsed


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("my dir/a.cpp:2:35: warning: odd [-Wshadow]", "warning|my dir/a.cpp|2|35|-Wshadow|odd"),
        ("a.cpp:2:3: error: odd [-Werror=shadow]", "error|a.cpp|2|3|-Wshadow|odd"),
        ("a.cpp:2:3: error: odd [-Werror,-Wshadow]", "error|a.cpp|2|3|-Wshadow|odd"),
        ("C:/a.cpp:1:10: fatal error: x.h: No such file", "error|C:/a.cpp|1|10||x.h: No such file"),
        ("\x1b[01ma.c:1:2:\x1b[m \x1b[01;35mwarning: \x1b[modd", "warning|a.c|1|2||odd"),
        (r"C:\P (x86)\a.h(7): warning C4996: 'f': no", r"warning|C:\P (x86)\a.h|7||C4996|'f': no"),
        ("a.cpp(7,3): fatal error C1083: Cannot open", "error|a.cpp|7|3|C1083|Cannot open"),
        ("cl : Command line warning D9002 : ignoring", "warning||||D9002|ignoring"),
        ("a.cpp.obj : error LNK2019: unresolved f", "error||||LNK2019|unresolved f"),
        ('k.cu(3): warning #177-D: variable "u"', 'warning|k.cu|3||#177-D|variable "u"'),
        ("nvcc fatal   : Unknown option", "error|||||Unknown option"),
        ("ptxas /tmp/k.ptx, line 5; error   : Illegal", "error|||||Illegal"),
        ("cc1plus: warning: not for C++", "warning|||||not for C++"),
        (
            "/usr/bin/ld: a.o: in function `main':\na.cpp:(.text+0x5): undefined reference to `f'\n"
            "collect2: error: ld returned 1 exit status",
            "error|a.cpp||||undefined reference to `f'",
        ),
        (
            "/bin/ld: /s/a.c:4: undefined reference to f",
            "error|/s/a.c|4|||undefined reference to f",
        ),
        ("/bin/ld: l.so: undefined reference to f", "error|l.so||||undefined reference to f"),
        ("a.c:(.text+0x9): warning: `gets' is bad", "warning|a.c||||`gets' is bad"),
        ("/usr/bin/ld: cannot find -lm2", "error|||||cannot find -lm2"),
        ("/usr/bin/ld: warning: a.o: executable stack", "warning|||||a.o: executable stack"),
        (
            "ld.lld: error: undefined symbol: g()\n>>> referenced by a.cpp:4 (/s/a.cpp:4)\n"
            ">>>               a.o:(main)\nclang++: error: linker command failed with exit code 1",
            "error|/s/a.cpp|4|||undefined symbol: g()",
        ),
    ],
)
def test_each_tool_is_understood(output, expected):
    (one,) = parsed(output)
    fields = one.severity, one.file, one.line, one.column, one.flag, one.message
    assert "|".join(str(field or "") for field in fields) == expected


def test_each_has_what_leads_to_it_its_source_and_its_notes():
    texts = [
        "In file included from a.cpp:1:\nh.h: In function 'void f()':\n"
        'h.h:1:45: warning: first\n    1 | puts("b.c:1:1: error: no");\n      | ^\n'
        "In file included from a.cpp:2:\ng.h:1:34: note: declared here\n    1 | int f;",
        "a.cpp: In instantiation of 'int f(T)':\na.cpp:4:63:   required from here\n"
        "a.cpp:2:52: warning: second\nint without_a_margin;\n^~~",
    ]
    found = parsed("\n".join(["a.cpp", *texts, "2 warnings generated.", "make: warning: -j1"]))
    assert [each.text for each in found] == texts


def test_a_flood_is_cut_and_says_so():
    notes = "a.cpp:1:1: note: candidate\n" * 500
    (one,) = parsed(f"a.cpp:1:1: warning: {'T<' * 100_000} [-Wlong]\n{notes}")
    assert (one.flag, one.text[-5:]) == ("-Wlong", "[cut]")
    assert len(one.message) + len(one.text) < 4000
