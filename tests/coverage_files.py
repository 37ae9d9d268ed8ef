"""Reads a run's coverage files, and what gcovr itself reports on a plain build."""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

from harness.cmake import build_tool_path

ON = "[[override]]\noptions = { coverage = true }\n"


def cobertura(run_dir):
    """The checkout, and the hits of each line of each file."""
    root = ElementTree.parse(run_dir / "coverage/cobertura.xml").getroot()
    files = {
        each.get("filename"): {int(n.get("number")): int(n.get("hits")) for n in each.iter("line")}
        for each in root.iter("class")
    }
    return Path(root.findtext("sources/source")), files


def lcov(run_dir):
    files = {}
    for line in (run_dir / "coverage/lcov.info").read_text().splitlines():
        key, _, value = line.partition(":")
        if key == "SF":
            lines = files[Path(value)] = {}
        elif key == "DA":
            lines.update([map(int, value.split(","))])
    return files


def hits(run_dir):
    """The hits of each line, on which both files have to agree."""
    checkout, files = cobertura(run_dir)
    assert lcov(run_dir) == {checkout / name: lines for name, lines in files.items()}
    return files


def plain_gcovr(source, build, cxx, gcov, *defines, programs=None):
    """Build and test without the harness. `programs` is a glob, for tests that CTest lacks."""

    def call(*words, cwd=None):
        subprocess.run([*map(str, words)], cwd=cwd, check=True, capture_output=True)

    cmake, ninja, ctest = map(build_tool_path, ("cmake", "ninja", "ctest"))
    given = [f"MAKE_PROGRAM={ninja}", f"CXX_COMPILER={cxx}", "CXX_FLAGS=--coverage"]
    given += ["BUILD_TYPE=Debug", "CXX_SCAN_FOR_MODULES=OFF"]
    call(cmake, "-GNinja", "-S", source, "-B", build, *(f"-DCMAKE_{d}" for d in given), *defines)
    call(ninja, "-C", build)
    for program in sorted(build.glob(programs)) if programs else [ctest]:
        call(program, cwd=build)
    flags = ["--gcov-executable", gcov, "--gcov-ignore-errors", "source_not_found"]
    flags += ["--root", source, "--gcov-object-directory", build, "--json", "report.json"]
    call(sys.executable, "-m", "gcovr", *flags, build, cwd=build)
    files = defaultdict(Counter)
    for file in json.loads((build / "report.json").read_bytes())["files"]:
        for line in file["lines"]:
            if not line.get("gcovr/excluded"):
                files[file["file"]].update({line["line_number"]: line["count"]})
    return {name: dict(lines) for name, lines in files.items()}
