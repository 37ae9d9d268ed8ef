"""JUnit files and archives: refused with little memory past their limits, and linear below."""

import gzip
import random
import subprocess
import tarfile
from dataclasses import dataclass

import pytest

from harness.report import junit_reading
from support import HARNESS, needs_linux, project, python, run

pytestmark = needs_linux("a cap on memory")
CAP = 400 * 10**6
MANIFEST = b'{"format": 1, "source": {"path": "/s"}, "shard": null, "system": "", "errors": [], "cells": []}'  # noqa: E501
# In a small process, since a child's peak memory starts at its parent's.
MEASURE = """
    import resource
    if cap := int(sys.argv[1]):
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    code = subprocess.call(sys.argv[2:], stdout=subprocess.DEVNULL)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
    sys.exit(code)
"""


@dataclass
class Cost:
    code: int
    said: str
    seconds: float
    megabytes: float


def cost(command, file, *flags, cap=0):
    """In CPU time and peak memory, which `pytest -s` shows."""
    measuring = python(MEASURE, cap, *HARNESS, command, file, *flags)
    done = subprocess.run(measuring, cwd=file.parent, capture_output=True, text=True)
    seconds, megabytes = map(float, done.stdout.split())
    print(f"\n{command} {file.name}: {seconds:.1f} s, {megabytes:.0f} MB", end=" ")
    return Cost(done.returncode, done.stderr, seconds, megabytes)


def refusal(command, file):
    done = cost(command, file, "--report", "run", cap=CAP)
    assert done.code == 2, done.said
    assert f"{file} is beyond the limits" in done.said
    return done.said


def test_a_junit_file_that_is_too_large(tmp_path):
    with (file := tmp_path / "a.xml").open("wb") as opened:
        opened.truncate(10 * CAP)
    assert "larger than 250 MB" in refusal("merge", file)


@pytest.mark.parametrize(
    ("element", "said"), [("<a>", "more than 100 deep"), ("<a b=''/>", "3,000,000 elements")]
)
def test_a_junit_file_with_too_many_elements(tmp_path, element, said):
    (file := tmp_path / "a.xml").write_text("<testsuite>" + element * junit_reading.MOST_ELEMENTS)
    assert said in refusal("merge", file)


def member(name, content=b"", *, size=None, type=tarfile.REGTYPE):
    head = tarfile.TarInfo(name)
    head.size, head.type = size or len(content), type
    return head.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % 512)


SOUND = member("manifest.json", MANIFEST)
ARCHIVES = {
    "manifest is over 100 MB": member("manifest.json", size=10 * CAP),
    "nest too deeply": member("manifest.json", b"[" * 100_000),
    "longer than 1 MB": SOUND + member("name", size=10 * CAP, type=tarfile.GNUTYPE_LONGNAME),
    "more than 500 GB": SOUND + member("a", size=10**12),
    "more than 200 deep": SOUND + member("a/" * 1500 + "a"),
}


@pytest.mark.parametrize("said", ARCHIVES)
def test_an_archive(tmp_path, said):
    zeros = gzip.compress(bytes(10**6)) * (10 * CAP // 10**6)
    (file := tmp_path / "a.tar.gz").write_bytes(gzip.compress(ARCHIVES[said]) + zeros)
    assert said in refusal("test", file)


def assert_linear(usual, tenfold):
    assert (usual.code, tenfold.code) == (0, 0), usual.said + tenfold.said
    assert tenfold.seconds < 15 * usual.seconds
    assert tenfold.megabytes < 12 * usual.megabytes


@pytest.mark.slow
def test_the_cost_of_a_junit_file_is_linear(tmp_path):
    def merged(cases):
        case = (
            '<testcase classname="S" name="c{}" time="0.1"><system-out>{}</system-out></testcase>'
        )
        text = "".join(case.format(number, "said " * 20) for number in range(cases))
        (file := tmp_path / f"{cases}.xml").write_text(f"<testsuite>{text}</testsuite>")
        return cost("merge", file, "--report", "run")

    assert_linear(merged(50_000), merged(500_000))


@pytest.mark.slow
@pytest.mark.parametrize(("files", "size"), [(5000, 1000), (5, 10**7)])
def test_the_cost_of_an_archive_is_linear(tmp_path, gcc, files, size):
    def packed_and_tested(count):
        source = project(tmp_path / f"{count}/source", "add_test(NAME t COMMAND true)")
        for number in range(count):
            (folder := source / f"data{number // 100}").mkdir(exist_ok=True)
            (folder / str(number)).write_bytes(random.randbytes(size))
        built = run(source.parent, "--source", source, "--build-only").folder
        archive = tmp_path / f"{count}x{size}.tar.gz"
        return cost("pack", built, "-o", archive), cost("test", archive, "--report", "run")

    for usual, tenfold in zip(packed_and_tested(files), packed_and_tested(10 * files), strict=True):
        assert_linear(usual, tenfold)
