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
def folder(tmp_path):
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
def test_damage_shows(folder, name, damage):
    integrity.record_files(folder)
    DAMAGES[damage](folder / name)
    assert not integrity.is_intact(folder)


def test_a_missing_file_shows(folder):
    integrity.record_files(folder)
    (folder / "lib/file").unlink()
    assert not integrity.is_intact(folder)


def test_a_folder_may_be_used_and_copied(folder):
    integrity.record_files(folder)
    write(folder / "lib/__pycache__/file", "other")
    write(folder / "further", "")
    copy = shutil.copytree(folder, folder.with_name("b"), copy_function=shutil.copyfile)
    assert integrity.is_intact(copy)
