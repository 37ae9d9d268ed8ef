import os
import stat
import threading

import pytest

from harness.results.redaction.redactor import SecretRedactor
from harness.results.run_dir import (
    LATEST,
    claim_run_directory,
    mark_as_latest,
    resolve_run_directory,
)
from harness.system.files import link, real, remove_tree, replacing, version_of
from support import WINDOWS, write


def test_a_file_is_replaced_though_another_is_reading_it(tmp_path):
    path = write(tmp_path / "memo", "old")
    before = version_of(path)
    closer = threading.Timer(0.3, path.open().close)
    closer.start()
    with replacing(path) as draft:
        draft.write_text("new")
        os.utime(draft, (5, 5))
    closer.join()
    assert path.read_text() == "new"
    assert version_of(path) != before


def test_a_path_takes_the_case_that_it_has_on_disk(tmp_path):
    (tmp_path / "Work").mkdir()
    if not (tmp_path / "work").exists():
        pytest.skip("needs a file system that ignores case")
    assert real(tmp_path / "work/New").parts[-2:] == ("Work", "New")


def test_read_only_files_and_long_paths_are_removed(tmp_path):
    top = type(tmp_path)(f"\\\\?\\{tmp_path}") if WINDOWS else tmp_path
    file = write(top.joinpath("tree", *["a long name" * 5] * 6, "object"), "")
    file.chmod(stat.S_IREAD)
    file.parent.chmod(stat.S_IREAD | stat.S_IEXEC)
    for _ in range(2):
        remove_tree(tmp_path / "tree")
    assert not any(tmp_path.iterdir())


def test_removing_follows_no_link(tmp_path):
    precious = write(tmp_path / "theirs/precious", "")
    (tmp_path / "tree").mkdir()
    try:
        for place in ("tree/link", "link"):
            link(tmp_path / place, str(precious.parent))
    except OSError as error:
        pytest.skip(f"needs links: {error}")
    remove_tree(tmp_path / "tree")
    remove_tree(tmp_path / "link")
    assert sorted(tmp_path.rglob("*")) == [precious.parent, precious]


@pytest.mark.parametrize("has_links", [True, False])
def test_latest_leads_to_the_last_run(tmp_path, monkeypatch, has_links):
    monkeypatch.chdir(tmp_path)
    if not has_links:
        monkeypatch.setattr("harness.results.run_dir.link", lambda *_: os.mkdir(tmp_path))  # noqa: PTH102
    for _ in range(2):
        with claim_run_directory(None, SecretRedactor([])) as directory:
            mark_as_latest(directory.path)
            assert resolve_run_directory(LATEST).samefile(directory.path)
