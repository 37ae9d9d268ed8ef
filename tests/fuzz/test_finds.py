"""Inputs that once broke a parser. Those of a megabyte took it from minutes to hours."""

import pytest

from fuzz.targets import TARGETS

MANY = 1_000_000
GCC = "#define __GNUC__ 12\n#define __GNUC_MINOR__ 2\n#define __GNUC_PATCHLEVEL__ "
JOB = "FAILED: a.o\nc++ a.cpp\n"
FINDS = {
    "a version that is no number": ("macros", f"{GCC}\x01\n"),
    "a standard that is no number": ("macros", f"{GCC}0\n#define __cplusplus new\n"),
    "blanks inside a macro": ("macros", f"#define A 1{' ' * MANY}2\n"),
    "an indented line": ("first_error", f"{JOB}{' ' * MANY}x"),
    "blanks after the word error": ("first_error", f"{JOB}error{' ' * MANY}x"),
    "a long mangled name": ("first_error", f"{JOB}{'ld' * (MANY // 2)}"),
    "an endless flag": ("diagnostics", f"a.c:1:2: warning: odd [{'-Werror' * 1000}]"),
    "an endless line number": ("diagnostics", f"a.c:{'9' * 30}:2: warning: odd"),
    "a status that is not hexadecimal": ("sanitizers", "wine: Unhandled exception 0xs0004009"),
    "groups within groups": ("ctest_patterns", f"{'(' * 2000}a{')' * 2000}"),
    "an endless pattern": ("ctest_patterns", "[0-9a-\xff]+" * MANY),
    "deep nesting": ("journal", f'{{"a":{"[" * 100_000}\n'),
}


@pytest.mark.parametrize("find", FINDS)
def test_it_is_read_or_refused(tmp_path, find):
    name, text = FINDS[find]
    check, _ = TARGETS[name]
    check(text.encode(), tmp_path)
