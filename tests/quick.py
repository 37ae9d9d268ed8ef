"""Small CMake projects that cost less to configure, for tests that configure again and again."""

from support import project

QUICK = "-DCMAKE_CXX_ABI_COMPILED=ON"
"""This flag does for any C++ project what `quick_project` does."""
_NO_TRIAL = "".join(f"set(CMAKE_{name}_ABI_COMPILED ON)\n" for name in ("C", "CXX", "CUDA"))


def quick_project(directory, body, **arguments):
    """Write a project for which CMake identifies the compilers, but builds no trial program.

    CMake then knows neither the size of a pointer nor the compilers' own search paths, and so
    it cannot link CUDA. Nor can it use a library of the distribution's, so a project that looks
    for GoogleTest must not be a quick one: it would work only on hosts that have none.
    """
    lists = project(directory, body, **arguments) / "CMakeLists.txt"
    text = lists.read_text("utf-8").replace("project(", f"{_NO_TRIAL}project(", 1)
    lists.write_text(text, "utf-8", newline="\n")
    return directory


def bare_project(directory, body):
    """Write a project that compiles nothing, so that CMake examines no compiler."""
    return project(directory, body, languages="NONE")
