"""A benchmark program leaves the page cache before it starts."""

import shutil
import subprocess

import pytest

from harness.compare.benchmarks.page_cache import drop_cached_pages


@pytest.mark.skipif(not shutil.which("fincore"), reason="needs fincore")
def test_even_a_file_that_was_just_written_leaves_the_page_cache(tmp_path):
    if subprocess.check_output(["stat", "-fc", "%T", tmp_path], text=True).strip() == "tmpfs":
        pytest.skip("a tmpfs has no other place for a file")
    (file := tmp_path / "program").write_bytes(bytes(2**16))
    cached = ["fincore", "--noheadings", "--output", "PAGES", file]
    assert int(subprocess.check_output(cached)) > 0
    drop_cached_pages([tmp_path / "absent", file])
    assert int(subprocess.check_output(cached)) == 0
