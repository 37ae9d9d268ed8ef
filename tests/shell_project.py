"""A project that compiles nothing, whose tests are lines of shell."""

from support import needs_posix, skip_by, write


def shell_tests(directory, cmake="", **tests):
    """Each keyword is a test, in CTest's order. `cmake` follows them."""
    skip_by(needs_posix("sh"))
    lines = ["cmake_minimum_required(VERSION 3.22)", "project(small NONE)", "enable_testing()"]
    lines += [f"add_test(NAME {name} COMMAND sh -c [=[{line}]=])" for name, line in tests.items()]
    return write(directory / "source" / "CMakeLists.txt", "\n".join([*lines, cmake])).parent
