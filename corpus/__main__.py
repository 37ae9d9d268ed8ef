"""Runs Debian's source packages through the harness, and compares with a serial CTest."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from threading import Event
from typing import Any

from corpus import reference
from harness.cache.apt import AptClient
from harness.system.files import cache_dir

PROJECTS = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())
GREEN = ("passed", "skipped", "disabled", "flaky")


def fetch(name: str, directory: Path, apt: AptClient) -> Path:
    home = directory / "sources" / name
    if not (found := list(home.glob("*/CMakeLists.txt"))):
        home.mkdir(parents=True, exist_ok=True)
        apt.get("source", name, into=home)
        found = list(home.glob("*/CMakeLists.txt"))
    return found[0].parent


def missing_packages(names: Sequence[str]) -> list[str]:
    wanted = {"dpkg-dev", *(package for name in names for package in PROJECTS[name]["packages"])}
    asked = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n"]
    lines = subprocess.check_output(asked, text=True).splitlines()
    return sorted(wanted - {line.split()[0] for line in lines if line.endswith(" installed")})


def contents(source: Path) -> dict[Path, object]:
    def of(path: Path) -> object:
        content = hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
        return content, path.lstat().st_mode, path.lstat().st_mtime_ns

    return {path: of(path) for path in [source, *source.rglob("*")]}


def harness(*arguments: str | Path) -> str:
    command = [sys.executable, "-m", "harness", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout


def differences(
    cell: Mapping[str, Any], failed: str | None, tests: Sequence[reference.Test]
) -> Iterator[str]:
    plain = "passed" if all(test.passed for test in tests) else "failed"
    if cell["status"] != (status := f"{failed}-failed" if failed else plain):
        yield f"the cell is {cell['status']} ({cell['reason']}), not {status}"
    ours: dict[str, dict[str | None, str]] = {}
    for result in cell["tests"]:
        if result["cause"] != "unregistered":
            ours.setdefault(result["binary"], {})[result["case"]] = result["verdict"]
    for test in tests:
        verdicts = ours.pop(test.name, None) or ours.pop(test.program, None)
        if verdicts is None:
            yield from [] if failed and not test.passed else [f"{test.name} has no result"]
            continue
        if all(verdict in GREEN for verdict in verdicts.values()) != test.passed:
            yield f"{test.name} {'passes' if test.passed else 'fails'} under CTest"
        ran = {case: v for case, v in verdicts.items() if case and v != "disabled"}
        if test.count is not None and len(ran) != test.count:
            yield f"{test.name} has {len(ran)} cases, not {test.count}"
        for case in sorted({*ran, *test.cases}) if ran and test.cases else ():
            here = "passed" if ran.get(case) == "flaky" else ran.get(case)
            if here != test.cases.get(case) and (test.passed or case in test.cases):
                yield f"{test.name} {case} is {here}, not {test.cases.get(case)}"
    yield from (f"{binary} is unknown to CTest" for binary in ours)


def plain_defines(project: Mapping[str, Any], cell: Mapping[str, Any]) -> dict[str, str]:
    cxx = Path(cell["toolchain"]["cxx"])
    defines = {
        "CMAKE_CXX_COMPILER": str(cxx),
        "CMAKE_C_COMPILER": cell["toolchain"]["cc"],
        "CMAKE_CXX_STANDARD": str(cell["axes"]["std"]),
        "CMAKE_BUILD_TYPE": "Debug",
    }
    if cxx.is_relative_to(cache_dir()):
        defines["CMAKE_BUILD_RPATH"] = str(cxx.parents[1] / "lib")
    tests = {project["tests"]: "ON"} if "tests" in project else {}
    return {**defines, **tests, **project.get("defines", {})}


def check(name: str, source: Path, directory: Path, axes: Sequence[str]) -> list[str]:
    project, report = PROJECTS[name], directory / "runs" / name
    flags = [f"-D{define}={value}" for define, value in project.get("defines", {}).items()]
    before, started = contents(source), time.monotonic()
    harness("run", "--source", source, "--axis", "config=Debug", *axes, *flags, "--report", report)
    print(f"{source.name}: {time.monotonic() - started:.0f} s, recorded in {report}", flush=True)
    problems = [] if contents(source) == before else [f"{name}: its sources were changed"]
    for cell in json.loads(harness("show", report, "--json"))["cells"]:
        if "mismatch" in project:
            expected = cell["status"] == "mismatch" and project["mismatch"] in cell["reason"]
            found = [] if expected else [f"the cell is {cell['status']}, not a mismatch"]
        elif cell["toolchain"] and cell["toolchain"]["cxx"]:
            plain = reference.results(source, plain_defines(project, cell), directory / "reference")
            found = list(differences(cell, *plain))
        else:
            found = [f"the cell is {cell['status']}: {cell['reason']}"]
        outcome = f"{len(found)} differences" if found else "as expected"
        print(f"  {cell['id']:34}{cell['status']:14}{len(cell['tests']):4} results, {outcome}")
        problems += [f"{name} {cell['id']}: {text}" for text in found]
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s corpus --", description=__doc__)
    parser.add_argument("projects", nargs="*", default=list(PROJECTS))
    parser.add_argument("--compiler", nargs="+", default=["gcc", "clang"])
    parser.add_argument("--std", nargs="+", default=["17", "20"])
    parser.add_argument("--directory", type=Path, default=cache_dir() / "corpus")
    given = parser.parse_args()
    if unknown := set(given.projects) - set(PROJECTS):
        parser.error(f"{min(unknown)} is not in the corpus. Choose from {', '.join(PROJECTS)}.")
    if not AptClient.is_available():
        parser.error("the corpus is of Debian 12's packages. Run it there, or in its container.")
    if missing := missing_packages(given.projects):
        install = ["apt-get", "install", "--yes", "--no-install-recommends", *missing]
        if os.geteuid():
            parser.error(f"packages are missing. Run: sudo {' '.join(install)}")
        subprocess.run(["apt-get", "update", "-qq"])
        subprocess.run(install, check=True)
    directory = given.directory.resolve()
    (directory / "reference").mkdir(parents=True, exist_ok=True)
    axes = [f"--{axis}={value}" for axis in ("compiler", "std") for value in vars(given)[axis]]
    with AptClient(Event(), sources=True) as apt:
        sources = {name: fetch(name, directory, apt) for name in given.projects}
    problems = [text for name, s in sources.items() for text in check(name, s, directory, axes)]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
