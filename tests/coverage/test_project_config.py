"""A project's settings for gcovr are read as people save them."""

import pytest

from harness.coverage.project_config import read_project_config


@pytest.mark.parametrize(
    ("name", "line"), [("gcovr.cfg", "exclude = old/"), ("gcovr.toml", 'exclude = "old/"')]
)
def test_a_byte_order_mark_hides_no_setting(tmp_path, name, line):
    (tmp_path / name).write_bytes(f"{line}\r\n".encode("utf-8-sig"))
    assert read_project_config(tmp_path, tmp_path).filters == {"exclude": ["old/"]}
