"""Small projects with one fault each, and their triage."""

import json

from support import harness, project, run, write

GCC, CLANG = ("--compiler", "gcc"), ("--compiler", "clang19")
BOTH = (*GCC, *CLANG)
STANDARDS = ("--std", "17", "--std", "20")
SOUND = "int f(int x) { return x; }\n"
OVERFLOWS = "int f(int x) { return x > 0 && x + 2000000000 < 0; }\n"
"""f(2000000000) is 1 only as long as the sum wraps."""
SHIFTS = "int f(int x) { int count = 40; return x << count; }\n"
"""f(1) is 256 only without optimisation. gcc's UBSan sees it, which is triage's first check."""
ON_CLANG = "#ifdef __clang__\n{}\n#endif\n"
IN_ORDER = """
static int count;
static int next() { return ++count; }
static int digits(int tens, int ones) { return 10 * tens + ones; }
int f(int) { return digits(next(), next()); }
"""
# gcc 11 and 12 take this for a rotation of eight bits, which it is not for counts of 8 to 15.
ROTATES = """
unsigned char spin(unsigned char bits, unsigned count) {
  return (bits << count) | (bits >> (-count & 7));
}
"""

BRIEF_CXX = """
set(CMAKE_CXX_COMPILER_FORCED ON)
set(CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS} -c")
enable_language(CXX)
unset(CMAKE_CXX_FLAGS)
"""
"""CMake identifies the compiler but links nothing with it, which halves the cost of a configure."""

_LISTS = """
file(GLOB sources src/*.cpp)
add_library(parts OBJECT ${sources})
add_executable(check check.cpp)
target_link_libraries(check parts)
add_test(NAME check COMMAND check)
"""


def lone(directory, fault, holds="f(1) == 1", cmake="", declares="int f(int);", **others):
    """`fault` is src/fault.cpp. The one test asks what `holds`."""
    check = f"{declares}\nint main() {{ return !({holds}); }}\n"
    project(directory, BRIEF_CXX + _LISTS + cmake, languages="NONE", check=check)
    for name, text in {"fault": fault, **others}.items():
        write(directory / "src" / f"{name}.cpp", text)
    return directory


def library(*arguments, **others):
    """The same among sources that are sound, for a triage that has to search for the file."""
    sound = {name: f"int {name}() {{ return 1; }}\n" for name in ("before", "later")}
    return lone(*arguments, **sound | others)


def red_run(scratch, source, *flags, **env):
    result = run(scratch, "--source", source, *flags, **env)
    assert result.code == 1, result.output
    return result


def triage(directory, *flags, **env):
    """Its JSON, with what it printed on the way as `progress`."""
    done = harness("triage", directory, "--json", *flags, **env)
    assert done.returncode == 0, done.stderr
    return {**json.loads(done.stdout), "progress": done.stderr}


def finding(directory, *flags, **env):
    """The only one, with its evidence as one text."""
    result = triage(directory, "--offline", *flags, **env)
    assert result["complete"] and len(result["findings"]) == 1, result
    return {**result["findings"][0], "evidence": "\n".join(result["findings"][0]["evidence"])}
