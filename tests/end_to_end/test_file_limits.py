"""JUnit files and archives: refused with little memory past their limits."""

import gzip
import subprocess
import tarfile

import pytest

from harness.report.junit import read
from support import HARNESS, needs_linux, python

pytestmark = needs_linux("a cap on memory")
CAP = 400 * 10**6
MANIFEST = b'{"format": 1, "source": {"path": "/s"}, "shard": null, "system": "", "errors": [], "cells": []}'  # noqa: E501


def refusal(command, file):
    capped = "import resource; resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[1]),) * 2)"
    words = python(f"{capped}; os.execv(sys.argv[2], sys.argv[2:])", CAP, *HARNESS, command, file)
    done = subprocess.run(words, cwd=file.parent, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert f"{file} is beyond the limits" in done.stderr
    return done.stderr


def test_a_junit_file_that_is_too_large(tmp_path):
    with (file := tmp_path / "a.xml").open("wb") as opened:
        opened.truncate(10 * CAP)
    assert "larger than 250 MB" in refusal("merge", file)


@pytest.mark.parametrize(
    ("element", "said"), [("<a>", "more than 100 deep"), ("<a b=''/>", "3,000,000 elements")]
)
def test_a_junit_file_with_too_many_elements(tmp_path, element, said):
    (file := tmp_path / "a.xml").write_text("<testsuite>" + element * read.MAX_ELEMENTS)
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
