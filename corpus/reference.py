"""What plain CMake, ninja and a serial CTest make of a project."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

from harness.cmake.cell_dir import build_tool_path
from harness.system.files import digest

_GTEST_CASE = re.compile(r"^\[ +(OK|FAILED|SKIPPED) +\] ([\w/.]+).* \(\d+ ms\)$", re.M)
_CATCH_TOTAL = re.compile(r"assertions? in (\d+) test cases?|^test cases: +(\d+)", re.M)
_VERDICTS = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}


@dataclass(frozen=True)
class Test:
    name: str
    program: str
    passed: bool
    cases: dict[str, str]
    """Verdicts, where its output is GoogleTest's."""
    count: int | None
    """Of its cases, where its output is Catch2's."""


def results(source: Path, defines: Mapping[str, str], kept: Path) -> tuple[str | None, list[Test]]:
    """The stage that failed, if one did, and the tests. The answer is kept, as it takes minutes."""
    memo = kept / f"{source.name}-{digest([defines, build_tool_path('cmake').stat().st_size])}.json"
    if not memo.exists():
        with tempfile.TemporaryDirectory(prefix="reference-") as scratch:
            failed, tests = _run(source, defines, Path(scratch), memo.with_suffix(".log"))
        memo.write_text(json.dumps([failed, [asdict(test) for test in tests]]))
    failed, stored = json.loads(memo.read_text())
    return failed, [Test(**test) for test in stored]


def _run(
    source: Path, defines: Mapping[str, str], scratch: Path, log: Path
) -> tuple[str | None, list[Test]]:
    copy, build, report = scratch / source.name, scratch / "build", scratch / "report.xml"
    shutil.copytree(source, copy, symlinks=True)
    env = {**os.environ, "TMPDIR": str(scratch), "TEST_TMPDIR": f"{scratch}/"}
    env["CMAKE_POLICY_VERSION_MINIMUM"] = "3.5"

    with log.open("w") as output:

        def call(name: str, *arguments: str | Path) -> bool:
            command = [build_tool_path(name), *arguments]
            return not subprocess.run(command, env=env, stdout=output, stderr=output).returncode

        settings = {**defines, "CMAKE_MAKE_PROGRAM": str(build_tool_path("ninja"))}
        flags = [f"-D{name}={value}" for name, value in settings.items()]
        if not call("cmake", "-S", copy, "-B", build, "-G", "Ninja", *flags):
            return "configure", []
        failed = None if call("ninja", "-C", build, "-k", "0") else "build"
        whole = [f"--test-output-size-{which}=100000000" for which in ("passed", "failed")]
        call("ctest", "--test-dir", build, "--output-junit", report, *whole)
    listing = subprocess.check_output([build_tool_path("ctest"), "--show-only=json-v1"], cwd=build)
    programs = {t["name"]: t.get("command", [""])[0] for t in json.loads(listing)["tests"]}
    cases = ElementTree.parse(report).iter("testcase")
    return failed, [_test(case, programs) for case in cases]


def _test(case: ElementTree.Element, programs: Mapping[str, str]) -> Test:
    output, name = case.findtext("system-out", ""), case.attrib["name"]
    total = _CATCH_TOTAL.search(output)
    return Test(
        name=name,
        program=Path(programs[name]).name,
        passed=case.get("status") == "run",
        cases={each: _VERDICTS[word] for word, each in _GTEST_CASE.findall(output)},
        count=int(total[1] or total[2]) if total else None,
    )
