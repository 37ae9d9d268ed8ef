"""A project that is made of traits, with its outside files, and the two ways to build it."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from differential.traits import COMPILES, TRAITS, Library
from faulty import BRIEF_CXX
from harness.cmake.cell_dir import build_tool_path
from support import HARNESS, Finished, capture, environment, show

MANNERS = ("plainly", "with an old date", "keeping its date", "by a rename")
_BRIEF_CUDA = "set(CMAKE_CUDA_COMPILER_FORCED ON)\nenable_language(CUDA)\n"


@dataclass(frozen=True)
class Outcome:
    """What the two ways have to agree on."""

    is_green: bool
    passed: frozenset


class World:
    def __init__(self, directory, names, compiler="gcc", harness=HARNESS, *, is_lean=True):
        """In a lean project, CMake examines the compiler no further than the traits need."""
        self.directory, self.names, self.source = directory, list(names), directory / "project"
        self.off = set()
        self.env = {}
        self.last = None
        """The harness's last run."""
        self._harness = harness
        self._has_cuda = any(TRAITS[name].needs == "cuda" for name in names)
        backend = "cuda-sm90" if self._has_cuda else "cpu"
        (directory / "outside").mkdir(parents=True)
        (directory / "matrix.toml").write_text(
            f"[project]\nsource = 'project'\n[axes]\ncompiler = '{compiler}'\n"
            f"backend = '{backend}'\n[[tests]]\ngpus = 0\n"
        )
        top = "cmake_minimum_required(VERSION 3.28)\n"
        if is_lean and not any(TRAITS[name].uses_a_compiler for name in names):
            top += "project(world NONE)\n"
        elif is_lean and all(name in COMPILES and name != "module" for name in names):
            top += f"project(world NONE){BRIEF_CXX}{_BRIEF_CUDA * self._has_cuda}"
        else:
            top += f"project(world CXX {'CUDA' * self._has_cuda})\n"
        directories = "".join(f"add_subdirectory({name})\n" for name in names)
        self.write(self.source / "CMakeLists.txt", f"{top}enable_testing()\n{directories}")
        for name in names:
            (directory / "outside" / name).mkdir()
            self.write(
                self.source / name / "CMakeLists.txt", self._filled(name, TRAITS[name].cmake)
            )
            for path, content in TRAITS[name].files.items():
                if not isinstance(content, tuple):
                    self._put(name, path, content, MANNERS[0])
            self._apply(name, MANNERS[0])

    def flip(self, name, manner=MANNERS[0]):
        """Turn a trait's input off, or on again."""
        self.off ^= {name}
        self._apply(name, manner)

    def write(self, file, content, manner=MANNERS[0]):
        file.parent.mkdir(parents=True, exist_ok=True)
        before = file.stat().st_mtime_ns if file.exists() else 10**18
        target = file.with_name("draft") if manner == "by a rename" else file
        target.write_bytes(_archive(content) if isinstance(content, Library) else content.encode())
        if dated := {"with an old date": before - 10**15, "keeping its date": before}.get(manner):
            os.utime(target, ns=(dated, dated))
        target.replace(file)

    def by_harness(self, *flags):
        report = self.directory / "run"
        command = [
            *self._harness,
            "run",
            "matrix.toml",
            "--report",
            report,
            "--work",
            "work",
            *flags,
        ]
        done = capture(command, cwd=self.directory, env=environment(**self.env))
        assert done.returncode in (0, 1), done.stdout + done.stderr
        self.last = Finished(done.returncode, done.stdout, report, show(report))
        tests = self.last.cell["tests"]
        passed = (test["case"] or test["binary"] for test in tests if test["verdict"] == "passed")
        return Outcome(done.returncode == 0, frozenset(passed))

    def by_plain_cmake(self):
        """Configure, build and test from nothing, with the compilers that the harness last had."""
        build, toolchain = self.directory / "plain", self.last.cell["toolchain"]
        shutil.rmtree(build, ignore_errors=True)
        defines = {"MAKE_PROGRAM": build_tool_path("ninja"), "CXX_COMPILER": toolchain["cxx"]}
        if self._has_cuda:
            defines |= {"CUDA_COMPILER": toolchain["nvcc"], "CUDA_HOST_COMPILER": toolchain["cxx"]}
            defines |= {"CUDA_ARCHITECTURES": 90}
        # The harness may have installed GoogleTest.
        cache = next(self.directory.glob("work/*/build/CMakeCache.txt")).read_text()
        flags = [f"-DGTest_DIR={found}" for found in re.findall(r"GTest_DIR:PATH=(.*)", cache)]
        flags += [f"-DCMAKE_{name}={value}" for name, value in defines.items()]
        configured, built, tested = (
            subprocess.run(command, env=environment(**self.env), capture_output=True, text=True)
            for command in (
                [build_tool_path("cmake"), "-S", self.source, "-B", build, "-GNinja", *flags],
                [build_tool_path("ninja"), "-C", build, "-k0"],
                [build_tool_path("ctest"), "--test-dir", build, "--output-junit", "junit.xml"],
            )
        )
        assert configured.returncode == 0, configured.stderr
        cases = ElementTree.parse(build / "junit.xml").iter("testcase")
        passed = frozenset(case.get("name") for case in cases if case.get("status") == "run")
        return Outcome(built.returncode == tested.returncode == 0, passed)

    def _apply(self, name, manner):
        trait, state = TRAITS[name], int(name in self.off)
        for path, content in trait.files.items():
            if isinstance(content, tuple):
                self._put(name, path, content[state], manner)
        for variable, values in trait.env.items():
            self.env[self._filled(name, variable)] = self._filled(name, values[state])

    def _put(self, name, path, content, manner):
        file = self.source / name / self._filled(name, path)
        if content is None:
            file.unlink(missing_ok=True)
        else:
            filled = content if isinstance(content, Library) else self._filled(name, content)
            self.write(file, filled, manner)

    def _filled(self, name, text):
        outside = (self.directory / "outside" / name).as_posix()
        return re.sub(r"\bOUT\b", lambda _: outside, text.replace("TRAIT", name))


@cache
def _archive(library):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "a.c").write_text(f"int answer(void) {{ return {library.answer}; }}")
        for command in (["cc", "-c", "a.c"], ["ar", "rc", "a.a", "a.o"]):
            subprocess.run(command, cwd=directory, check=True)
        return Path(directory, "a.a").read_bytes()
