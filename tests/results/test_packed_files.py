"""A secret is found inside archives and compressed files."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import zipfile

import pytest

from harness.results import SecretRedactor, why_unsafe_to_keep
from harness.results.redaction.packed_files import zstd
from support import capture, write

SECRET = b"0123456789"
REDACTOR = SecretRedactor([("API_TOKEN", SECRET.decode())])


def zipped(content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("first", "nothing")
        archive.writestr("second", content)
    return file.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("only")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstd.compress,
    "zip": zipped,
    "zip, stored": lambda content: zipped(content, zipfile.ZIP_STORED),
    "zip, bzip2": lambda content: zipped(content, zipfile.ZIP_BZIP2),
    "behind a script": lambda content: b"#!/bin/sh\nexit\n" + gzip.compress(tarred(content)),
    "second stream": lambda content: b"!<arch>\n" + lzma.compress(b"a") + zstd.compress(content),
    "across streams": lambda content: gzip.compress(content[:8]) + gzip.compress(content[8:]),
    "nested": lambda content: gzip.compress(tarred(zipped(content))),
    "across blocks": lambda content: gzip.compress(bytes(2**22 - 8) + content),
    "cut short": lambda content: gzip.compress(content + bytes(2**16))[:-9],
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize("value", [SECRET, b"harmless"])
def test_only_a_file_with_the_secret_is_found(pack, value):
    reason = why_unsafe_to_keep(pack(b"key " * 50 + value), REDACTOR)
    assert reason == ("a secret is packed in it" if value == SECRET else None)


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg-deb")
@pytest.mark.parametrize("value", [SECRET, b"harmless"])
def test_a_real_debian_package_is_searched(tmp_path, value):
    control = "Package: a\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
    write(tmp_path / "a/DEBIAN/control", control)
    (tmp_path / "a/key.gz").write_bytes(gzip.compress(b"key " * 50 + value))
    assert capture(["dpkg-deb", "--nocheck", "--build", tmp_path / "a"]).returncode == 0
    reason = why_unsafe_to_keep((tmp_path / "a.deb").read_bytes(), REDACTOR)
    assert bool(reason) is (value == SECRET)


SEVEN_ZIP = b"7z\xbc\xaf\x27\x1c\0\4"


@pytest.mark.parametrize(
    "content",
    [SEVEN_ZIP, gzip.compress(tarred(SEVEN_ZIP)), zipped(b"a", zipfile.ZIP_LZMA)],
    ids=["7z", "7z in a tar file", "zip with LZMA"],
)
def test_what_cannot_be_searched_is_kept_only_by_a_run_without_secrets(content):
    assert "cannot be searched" in why_unsafe_to_keep(content, REDACTOR)
    assert why_unsafe_to_keep(content, SecretRedactor(())) is None


def test_a_program_that_only_knows_the_formats_is_kept():
    constants = [SEVEN_ZIP, b"PK\3\4", b"BZh", b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", SECRET]
    assert why_unsafe_to_keep(b"\x7fELF" + b"\0".join(constants), REDACTOR) is None
