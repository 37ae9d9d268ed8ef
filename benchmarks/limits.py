"""Times commands on inputs of a usual size and of ten times that, to show that cost is linear."""

import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import Timed, settle, timed

Costs = Iterator[tuple[str, Timed]]
PROJECT = """cmake_minimum_required(VERSION 3.22)
project(p CXX)
enable_testing()
add_test(NAME t COMMAND true)
"""
CASE = '<testcase classname="S" name="c{}" time="0.1"><system-out>{}</system-out></testcase>'
RULES = {
    "overrides": "[[override]]\nwhen = {{ std = 17 }}\ndefines = {{ D{0} = 1 }}\n",
    "includes": "[[include]]\ncell = {{ std = 20, own = 'v{0}' }}\n",
}
# Copying stands in for compiling and linking the programs, which would hide the harness's own cost.
# The command names the compiler for the sake of the audit.
PROGRAMS = """
add_library(broken broken.cpp)
add_executable(blocked main.cpp)
target_link_libraries(blocked broken)
add_subdirectory(copied)
"""
COPIED = """
set(CMAKE_CXX_COMPILER_LAUNCHER "")
set(CMAKE_CXX_COMPILE_OBJECT "cp <SOURCE> <OBJECT> && : <CMAKE_CXX_COMPILER> <FLAGS>")
set(CMAKE_CXX_LINK_EXECUTABLE "cp {true} <TARGET>")
foreach(number RANGE 1 {count})
  add_executable(program${{number}} ../main.cpp)
  add_test(NAME program${{number}} COMMAND program${{number}})
  add_executable(example${{number}} EXCLUDE_FROM_ALL ../main.cpp)
endforeach()
"""


def harness(*arguments: str | Path, code: int = 0) -> Timed:
    return timed([sys.executable, "-m", "harness", *arguments], code=code)


def plan(directory: Path, label: str, text: str) -> Costs:
    (matrix := directory / "matrix.toml").write_text(f"[project]\nsource = '.'\n[axes]\n{text}")
    yield f"plan of {label}", harness("plan", matrix, "--json", "--offline")


def cells(directory: Path, factor: int) -> Costs:
    sizes = {"first": 10 * factor, "second": 10, "third": 100}
    axes = "".join(f"{axis} = {[*range(size)]}\n" for axis, size in sizes.items())
    return plan(directory, "10,000 cells", axes)


def rules(kind: str, directory: Path, factor: int) -> Costs:
    text = "".join(map(RULES[kind].format, range(1000 * factor)))
    return plan(directory, f"1,000 {kind}", f"std = [17]\nown = ['v']\n{text}")


def junit(directory: Path, factor: int) -> Costs:
    with (directory / "junit.xml").open("w") as file:
        file.write("<testsuite>")
        file.writelines(CASE.format(number, "said " * 20) for number in range(50_000 * factor))
        file.write("</testsuite>")
    yield "merge of 50,000 cases", harness("merge", file.name, "--report", directory / "run")


def archive(files: int, size: int, directory: Path, factor: int) -> Costs:
    for number in range(files * factor):
        (data := directory / f"data{number // 100}").mkdir(exist_ok=True)
        (data / str(number)).write_bytes(random.randbytes(size))
    built, work, packed = (directory.with_suffix(end) for end in (".run", ".work", ".tar.gz"))
    harness("run", "--source", directory, "--build-only", "--report", built, "--work", work)
    yield f"pack of {files:,} files of {size:,} bytes", harness("pack", built, "--output", packed)
    yield "test of that archive", harness("test", packed, "--report", built)


def programs(directory: Path, factor: int) -> Costs:
    (directory / "copied").mkdir()
    copied = COPIED.format(true=shutil.which("true"), count=200 * factor)
    (directory / "copied/CMakeLists.txt").write_text(copied)
    (directory / "CMakeLists.txt").write_text(PROJECT + PROGRAMS)
    (directory / "main.cpp").write_text("int main() {}")
    run: list[str | Path] = ["run", "--source", directory]
    run += ["--report", directory.with_suffix(".run"), "--work", directory.with_suffix(".work")]
    for label, text, code in (("", "", 0), (", with a compile error", "error", 1)):
        (directory / "broken.cpp").write_text(text)
        yield f"run of 200 programs{label}", harness(*run, code=code)


def measure(shape: Callable[[Path, int], Costs], factor: int) -> list[tuple[str, Timed]]:
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        (directory := Path(scratch, "project")).mkdir()
        (directory / "CMakeLists.txt").write_text(PROJECT)
        return [*shape(directory, factor)]


def main() -> None:
    settle(2)
    shapes: list[Callable[[Path, int], Costs]] = [cells, *(partial(rules, kind) for kind in RULES)]
    shapes += [junit, partial(archive, 5000, 1000), partial(archive, 5, 10**7), programs]
    for shape in shapes:
        for (label, one), (_, ten) in zip(measure(shape, 1), measure(shape, 10), strict=True):
            both = "".join(f"{each.seconds:7.1f} s{each.megabytes:5.0f} MB" for each in (one, ten))
            print(f"{label:42}{both}{ten.seconds / one.seconds:6.1f} x the time", flush=True)


if __name__ == "__main__":
    main()
