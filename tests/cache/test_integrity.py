import os
import shutil

import pytest

from harness.cache import integrity
from harness.cache.small_files import read_cached, write_cached
from support import write

DAMAGES = {
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "garbled": lambda file: file.write_bytes(file.read_bytes()[:-1] + b"\xff"),
}


@pytest.fixture
def directory(tmp_path):
    os.utime(write(tmp_path / "a/lib/file", "content"), (1, 1))
    write(tmp_path / "a/lib/__pycache__/file", "content")
    return tmp_path / "a"


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_kept_file_is_whole_or_absent(tmp_path, damage):
    write_cached(tmp_path / "memo", b"an\nanswer")
    assert read_cached(tmp_path / "memo") == b"an\nanswer"
    DAMAGES[damage](tmp_path / "memo")
    assert read_cached(tmp_path / "memo") is None


@pytest.mark.parametrize("name", ["lib/file", ".harness-inventory"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_shows(directory, name, damage):
    integrity.record_files(directory)
    DAMAGES[damage](directory / name)
    assert not integrity.is_intact(directory)


def test_a_missing_file_shows(directory):
    integrity.record_files(directory)
    (directory / "lib/file").unlink()
    assert not integrity.is_intact(directory)


def test_a_directory_may_be_used_and_copied(directory):
    integrity.record_files(directory)
    write(directory / "lib/__pycache__/file", "other")
    write(directory / "further", "")
    copy = shutil.copytree(directory, directory.with_name("b"), copy_function=shutil.copyfile)
    assert integrity.is_intact(copy)
