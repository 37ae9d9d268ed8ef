"""Times a build after an idle edit of a CMake file, beside a fresh configure and the links.

The project is generated. It has a shared library whose sources include standard headers, a header
that CMake configures and headers that the build generates, and several test programs. The peer is
plain CMake in an empty directory, and then plain ninja with nothing to do but the links.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import Timed, settle, timed
from harness.cmake.cell_dir import build_tool_path

MODULES, PROGRAMS, SOURCES_PER_PROGRAM = 8, 8, 4
HEADERS = ("map", "unordered_map", "set", "deque", "list", "sstream", "optional", "algorithm")
LISTS = """cmake_minimum_required(VERSION 3.22)
project(engine VERSION 1.0 LANGUAGES C CXX)
set(CMAKE_CXX_STANDARD 17)
enable_testing()
include(CheckCXXCompilerFlag)
include(CheckIncludeFileCXX)
find_package(Threads REQUIRED)
check_cxx_compiler_flag(-Wextra HAS_WEXTRA)
check_include_file_cxx(unistd.h HAS_UNISTD)
configure_file(config.h.in include/config.h)

file(GLOB kernels RELATIVE ${PROJECT_SOURCE_DIR}/kernels kernels/*)
foreach(kernel ${kernels})
  set(header ${PROJECT_BINARY_DIR}/include/kernels/${kernel}.h)
  add_custom_command(OUTPUT ${header} DEPENDS kernels/${kernel} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/kernels/${kernel} ${header})
  list(APPEND generated ${header})
endforeach()

file(GLOB_RECURSE sources src/*.cpp)
add_library(engine SHARED ${sources} ${generated})
target_include_directories(engine PUBLIC include src ${PROJECT_BINARY_DIR}/include)
target_compile_options(engine PRIVATE -Wall $<$<BOOL:${HAS_WEXTRA}>:-Wextra>)
target_link_libraries(engine PUBLIC Threads::Threads)

file(GLOB programs RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/*)
foreach(program ${programs})
  file(GLOB sources tests/${program}/*.cpp)
  add_executable(${program} ${sources})
  target_link_libraries(${program} engine)
  add_test(NAME ${program} COMMAND ${program})
endforeach()
"""
COMMON = """#pragma once
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>
#include "config.h"
#define CHECK(holds) if (!(holds)) throw std::runtime_error(std::string(__FILE__) + ": " #holds)
"""
MODULE = """#pragma once
#include <{header}>
#include "common.h"
#include "kernels/kernel{module}.h"
"""
SOURCE = """#include "module{module}/module.h"
std::string step{number}(std::vector<std::string> names) {{
  names.push_back(kernel{module} + std::to_string({number}));
  CHECK(names.size() > 1);
  return names.front() + names.back();
}}
"""
TEST = """#include "module{module}/module.h"
std::string step{number}(std::vector<std::string>);
int {function}() {{ CHECK(!step{number}({{"name"}}).empty()); return 0; }}
"""


def generate(source: Path, sources: int) -> None:
    files = {"CMakeLists.txt": LISTS, "include/common.h": COMMON}
    files["config.h.in"] = '#cmakedefine HAS_UNISTD\n#define VERSION "@PROJECT_VERSION@"\n'
    for module, header in enumerate(HEADERS[:MODULES]):
        files[f"kernels/kernel{module}"] = f'constexpr char kernel{module}[] = "code";\n'
        files[f"src/module{module}/module.h"] = MODULE.format(header=header, module=module)
    for number in range(sources):
        text = SOURCE.format(module=(module := number % MODULES), number=number)
        files[f"src/module{module}/step{number}.cpp"] = text
    for number in range(PROGRAMS * SOURCES_PER_PROGRAM):
        program, index = divmod(number, SOURCES_PER_PROGRAM)
        function = f"case{index}" if index else "main"
        text = TEST.format(module=number % MODULES, number=number % sources, function=function)
        files[f"tests/test{program}/{function}.cpp"] = text
    for name, text in files.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)


def build(directory: Path) -> Timed:
    command: list[str | Path] = [sys.executable, "-m", "harness", "run", "--build-only"]
    for flag in ("source", "work", "report"):
        command += [f"--{flag}", directory / flag]
    return timed(command, envs=[{"CCACHE_DIR": str(directory / "ccache")}])


def build_after_an_idle_edit(directory: Path) -> Timed:
    with (directory / "source/CMakeLists.txt").open("a") as file:
        print(f"set(UNUSED {time.time_ns()})", file=file)
    cost = build(directory)
    show = [sys.executable, "-m", "harness", "show", "--json", str(directory / "report")]
    if json.loads(subprocess.check_output(show))["cells"][0]["compiled"]:
        sys.exit("The idle edit made the harness compile.")
    return cost


def configure(directory: Path) -> Timed:
    shutil.rmtree(plain := directory / "plain", ignore_errors=True)
    flags = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={build_tool_path('ninja')}"]
    flags += ["-DCMAKE_BUILD_TYPE=Release"]
    return timed([build_tool_path("cmake"), "-S", directory / "source", "-B", plain, *flags])


def link(directory: Path, cores: int) -> Timed:
    """Time the links in the cell's own tree, which saves compiling the project a second time."""
    (tree,) = (each.resolve() for each in directory.glob("work/*/build"))
    for linked in (tree / "libengine.so", *tree.glob("test?")):
        linked.unlink()
    ninja = [str(build_tool_path("ninja")), "-C", str(tree), f"-j{cores}"]
    planned = subprocess.check_output([*ninja, "-n"], text=True)
    steps = re.findall(r"^\[\d+/\d+\] (\w+)", planned, re.MULTILINE)
    if steps != ["Linking"] * (1 + PROGRAMS):
        sys.exit(f"Plain ninja has more to do than the links: {steps}")
    return timed(ninja)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--sources", type=int, default=200, help="of the library")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a directory that saves the next first build")
    given = parser.parse_args()
    settle(given.cores)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        directory = (given.keep or Path(scratch)).absolute()
        generate(directory / "source", given.sources)
        objects = given.sources + PROGRAMS * SOURCES_PER_PROGRAM
        print(f"{objects} objects on {given.cores} cores.", flush=True)
        print(f"The first build takes {build(directory).seconds:.0f} s.", flush=True)
        rounds = [
            (
                build_after_an_idle_edit(directory),
                configure(directory),
                link(directory, given.cores),
            )
            for _ in range(given.repeats)
        ]
    for label, field in (("wall", "seconds"), ("CPU", "cpu_seconds")):
        ours, cmake, links = (
            statistics.median(getattr(each, field) for each in column)
            for column in zip(*rounds, strict=True)
        )
        peer = f"a fresh configure's {cmake:.2f} s and the links' {links:.2f} s"
        print(f"  {label:5}{ours:6.2f} s {ours / (cmake + links):5.2f} x {peer}")


if __name__ == "__main__":
    main()
