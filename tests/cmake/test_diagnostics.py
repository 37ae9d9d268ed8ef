import pytest

from harness.cmake.diagnostics.first_error import BuildErrorParser, ConfigureErrorParser


def first(reader, text):
    for line in text.splitlines():
        reader.feed(line)
    return reader.first


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            'a.cpp:1:2: warning: bad error: x\n    1 | puts("error: no");\na.cpp:9:1: error: real',
            "a.cpp:9:1: error: real",
        ),
        ("k.cu(3): error #20: no such name", "k.cu(3): error #20: no such name"),
        ("nvcc fatal   : Unknown option", "nvcc fatal : Unknown option"),
        (
            "ld: a.o: in function `main':\na.cpp:(.text+0x5): undefined reference to `f()'\n"
            "collect2: error: ld returned 1 exit status",
            "a.cpp:(.text+0x5): undefined reference to `f()'",
        ),
        ("Traceback:\n  File x\nKeyError: 'op'\n", "a.o: KeyError: 'op'"),
        (
            "CMake Error at a:1 (message):\n  It aborted.\nCall Stack:\n  b:2",
            "CMake Error at a:1 (message): It aborted.",
        ),
        (
            "a.cpp:1:1: sorry, unimplemented: x\na.cpp:2:1: error: y",
            "a.cpp:1:1: sorry, unimplemented: x",
        ),
        ("", "b.cpp:1:1: error: later"),
    ],
)
def test_the_first_real_build_error(output, expected):
    log = (
        "[1/3] Running a step\nerror: harmless, since this step succeeded\n"
        f"[2/3] Building a.o\nFAILED: [code=1] a.o \ng++ -DMESSAGE=error: a.cpp\n{output}\n"
        "[3/3] Building b.o\nFAILED: [code=1] b.o \ng++ b.cpp\nb.cpp:1:1: error: later\n"
    )
    assert first(BuildErrorParser(), log) == expected


def test_a_job_that_fails_in_silence_is_named():
    assert first(BuildErrorParser(), "FAILED: a.o \ng++ a.cpp") == "a.o: failed with no message"


def test_the_first_configure_error_with_its_paragraphs():
    log = (
        "CMake Warning at a:1 (message):\n  ignore\n\nCMake Error at b:2 (message):\n  Needs\n\n"
        "  more.\nCall Stack (most recent call first):\n  c:3\n\nCMake Error at d:4 (x):\n  later\n"
    )
    assert first(ConfigureErrorParser(), log) == "CMake Error at b:2 (message): Needs more."
