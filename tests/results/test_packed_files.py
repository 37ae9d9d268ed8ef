"""A secret is found inside archives and compressed files."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

from harness.results import SecretRedactor, packs_a_secret

SECRET = b"0123456789"


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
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
    "zip": zipped,
    "nested": lambda content: gzip.compress(tarred(zipped(content))),
    "across blocks": lambda content: gzip.compress(bytes(2**22 - 8) + content),
    "cut short": lambda content: gzip.compress(content + bytes(2**16))[:-9],
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize("value", [SECRET, b"harmless"])
def test_only_a_file_with_the_secret_is_found(pack, value):
    redactor = SecretRedactor([("API_TOKEN", SECRET.decode())])
    assert packs_a_secret(io.BytesIO(pack(b"key " + value)), redactor) is (value == SECRET)
